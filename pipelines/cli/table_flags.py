"""The flags of ``batch`` that are arguments of ``ReadTable``."""

import argparse
import contextlib
import datetime
import functools
import re
from typing import Any

from beam_dataflow.pipelines.cli.arguments import in_flags, number
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.tables.choice import TIME_UNITS, Choice, Word

#: Each argument's flag.
_FLAGS = {"time": "time_column", "key": "key_column", "end_time": "end_column", "seq": "seq_column"}
_FLAGS |= {name: name for name in ("values", "time_unit", "time_format", "timezone", "dtype")}
_FLAGS |= {name: name for name in ("skip_rows", "encoding", "decimal", "na_values", "start_time")}
_FLAGS |= {name: name for name in ("header", "delimiter", "unordered")}


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables", "A column goes by its name, or its number from 0.")
    add = group.add_argument
    column = functools.partial(add, type=_word, metavar="NAME")
    column("--time-column", help="read the inputs as tables, with their times here: T or DATE,TIME")
    column("--key-column", help="column that names the stream (default: each file is one)")
    column("--end-column", help="column with each row's end (default: rows are instants)")
    column("--seq-column", help="column that orders rows of one time (default: the file's order)")
    column("--values", metavar="X,Y,Z", help="columns of the data (default: all other numbers)")
    add("--time-unit", choices=TIME_UNITS, help="for times that are numbers")
    add("--time-format", type=_word, metavar="FORMAT", help="for strptime, if dates are not clear")
    add("--timezone", metavar="ZONE", help="name or offset for times without one (default: UTC)")
    add("--start-time", type=_time, metavar="TIME", help="with --sample-rate: a date, or ms")
    add("--dtype", metavar="TYPE", help="such as float32 (default: the columns' own)")
    add("--no-header", action="store_true", default=None, help="the first line is a row")
    add("--header", action="store_true", default=None, help="the first line names the columns")
    add(
        "--delimiter",
        metavar="CHAR",
        help="a character, or whitespace (default: as the file shows)",
    )
    add("--skip-rows", type=number(int, zero=True), metavar="N", help="pass over N lines first")
    add("--encoding", metavar="CODEC", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , (default: as the file shows)")
    add(
        "--na-values",
        type=lambda text: _word(text).parts(),
        action="extend",
        metavar="A,B",
        help="more words that mean empty",
    )
    add(
        "--unordered",
        action="store_true",
        default=None,
        help="batch rows by time even if a clock seems to start again, or series seem mixed",
    )
    add(
        "--in-order",
        action="store_true",
        default=None,
        help="the rows are in order: cut them while reading, in flat memory",
    )


def table_flags_in(args: argparse.Namespace) -> list[str]:
    names = (*_FLAGS.values(), "no_header", "in_order")
    return [f"--{name.replace('_', '-')}" for name in names if getattr(args, name) is not None]


def choice_of(args: argparse.Namespace) -> Choice:
    given = {name: v for name, flag in _FLAGS.items() if (v := getattr(args, flag)) is not None}
    if args.time_column is not None and args.sample_rate:
        raise CommandError("give either --time-column or --sample-rate.")
    if args.no_header:
        if args.header:
            raise CommandError("give either --header or --no-header.")
        given["header"] = False
    try:
        return Choice(**given, sample_rate=args.sample_rate)
    except (TypeError, ValueError) as error:
        raise CommandError(
            in_flags(re.sub("^(encoding|dtype|delimiter)", r"--\1", str(error)))
        ) from error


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
