"""The arguments that every subcommand takes, and how a wrong one is reported."""

import argparse
from typing import Any, NoReturn

from beam_dataflow.cutting_parameters import TimeParameters
from beam_dataflow.pipelines.cli.flags import add_flags
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.io.media_parameters import AudioParameters, PlayParameters


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, which a later flag could break, and fails in one line."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see {self.prog} --help)")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the inputs, the output folder and the flags of a live run."""
    parser.epilog = (
        "Beam's own flags, such as --runner, work too. Flags after -- go to Beam unchecked."
    )
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="File, folder or glob.")
    parser.add_argument("--output", required=True, metavar="DIR", help="Folder for the result.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier result.")
    add_flags(parser, AudioParameters, ["allow_partial"])
    parser.add_argument("--verbose", action="store_true", help="Show Beam's log and tracebacks.")
    live = parser.add_argument_group("live input")
    live.add_argument("--live", action="store_true", help="Play the files as unbounded streams.")
    add_flags(live, PlayParameters)
    add_flags(live, TimeParameters, ["num_shards"])
