"""The arguments that every subcommand takes, and how a wrong one is reported."""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.io.media_source import AN_HOUR

#: Some are common words, so they count only before an equals sign.
_OF_TABLES = (
    "time_unit",
    "time_format",
    "timezone",
    "skip_rows",
    "na_values",
    "sample_rate",
    "start_time(?= must| needs)",
    "encoding(?==)",
    "decimal(?==)",
    "dtype(?==)",
    "delimiter(?==)",
)
_PHRASES = {
    "allow_partial=True": "--allow-partial",
    "header=False": "--no-header",
    "header=True": "--header",
    "unordered=True": "--unordered",
    "ive key=": "ive --key-column ",
    'delimiter="|"': "--delimiter '|'",
    "give its delimiter": "give its --delimiter",
    "values=[...]": "--values",
    'time=["Date", "Time"]': "--time-column Date,Time",
    "Choose another dtype": "Choose another --dtype",
}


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
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="file, folder or glob")
    parser.add_argument("--output", required=True, metavar="DIR", help="folder for the result")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    parser.add_argument(
        "--allow-partial",
        action="store_true",
        help="read what can be read of damaged sound or video (default: reject such a file)",
    )
    parser.add_argument("--verbose", action="store_true", help="show Beam's log and tracebacks")
    live = parser.add_argument_group("live input")
    live.add_argument("--live", action="store_true", help="play the files as unbounded streams")
    live.add_argument(
        "--speed",
        type=number(float),
        metavar="X",
        help="multiple of real time, or inf (default: 1)",
    )
    live.add_argument(
        "--watermark-lag",
        type=number(float, zero=True, most=AN_HOUR),
        metavar="MS",
        help="hold the watermark back by this much (default: 0)",
    )
    live.add_argument(
        "--num-shards",
        type=number(int),
        metavar="N",
        help="keep the files' state under this many keys; much faster for many (default: one each)",
    )
    live.add_argument(
        "--players",
        type=number(int),
        metavar="N",
        help="workers that share the files; not on Prism (default: 1)",
    )


def in_flags(message: str, names: Iterable[str] = _OF_TABLES) -> str:
    """Rewords a message about these parameters as one about flags."""

    def flag(found: re.Match[str]) -> str:
        return "--" + found[1].replace("_", "-") + (f" {found[2] or ''}" if "=" in found[0] else "")

    for words, flags in _PHRASES.items():
        message = message.replace(words, flags)
    value = r'"?([\w:+-]+|(?<=")[.,](?="))"?'
    return re.sub(rf"""(?<![\w/'])({"|".join(names)})\b(?:=(?:{value})?)?""", flag, message)


def number(kind: type, *, zero: bool = False, most: float = math.inf) -> Callable[[str], Any]:
    """An argparse type for positive numbers."""
    wanted = ("a whole number" if kind is int else "a number") + (" from 0" if zero else " above 0")
    wanted += f", up to {most}" if most < math.inf else ""

    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (value > 0 or (zero and value == 0)) or value > most:
            raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")
        return value

    return parse
