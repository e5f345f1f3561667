"""What a user says about a table: how it is written, and which columns make a frame."""

import csv
import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.messages import ParameterError, ParameterTypeError, named
from beam_dataflow.tables.table_parameters import (
    ColumnName,
    ColumnParameters,
    LayoutParameters,
    MetaParameters,
    listed,
    zone_of,
)
from beam_dataflow.times import to_micros


class Word(str):
    """From a command line: a column's name, or else its number, or else several with commas."""

    def parts(self) -> list["Word"]:
        return list(map(Word, next(csv.reader([self], skipinitialspace=True), [])))


@dataclasses.dataclass
class Choice(MetaParameters, LayoutParameters, ColumnParameters):
    """The arguments of ``ToFrames`` or ``ReadTable``. Building it checks that they fit together."""

    def __post_init__(self) -> None:
        dtypes, rate = self.dtype if isinstance(self.dtype, Mapping) else {}, named("sample_rate")
        if wrong := [name for name in dtypes if name not in self.tensors]:
            raise ParameterError(f"dtype names {wrong}, which values does not have as tensors.")
        if (self.time is None) == (self.sample_rate is None):
            raise ParameterTypeError(f"give either {named('time')} or {rate}.")
        if to_micros(self.start_time) and self.sample_rate is None:
            raise ParameterError(f"{named('start_time')} needs {rate}.")

    def zone(self) -> datetime.tzinfo:
        return zone_of(self.timezone)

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


def folded(name: Any) -> str:
    """Names match without regard to case or surrounding spaces."""
    return str(name).strip().casefold()
