"""Finds the delimiter and the names of the columns in the first lines of a text file."""

import csv
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from beam_dataflow.errors import TableError
from beam_dataflow.tables.choice import Choice, Column, Word, folded, spelled_out
from beam_dataflow.tables.numerals import is_number

_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    #: How many of the first lines come before the rows.
    lines: int
    delimiter: str
    names: list[str]
    #: How many cells most rows have.
    usual_width: int


def header_of(head: list[str], choice: Choice) -> Header:
    lines = {
        number: line
        for number, line in enumerate(head, 1)
        if line.strip() and len(line) < csv.field_size_limit()
    }
    if not lines:
        remedy = "Lower skip_rows, or leave it out" if choice.skip_rows else "Leave it out"
        raise TableError(f"It is empty. {remedy}.")
    if choice.header:
        skipped, delimiter, names = _line_of_names(lines, choice)
    else:
        skipped, delimiter, names = 0, _delimiter(list(lines.values()), choice), []
    rows = [split(line, delimiter) for number, line in lines.items() if number > skipped]
    usual = statistics.mode(map(len, rows or [names]))
    # Last columns without a name are those of a trailing delimiter, unless they are asked for.
    numbers = [int(c) for c in choice.columns if not isinstance(c, str) or _is_numeral(c)]
    width = min(max(numbers, default=-1) + 1, max(map(len, rows), default=0))
    if choice.header:
        return Header(skipped, delimiter, names + [""] * (width - len(names)), usual)
    filled = max(len(names_in(row)) for row in rows if len(row) == usual)
    return Header(0, delimiter, list(map(str, range(max(1, width, filled)))), usual)


def split(record: str, delimiter: str) -> list[str]:
    return next(csv.reader([record], delimiter=delimiter, skipinitialspace=True), [])


def names_in(cells: list[str]) -> list[str]:
    names = [cell.strip("\ufeff \t") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return [names[0].removeprefix("# "), *names[1:]] if names else []


def may_be_a_row(names: list[str], choice: Choice) -> bool:
    """Whether a header has passed only as one that pandas numbered."""
    has_index = not names[0]
    return not (_names_among(choice.columns) or has_index) and any(map(is_number, names))


def _line_of_names(lines: dict[int, str], choice: Choice) -> tuple[int, str, list[str]]:
    """The widest line that names the time, or another column. A title may stand above it."""
    times, columns = _names_among(spelled_out(choice.time)), _names_among(choice.columns)
    if not columns:
        return _first_line(lines, choice)
    readings = [
        (number, delimiter, names)
        for number, line in lines.items()
        for delimiter in _DELIMITERS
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
    # pandas names its columns 0, 1, 2 and so on.
    numbers = [name for name in names if is_number(name)]
    is_numbered = len(numbers) > 1 and set(numbers) == set(map(str, range(len(numbers))))
    if numbers and not is_numbered:
        raise TableError(
            f"Its first line has numbers: {lines[number].strip()!r:.100}. If it is a row, give "
            "header=False. If it is not, pass over it with skip_rows too."
        )
    return number, delimiter, names


def _delimiter(lines: list[str], choice: Choice) -> str:
    """Commas come last, since they may be decimal marks."""
    for delimiter in "\t;|":
        if 2 * sum(len(split(line, delimiter)) > 1 for line in lines) > len(lines):
            return delimiter
    is_one_column = choice.decimal == "," and not any('"' in line for line in lines)
    return ";" if is_one_column else ","


def _names_among(columns: Iterable[Column]) -> set[str]:
    return {folded(each) for each in columns if isinstance(each, str) and not _is_numeral(each)}


def _is_numeral(column: str) -> bool:
    return isinstance(column, Word) and column.isdecimal()
