"""The parameters of ``ToFrames`` and ``ReadTable``. ``choice`` checks their combinations."""

import contextlib
import datetime
import re
import sys
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from beam_dataflow.messages import ParameterError, named
from beam_dataflow.parameters import (
    CheckedBy,
    Number,
    OneOf,
    Parameters,
    Switch,
    Text,
    Whole,
    wrong_type,
    wrong_value,
)
from beam_dataflow.times import END_OF_TIME, is_int, to_micros

#: Nanoseconds in each ``time_unit``.
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
#: The ``time_unit`` of days since the end of 1899.
SPREADSHEET = "spreadsheet"
#: The ``delimiter`` that is any run of spaces and tabs.
WHITESPACE = "whitespace"
_PRINTABLE = [chr(code) for code in range(32, 127) if chr(code) != '"']

#: Two remedies that many messages name.
VALUES, UNORDERED = named("values", "[...]"), named("unordered", "True")

#: A name, or a number from 0.
ColumnName = str | int
ColumnNames = ColumnName | Sequence[ColumnName]


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def zone_of(timezone: str) -> datetime.tzinfo:
    if re.fullmatch(r"[+-]\d\d:?\d\d|UTC", timezone):
        return datetime.datetime.strptime(timezone.replace("UTC", "Z"), "%z").tzinfo or datetime.UTC
    return zoneinfo.ZoneInfo(timezone)


def _is_column(value: Any) -> bool:
    return isinstance(value, str) or (is_int(value) and value >= 0)


def _are_columns(value: Any) -> bool:
    return bool(listed(value)) and all(map(_is_column, listed(value)))


def _one_column(name: str, value: Any) -> Any:
    if not _is_column(value):
        raise wrong_type(name, "a column's name or number", value)
    return value


def _columns(name: str, value: Any) -> Any:
    if not _are_columns(value):
        raise wrong_type(name, "a column, or a list of columns", value)
    return value


def _tensors(name: str, value: Any) -> Any:
    lists = list(value.values()) if isinstance(value, Mapping) else [value]
    if not (lists and all(map(_are_columns, lists))):
        raise wrong_type(name, "a list of columns, or a dict of names to a column or a list", value)
    return value


def _zone(name: str, value: Any) -> Any:
    timezone = Text().checked(name, value)
    try:
        zone_of(timezone)
    except (KeyError, ValueError, OSError):
        wanted = 'a name such as "Europe/Berlin" or an offset such as "+01:00"'
        raise wrong_value(name, wanted, value) from None
    return value


def _dtypes(name: str, value: Any) -> Any:
    for dtype in value.values() if isinstance(value, Mapping) else [value]:
        try:
            kind = np.dtype(dtype).kind
        except TypeError:
            raise wrong_type(name, "a type of numbers", dtype) from None
        if kind not in "biufc":
            raise wrong_value(name, "a type of numbers", dtype)
    return value


def _time_format(name: str, value: Any) -> Any:
    try:
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime("", Text().checked(name, value))
    except re.error:
        raise ParameterError(
            f"{named(name)} has a field twice: {value!r}. Leave it out for periods such as "
            "2024-03-25T12:00/2024-03-25T12:05, which are read as they are."
        ) from None
    return value


def _words(name: str, value: Any) -> Any:
    if not all(isinstance(word, str) for word in listed(value)):
        raise wrong_type(name, "a list of str", value)
    return value


def _delimiter(name: str, value: Any) -> Any:
    if Text().checked(name, value) not in (WHITESPACE, "\t", *_PRINTABLE):
        wanted = f'"{WHITESPACE}", or one ASCII character that is no double quote or line break'
        raise wrong_value(name, wanted, value)
    return value


def _codec(name: str, value: Any) -> Any:
    try:
        "".encode(Text().checked(name, value))
    except LookupError:
        raise wrong_value(name, 'a codec such as "cp1252" or "utf-16"', value) from None
    return value


def _moment(name: str, value: Any) -> Any:
    if (start := to_micros(value)) is None or abs(start) >= END_OF_TIME:
        raise wrong_value(name, "milliseconds or a date", value)
    return value


TIME = CheckedBy(
    "The column of each row's start: dates and times, durations or numbers. Several columns, such "
    "as a date and a time of day, are joined with a space.",
    check=_columns,
)


@dataclass(eq=False, repr=False)
class ColumnParameters(Parameters):
    """Which columns make a frame, and how their cells are read."""

    time: Annotated[ColumnNames | None, TIME] = None
    _: KW_ONLY
    key: Annotated[
        ColumnNames | None,
        CheckedBy(
            "The column that names the stream. Without it, each file is one stream.\n"
            "A list of columns gives a tuple.",
            check=_columns,
        ),
    ] = None
    values: Annotated[
        Any,
        CheckedBy(
            "The columns of the data, which make one array of each row. Without it, all other "
            "columns of numbers are read.\nA dict of names to columns makes a dict of tensors.",
            check=_tensors,
        ),
    ] = None
    end_time: Annotated[
        ColumnNames | None,
        CheckedBy("The column of each row's end. Without it, rows are instants.", check=_columns),
    ] = None
    seq: Annotated[
        ColumnName | None,
        CheckedBy(
            "The column that orders rows of one time. Without it, they keep their table's order.",
            check=_one_column,
        ),
    ] = None
    time_unit: Annotated[
        str | None,
        OneOf(
            'The unit of times that are numbers: "s", "ms", "us", "ns", or "spreadsheet" for days '
            "since the end of 1899. It is never guessed.",
            choices=(*UNITS, SPREADSHEET),
        ),
    ] = None
    timezone: Annotated[
        str,
        CheckedBy(
            'The zone of times that have none: a name such as "Europe/Berlin", or an offset such '
            'as "+01:00".',
            check=_zone,
        ),
    ] = "UTC"
    time_format: Annotated[
        str | None,
        CheckedBy(
            "A format for strptime, for dates whose spelling is not clear.", check=_time_format
        ),
    ] = None
    dtype: Annotated[
        Any,
        CheckedBy(
            "The type of the numbers, such as float32. Without it, they have the common type of "
            "their columns.\nA dict gives a type for each tensor.",
            check=_dtypes,
        ),
    ] = None
    decimal: Annotated[
        str | None,
        OneOf(
            'The decimal mark of numbers that are text: "." or ",". Without it, a file\'s numbers '
            "show which it is.",
            choices=(".", ","),
        ),
    ] = None
    na_values: Annotated[
        str | Sequence[str] | None,
        CheckedBy("More words or numbers, as text, that mean an empty cell.", check=_words),
    ] = None
    unordered: Annotated[
        bool,
        Switch(
            "Batch rows by their times even if a clock seems to start again, the rows seem to be "
            "of several series, or the times have no date."
        ),
    ] = False


@dataclass(eq=False, repr=False, kw_only=True)
class LayoutParameters(Parameters):
    """How a file is written."""

    header: Annotated[
        bool | None,
        Switch(
            "Whether the first line of a text file names its columns. Give it for a file that has "
            "no header, or whose header has numbers in it."
        ),
    ] = None
    delimiter: Annotated[
        str | None,
        CheckedBy(
            f'The character between cells, or "{WHITESPACE}" for any run of spaces and tabs. '
            "Without it, the file shows whether it is a comma, a semicolon, a tab or a bar.",
            check=_delimiter,
        ),
    ] = None
    skip_rows: Annotated[
        int, Whole("How many lines of a text file to pass over first.", least=0)
    ] = 0
    encoding: Annotated[
        str,
        CheckedBy(
            "The encoding of a text file: any of Python's codecs. It is never detected.",
            check=_codec,
        ),
    ] = "utf-8"
    sample_rate: Annotated[
        float | None,
        Number(
            "For a file without times: how many rows a stream has in each second.",
            most=sys.float_info.max,
        ),
    ] = None
    start_time: Annotated[
        Any,
        CheckedBy(
            "With ``sample_rate``, the time of each stream's first row in a file: milliseconds or "
            "a date.",
            check=_moment,
        ),
    ] = 0


@dataclass(eq=False, repr=False, kw_only=True)
class MetaParameters(Parameters):
    meta: Annotated[
        Sequence[ColumnName] | None,
        CheckedBy(
            "A list of columns. Each frame's ``meta`` is a dict of their cells, and they are no "
            "values.",
            check=_columns,
        ),
    ] = None
