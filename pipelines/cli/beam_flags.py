"""Tells Beam's flags from the command's, and adds those that a run needs."""

import difflib
import math
from collections.abc import Callable, Collection
from typing import NoReturn

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    StandardOptions,
    _BeamArgumentParser,
)
from apache_beam.runners import create_runner

from beam_dataflow.pipelines.errors import CommandError

#: Flink stops taking checkpoints when its sources shut down, and ends a job no sooner than that.
_SECONDS_TO_OUTLAST_PLAYING = 5
#: DirectRunner falls back to one of the others, without a word, if Prism does not start.
_WITHOUT_WATERMARK = ("FnApiRunner", "BundleBasedDirectRunner", "SwitchingDirectRunner")


class _BeamParser(_BeamArgumentParser):
    def __init__(self) -> None:
        super().__init__(allow_abbrev=False, add_help=False, conflict_handler="resolve")
        for options in PipelineOptions.__subclasses__():
            options._add_argparse_args(self)

    def error(self, message: str) -> NoReturn:
        raise CommandError(message)


def split_flags(words: list[str], own_flags: Collection[str]) -> tuple[list[str], list[str]]:
    """Returns the command's words and Beam's. A flag that neither knows is an error."""
    end = words.index("--") if "--" in words else len(words)
    parser = _BeamParser()
    known = parser._option_string_actions
    own, beams = [], []
    checked = iter(words[:end])
    for word in checked:
        name = word.partition("=")[0]
        if not word.startswith("--") or name in own_flags:
            own.append(word)
        elif name in known:
            beams.append(word)
            if known[name].nargs != 0 and word == name and (value := next(checked, None)):
                beams.append(value)
        else:
            close = difflib.get_close_matches(name, [*own_flags, *known], 1, 0.75)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise CommandError(
                f"unknown flag {name}. {hint}Flags that only the runner knows go after --."
            )
    beams += words[end + 1 :]
    parser.parse_known_args(beams)
    return own, beams


def pipeline_options(
    flags: list[str], *, live: bool, playing_seconds: Callable[[], float]
) -> PipelineOptions:
    """The user's flags, after those that they did not give and the run needs."""
    given = {flag.partition("=")[0] for flag in flags}
    runner = PipelineOptions(flags).view_as(StandardOptions).runner
    # DirectRunner would try to download Prism, which a bounded run does not need.
    needed = [] if runner else [f"--runner={'PrismRunner' if live else 'FnApiRunner'}"]
    if live:
        needed.append("--streaming")
        if runner and _runner_class(runner) in _WITHOUT_WATERMARK:
            raise CommandError(
                f"--live cannot use --runner {runner}, which may ignore the source's watermark. "
                "Leave --runner out for Prism, or name Flink."
            )
    if runner and _runner_class(runner) in ("FlinkRunner", "PortableRunner"):
        # Without it Flink loses the output of a bundle that a checkpoint closes.
        needed.append("--finish_bundle_before_checkpointing")
        if live:
            needed.append("--max_bundle_time_mills=50")
        if "--checkpointing_interval" in given and "--shutdown_sources_after_idle_ms" not in given:
            seconds = playing_seconds() + _SECONDS_TO_OUTLAST_PLAYING if live else 0
            needed.append(f"--shutdown_sources_after_idle_ms={math.ceil(seconds * 1000)}")
    return PipelineOptions([f for f in needed if f.partition("=")[0] not in given] + flags)


def runs_on_prism(options: PipelineOptions) -> bool:
    return _runner_class(options.view_as(StandardOptions).runner) == "PrismRunner"


def _runner_class(name: str) -> str:
    try:
        return type(create_runner(name)).__name__
    except (ValueError, ImportError, AttributeError) as error:
        raise CommandError(f"--runner {name}: {error}") from error
