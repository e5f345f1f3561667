"""What a user says about a table: how it is written, and which columns make a frame."""

import contextlib
import csv
import dataclasses
import datetime
import math
import numbers
import re
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.times import END_OF_TIME, is_int, to_micros

#: Nanoseconds in each ``time_unit``.
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
#: The ``time_unit`` of days since the end of 1899.
SPREADSHEET = "spreadsheet"
TIME_UNITS = [*UNITS, SPREADSHEET]
#: The ``delimiter`` that is any run of spaces and tabs.
WHITESPACE = "whitespace"
_PRINTABLE = [chr(code) for code in range(32, 127) if chr(code) != '"']
#: A name, or a number from 0.
ColumnName = str | int


class Word(str):
    """From a command line: a column's name, or else its number, or else several with commas."""

    def parts(self) -> list["Word"]:
        return list(map(Word, next(csv.reader([self], skipinitialspace=True), [])))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice:
    """The arguments of ``ToFrames`` and ``ReadTable``. Building it checks them."""

    time: ColumnName | Sequence[ColumnName] | None = None
    key: ColumnName | Sequence[ColumnName] | None = None
    values: Any = None
    end_time: ColumnName | Sequence[ColumnName] | None = None
    seq: ColumnName | None = None
    time_unit: str | None = None
    timezone: str = "UTC"
    dtype: Any = None
    time_format: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str = "utf-8"
    decimal: str | None = None
    na_values: str | Sequence[str] | None = None
    sample_rate: float | None = None
    start_time: Any = 0
    delimiter: str | None = None
    unordered: bool = False
    meta: Sequence[ColumnName] | None = None

    def __post_init__(self) -> None:
        self._check_types()
        if self.time_unit not in (None, *TIME_UNITS):
            raise ValueError(f"time_unit must be one of {TIME_UNITS}, not {self.time_unit!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.skip_rows < 0:
            raise ValueError(f"skip_rows must be 0 or more, not {self.skip_rows}.")
        if self.delimiter not in (None, WHITESPACE, "\t", *_PRINTABLE):
            raise ValueError(
                f'delimiter must be "{WHITESPACE}", or one ASCII character that is no double quote '
                f"or line break, not {self.delimiter!r}."
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f'encoding must be a codec such as "cp1252" or "utf-16", not {self.encoding!r}.'
            ) from None
        self._check_dtype()
        self._check_clock()
        self.zone()

    def _check_types(self) -> None:
        def check(name: str, holds: bool, wanted: str) -> None:
            if not holds:
                value = getattr(self, name)
                raise TypeError(f"{name} must be {wanted}, not {type(value).__name__} {value!r}.")

        check("seq", self.seq is None or _is_column(self.seq), "a column's name or number")
        for name in ("time", "end_time", "key", "meta"):
            value = getattr(self, name)
            check(name, value is None or _are_columns(value), "a column, or a list of columns")
        lists = list(self.tensors.values())
        check(
            "values",
            self.values is None or (bool(lists) and all(map(_are_columns, lists))),
            "a list of columns, or a dict of names to a column or a list",
        )
        check("time_format", isinstance(self.time_format, str | None), "a str")
        check("timezone", isinstance(self.timezone, str), "a str")
        check("encoding", isinstance(self.encoding, str), "a str")
        check("header", isinstance(self.header, bool | None), "True or False")
        check("unordered", isinstance(self.unordered, bool), "True or False")
        check("delimiter", isinstance(self.delimiter, str | None), "a str")
        check("skip_rows", is_int(self.skip_rows), "an int")
        check("na_values", all(isinstance(w, str) for w in listed(self.na_values)), "a list of str")
        check("sample_rate", isinstance(self.sample_rate, numbers.Real | None), "a number")

    def _check_dtype(self) -> None:
        dtypes = [self.dtype]
        if isinstance(self.dtype, Mapping):
            dtypes = list(self.dtype.values())
            if wrong := [name for name in self.dtype if name not in self.tensors]:
                raise ValueError(f"dtype names {wrong}, which values does not have as tensors.")
        for dtype in dtypes:
            if dtype is not None and np.dtype(dtype).kind not in "biufc":
                raise ValueError(f"dtype must be a type of numbers, not {dtype!r}.")

    def _check_clock(self) -> None:
        try:
            with contextlib.suppress(ValueError):
                datetime.datetime.strptime("", self.time_format or "")
        except re.error:
            raise ValueError(
                f"time_format has a field twice: {self.time_format!r}. Leave it out for periods "
                "such as 2024-03-25T12:00/2024-03-25T12:05, which are read as they are."
            ) from None
        if (self.time is None) == (self.sample_rate is None):
            raise TypeError("give either time or sample_rate.")
        if self.sample_rate is not None and not 0 < self.sample_rate < math.inf:
            raise ValueError(f"sample_rate must be more than 0, not {self.sample_rate}.")
        if (start := to_micros(self.start_time)) is None or abs(start) >= END_OF_TIME:
            raise ValueError(f"start_time must be milliseconds or a date, not {self.start_time!r}.")
        if start and self.sample_rate is None:
            raise ValueError("start_time needs sample_rate.")

    def zone(self) -> datetime.tzinfo:
        if re.fullmatch(r"[+-]\d\d:?\d\d|UTC", self.timezone):
            offset = self.timezone.replace("UTC", "Z")
            return datetime.datetime.strptime(offset, "%z").tzinfo or datetime.UTC
        try:
            return zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                'timezone must be a name such as "Europe/Berlin" or an offset such as "+01:00", '
                f"not {self.timezone!r}."
            ) from None

    @property
    def start_micros(self) -> int:
        """``start_time``, which is in ``timezone`` if it is a date that has none."""
        start = self.start_time
        micros = to_micros(start) or 0
        if isinstance(start, datetime.date | np.datetime64) and not getattr(start, "tzinfo", None):
            local = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=micros)
            return to_micros(local.replace(tzinfo=self.zone())) or 0
        return micros

    @property
    def tensors(self) -> Mapping[Any, Any]:
        """The columns that ``values`` asks for: by each tensor's name, or None for one array."""
        if isinstance(self.values, Mapping):
            return self.values
        return {} if self.values is None else {None: self.values}

    def key_of(self, parts: Sequence[Any]) -> Any:
        """Takes a row's cells in the columns of ``key``. A list of columns gives a tuple."""
        return tuple(parts) if isinstance(self.key, list | tuple) else parts[0]

    def dtype_of(self, tensor: Any) -> Any:
        return self.dtype.get(tensor) if isinstance(self.dtype, Mapping) else self.dtype

    @property
    def has_header(self) -> bool:
        return self.header is not False

    @property
    def checks_order(self) -> bool:
        """Whether rows whose times repeat or step back may be refused."""
        return self.time is not None and self.seq is None and not self.unordered

    @property
    def columns(self) -> list[ColumnName]:
        """All that may be asked for."""
        return spelled_out(
            self.time, self.end_time, self.key, self.seq, self.meta, *self.tensors.values()
        )

    def missing_from(self, names: Sequence[str]) -> set[str]:
        """The folded names that are asked for, and are not among these."""
        return set(map(folded, self.columns)) - set(map(folded, names))


def spelled_out(*arguments: Any) -> list[ColumnName]:
    """The columns in these arguments, and the parts of those that are words."""
    columns = [column for each in arguments for column in listed(each)]
    return columns + [part for each in columns if isinstance(each, Word) for part in each.parts()]


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def folded(name: Any) -> str:
    """Names match without regard to case or surrounding spaces."""
    return str(name).strip().casefold()


def _is_column(value: Any) -> bool:
    return isinstance(value, str) or (is_int(value) and value >= 0)


def _are_columns(value: Any) -> bool:
    return bool(listed(value)) and all(map(_is_column, listed(value)))
