"""Tells Beam's flags from the command's, and adds those that a run needs."""

import argparse
import difflib
import math
from collections.abc import Callable
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners import create_runner

from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.runners import Engine, engines_of

#: Flink stops taking checkpoints when its sources shut down, and ends a job no sooner than that.
_SECONDS_TO_OUTLAST_PLAYING = 5


def split_flags(
    words: list[str], own_parser: argparse.ArgumentParser
) -> tuple[list[str], list[str]]:
    """Returns the command's words and Beam's. A flag that neither knows is an error."""
    end = words.index("--") if "--" in words else len(words)
    parser = _beams_parser()
    own_flags, known = (each._option_string_actions for each in (own_parser, parser))
    own, beams = [], []
    checked = iter(words[:end])
    for word in checked:
        name = word.partition("=")[0]
        if not word.startswith("--") or name in own_flags:
            own.append(word)
        elif name in known:
            beams.append(word)
            if (
                known[name].nargs not in (0, "?")
                and word == name
                and (value := next(checked, None))
            ):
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
    engines = _engines(runner) if runner else Engine(0)
    # DirectRunner would try to download Prism, which a bounded run does not need.
    needed = [] if runner else [f"--runner={'PrismRunner' if live else 'FnApiRunner'}"]
    if live:
        needed.append("--streaming")
        if engines & (Engine.FN_API | Engine.BUNDLE_BASED):
            raise CommandError(
                f"--live cannot use --runner {runner}, which may ignore the source's watermark. "
                "Leave --runner out for Prism, or name Flink."
            )
    if Engine.FLINK in engines and "--checkpointing_interval" in given:
        seconds = playing_seconds() + _SECONDS_TO_OUTLAST_PLAYING if live else 0
        needed.append(f"--shutdown_sources_after_idle_ms={math.ceil(seconds * 1000)}")
    return PipelineOptions([f for f in needed if f.partition("=")[0] not in given] + flags)


def runs_on_prism(options: PipelineOptions) -> bool:
    return _engines(options.view_as(StandardOptions).runner) == Engine.PRISM


def _beams_parser() -> argparse.ArgumentParser:
    def fail(message: str) -> NoReturn:
        raise CommandError(message)

    parsers: list[Any] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    [parser] = parsers
    parser.error = fail
    return parser


def _engines(name: str) -> Engine:
    try:
        return engines_of(create_runner(name))
    except (ValueError, ImportError, AttributeError) as error:
        raise CommandError(f"--runner {name}: {error}") from error
