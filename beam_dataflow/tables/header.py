"""Finds the delimiter and the names of the columns in the first lines of a text file."""

import csv
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables.choice import Choice, Word, folded, spelled_out
from beam_dataflow.tables.numerals import is_number
from beam_dataflow.tables.table_parameters import WHITESPACE, ColumnName

_DELIMITERS = ",;\t|"


class TableHeader(NamedTuple):
    #: How many of the first lines come before the rows.
    lines: int
    delimiter: str
    names: list[str]
    #: How many cells most rows have.
    usual_width: int


def header_of(head: list[str], choice: Choice) -> TableHeader:
    lines = {
        number: line
        for number, line in enumerate(head, 1)
        if line.strip() and len(line) < csv.field_size_limit()
    }
    if not lines:
        remedy = f"Lower {named('skip_rows')}, or leave" if choice.skip_rows else "Leave"
        raise TableError(f"It is empty. {remedy} it out.")
    if choice.has_header:
        skipped, delimiter, names = _line_of_names(lines, choice)
    else:
        skipped, delimiter, names = 0, _delimiter(list(lines.values()), choice), []
    rows = [split(line, delimiter) for number, line in lines.items() if number > skipped]
    usual = statistics.mode(map(len, rows or [names]))
    spaced = sum(len(row) == 1 and len(row[0].split()) > 1 for row in rows)
    if not choice.delimiter and 2 * spaced > len(rows):
        spaces, bar = (named("delimiter", f'"{each}"') for each in (WHITESPACE, "|"))
        raise TableError(
            f"Only spaces part its cells, as in {rows[-1][0]!r:.100}. Give "
            f"{spaces} or, if each line is one cell, {bar}."
        )
    # Last columns without a name are those of a trailing delimiter, unless they are asked for.
    numbers = [int(c) for c in choice.columns if not isinstance(c, str) or _is_numeral(c)]
    width = min(max(numbers, default=-1) + 1, max(map(len, rows), default=0))
    if choice.has_header:
        return TableHeader(skipped, delimiter, names + [""] * (width - len(names)), usual)
    filled = max(len(names_in(row)) for row in rows if len(row) == usual)
    return TableHeader(0, delimiter, list(map(str, range(max(1, width, filled)))), usual)


def split(record: str, delimiter: str) -> list[str]:
    return next(csv.reader([record], delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def names_in(cells: list[str]) -> list[str]:
    names = [cell.strip("\ufeff \t") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return [names[0].removeprefix("# "), *names[1:]] if names else []


def _line_of_names(lines: dict[int, str], choice: Choice) -> tuple[int, str, list[str]]:
    """The widest line that names the time, or another column. A title may stand above it."""
    times, columns = _names_among(spelled_out(choice.time)), _names_among(choice.columns)
    if not columns:
        return _first_line(lines, choice)
    readings = [
        (number, delimiter, names)
        for number, line in lines.items()
        for delimiter in _given(choice) or _DELIMITERS
        if (names := names_in(split(line, delimiter)))
    ]
    if not readings:
        raise TableError("It is empty. Leave it out.")
    likely = (
        [each for each in readings if times & set(map(folded, each[2]))]
        or [each for each in readings if columns & set(map(folded, each[2]))]
        # If the columns are missing, this finds the names for the message.
        or [each for each in readings if not any(map(is_number, each[2]))]
    )
    return max(likely or readings, key=lambda each: len(each[2]))


def _first_line(lines: dict[int, str], choice: Choice) -> tuple[int, str, list[str]]:
    """With no name to look for, the header is the first line."""
    number, delimiter = min(lines), _delimiter(list(lines.values()), choice)
    names = names_in(split(lines[number], delimiter)) or [""]
    # pandas names its columns 0, 1, 2 and so on, after an index that has no name.
    is_numbered = names == ["", *map(str, range(len(names) - 1))] and len(names) > 2
    if choice.header is None and not is_numbered and any(map(is_number, names)):
        raise TableError(
            f"Its first line has numbers: {lines[number].strip()!r:.100}. If it is a row, give "
            f"{named('header', 'False')}. If it names the columns, give {named('header', 'True')}. "
            f"If it is neither, pass over it with {named('skip_rows')}."
        )
    return number, delimiter, names


def _delimiter(lines: list[str], choice: Choice) -> str:
    """Commas come last, since they may be decimal marks."""
    if given := _given(choice):
        return given
    for delimiter in "\t;|":
        if 2 * sum(len(split(line, delimiter)) > 1 for line in lines) > len(lines):
            return delimiter
    is_one_column = choice.decimal == "," and not any('"' in line for line in lines)
    return ";" if is_one_column else ","


def _given(choice: Choice) -> str | None:
    """Runs of whitespace have become tabs by now."""
    return "\t" if choice.delimiter == WHITESPACE else choice.delimiter


def _names_among(columns: Iterable[ColumnName]) -> set[str]:
    return {folded(each) for each in columns if isinstance(each, str) and not _is_numeral(each)}


def _is_numeral(column: str) -> bool:
    return isinstance(column, Word) and column.isdecimal()
