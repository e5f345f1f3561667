"""The flags of ``batch`` that are arguments of ``ReadTable``."""

import argparse
import contextlib
import datetime
from typing import Any

from beam_dataflow.parameters import declared
from beam_dataflow.pipelines.cli.flags import add_flags, flag_of, given
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.tables.choice import Choice, Word
from beam_dataflow.tables.table_parameters import ColumnParameters, LayoutParameters

#: --sample-rate is a flag of audio too.
_NAMES = [n for n in declared(ColumnParameters) | declared(LayoutParameters) if n != "sample_rate"]


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "tables",
        "--time-column makes the inputs tables. A column goes by its name, or by its number from "
        "0. Put commas between several.",
    )
    column = {"type": _word, "metavar": "NAME"}
    add_flags(
        group,
        Choice,
        _NAMES,
        **dict.fromkeys(("time", "key", "end_time", "seq"), column),
        values=column | {"metavar": "X,Y,Z"},
        time_format={"type": _word, "metavar": "FORMAT"},
        start_time={"type": _time, "metavar": "TIME"},
        header={"help": "The first line names the columns, even if it has numbers in it."},
        decimal={"metavar": "MARK"},
        na_values={"type": lambda text: _word(text).parts(), "action": "extend", "metavar": "A,B"},
    )
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    group.add_argument("--no-header", **switch, help="The first line is a row.")
    group.add_argument(
        "--in-order",
        **switch,
        help="The rows are in order: cut them while reading, in flat memory.",
    )


def table_flags_in(args: argparse.Namespace) -> list[str]:
    return list(map(flag_of, given(args, [*_NAMES, "no_header", "in_order"])))


def choice_of(args: argparse.Namespace) -> Choice:
    arguments = given(args, [*_NAMES, "sample_rate"])
    if args.no_header:
        if args.header:
            raise CommandError("give either --header or --no-header.")
        arguments["header"] = False
    return Choice(**arguments)


def _word(text: str) -> Word:
    # In an ASCII locale, Python leaves the other letters as undecoded bytes.
    return Word(text.encode(errors="surrogateescape").decode(errors="replace"))


def _time(text: str) -> Any:
    for read in (float, datetime.datetime.fromisoformat):
        with contextlib.suppress(ValueError):
            return read(text)
    raise argparse.ArgumentTypeError(
        f"expected ms, or a date such as 2024-03-25T12:00, not {text!r}"
    )
