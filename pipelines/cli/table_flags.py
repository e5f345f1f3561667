"""The flags of ``batch`` that are arguments of ``ReadTable``."""

import argparse
import csv
import functools

from beam_dataflow.pipelines.cli.arguments import in_flags
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.tables.choice import UNITS, Choice

#: Each argument's flag.
_FLAGS = {"time": "time_column", "key": "key_column", "end_time": "end_column", "seq": "seq_column"}
_FLAGS |= {name: name for name in ("values", "time_unit", "time_format", "timezone", "dtype")}


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables").add_argument
    column = functools.partial(add, metavar="NAME")
    column("--time-column", help="read the inputs as tables, with their times in this column")
    column("--key-column", help="column that names the stream (default: each file is one)")
    column("--end-column", help="column with each row's end (default: rows are instants)")
    column("--seq-column", help="column that orders rows of one time (default: the file's order)")
    add("--values", metavar="X,Y,Z", help="columns of the data (default: all other numbers)")
    add("--time-unit", choices=list(UNITS), help="for times that are numbers")
    add("--time-format", metavar="FORMAT", help="for strptime, if dates are not clear")
    add("--timezone", metavar="ZONE", help="name or offset for times without one (default: UTC)")
    add("--dtype", metavar="TYPE", help="such as float32 (default: the columns' own)")


def choice_of(args: argparse.Namespace) -> Choice | None:
    """What to read of the inputs, if they are tables."""
    # In an ASCII locale, Python leaves the other letters of a column's name as undecoded bytes.
    given = {
        name: value.encode(errors="surrogateescape").decode(errors="replace")
        for name, flag in _FLAGS.items()
        if (value := getattr(args, flag)) is not None
    }
    if args.time_column is None:
        if given:
            raise CommandError(f"--{_FLAGS[min(given)].replace('_', '-')} needs --time-column.")
        return None
    if "values" in given:
        given["values"] = next(csv.reader([given["values"]]), [])
    try:
        return Choice(**given)
    except (TypeError, ValueError) as error:
        raise CommandError(in_flags(str(error))) from error
