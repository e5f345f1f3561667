"""Turns records and tables that are in a pipeline, such as the messages of a queue, into frames."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE, plain_key
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.tables import cells, numerals
from beam_dataflow.tables.arrays import with_nested
from beam_dataflow.tables.choice import Choice, folded
from beam_dataflow.tables.columns import (
    ChosenColumns,
    check_left_out,
    differing,
    find,
    with_default_values,
)
from beam_dataflow.tables.conversion import Converter
from beam_dataflow.tables.dates import END, START, Clock
from beam_dataflow.tables.pieces import Faults, Piece
from beam_dataflow.tables.restarts import NO_DATE
from beam_dataflow.tables.table_parameters import listed
from beam_dataflow.times import to_millis

#: Beyond so many lists of fields, or streams, all are forgotten.
_MOST_REMEMBERED = 10_000
_PLAIN = frozenset((int, float))


class Records:
    """Converts records and tables alike: each as the first that had the same fields.

    Args:
        is_live: Whether the input is unbounded. No step then compares what the workers saw first,
            so fields that come in another order are refused.
    """

    def __init__(self, choice: Choice, is_live: bool = False) -> None:
        self._choice, self._is_live = choice, is_live
        self._nested = [each for each in choice.columns if isinstance(each, str) and "." in each]
        self._numerals = numerals.Numerals(choice.decimal, choice.na_values)
        self._points = numerals.Numerals(choice.decimal or ".", choice.na_values)
        self._clocks = [Clock(choice, "of the times", [], self._points, s) for s in (START, END)]
        self._dtypes = {name: choice.dtype_of(name) for name in (None, *choice.tensors)}
        self._surely_fits = {n: _largest_that_surely_fits(t) for n, t in self._dtypes.items()}
        self._found: dict[tuple[str, ...], ChosenColumns] = {}
        self._firsts: dict[frozenset[str], ChosenColumns] = {}
        #: By the ``repr`` of a stream's key: its first row's fields, and their default values.
        self._streams: dict[str, tuple[ChosenColumns, list[str]]] = {}

    def blocks(self, table: pa.Table) -> tuple[list[tuple[Any, FrameBlock]], Faults]:
        """A table's blocks, and its rows that cannot be read. Raises ``TableError``."""
        piece = Piece(with_nested(table, self._choice), np.arange(len(table)))
        converter = Converter(self._choice, piece, self._first_like(piece.table.column_names))
        if converter.lacks_dates and self._choice.checks_order:
            raise TableError(NO_DATE)
        self._remember(converter.found)
        blocks, faults = converter.blocks(piece, None)
        for key, _ in blocks if self._choice.values is None else ():
            self._check_stream(key, converter.found)
        return blocks, faults

    def frame(self, record: Mapping[str, Any]) -> tuple[Any, Frame]:
        """A record's key and frame. Raises ``TableError``."""
        if self._nested:
            record = {**record, **nested_fields(record, self._nested)}
        row = list(record.values())
        found = self._found.get(names := tuple(record)) or self._find(names, row)
        data = {name: self._tensor(found, row, name) for name in found.tensors}
        start = self._time(found, row, START)
        end = self._time(found, row, END) if found.end_time else None
        seq = 0 if found.seq is None else _read(found, cells.seq_of, row[found.seq], found.seq)
        parts = [_read(found, cells.key_of, row[at], at) for at in found.key]
        key = self._choice.key_of(parts) if parts else BARE
        meta = {name: plain_key(row[at]) for name, at in found.meta.items()} if found.meta else None
        if self._choice.values is None:
            check_left_out(found, lambda at: _number_in(row[at]))
            self._check_stream(key, found)
        return key, Frame(data.get(None, data), start, end, seq=seq, meta=meta)

    def default_names(self, key: Any) -> list[str] | None:
        """The default values of a stream that was just converted."""
        return self._streams.get(repr(key), (None, None))[1]

    def _first_like(self, names: Iterable[str]) -> ChosenColumns | None:
        return self._firsts.get(frozenset(map(folded, names)))

    def _remember(self, found: ChosenColumns) -> ChosenColumns:
        """Returns the first with these names, which another thread may have found meanwhile."""
        if max(len(self._found), len(self._firsts)) >= _MOST_REMEMBERED:
            self._found, self._firsts = {}, {}
        return self._firsts.setdefault(frozenset(map(folded, found.names)), found)

    def _check_stream(self, key: Any, found: ChosenColumns) -> None:
        if self._streams.get(name := repr(key), (None,))[0] is found:
            return
        if self._is_live and found.values != sorted(found.values):
            own = [found.names[at] for at in sorted(found.values)]
            raise TableError(differing(own, "an earlier row", found.value_names))
        if len(self._streams) >= _MOST_REMEMBERED:
            self._streams = {}
        _, theirs = self._streams.setdefault(name, (found, own := found.default_names))
        if own != theirs:
            raise TableError(differing(own, "an earlier row of its stream", theirs))

    def _find(self, names: tuple[str, ...], row: list[Any]) -> ChosenColumns:
        found = find(self._choice, names)
        if self._choice.checks_order and self._clocks[START].lacks_date(
            _time_cell(row, found.time)
        ):
            raise TableError(NO_DATE)
        if self._choice.values is None:
            kinds = (lambda at: _is_value(row[at])), (lambda at: _number_in(row[at]))
            first = self._remember(with_default_values(found, self._first_like(names), *kinds))
            found = with_default_values(found, first, *kinds)
        else:
            self._remember(found)
        self._found[names] = found
        return found

    def _time(self, found: ChosenColumns, row: list[Any], side: int) -> float:
        cell = _time_cell(row, places := found.times(side))
        try:
            return to_millis(self._clocks[side].one(cell))
        except ValueError as error:
            raise TableError(found.fault(cell, error, *places)) from None

    def _tensor(self, found: ChosenColumns, row: list[Any], name: Any) -> np.ndarray:
        places, dtype = found.tensors[name], self._dtypes[name]
        if isinstance(places, list):
            values, most = [row[at] for at in places], self._surely_fits[name]
            if _PLAIN.issuperset(map(type, values)) and max(map(abs, values)) <= most:
                return np.array(values, dtype)
        read = functools.partial(self._value, isinstance(places, list), dtype)
        arrays = [_read(found, read, row[at], at) for at in listed(places)]
        if len({each.shape for each in arrays}) > 1:
            raise TableError(
                f"The fields {found.text(*listed(places))} differ in shape. Give values as a dict."
            )
        return np.stack(arrays) if isinstance(places, list) else arrays[0]

    def _value(self, is_listed: bool, dtype: Any, cell: Any) -> np.ndarray:
        """Reads a cell that may be more than a plain number."""
        if isinstance(cell, str):
            if not (is_listed or numerals.is_number(cell)):
                return np.asarray(cell)  # A field that is a tensor by itself may hold labels.
            cell = (self._numerals if "," in cell else self._points).one(cell)
        cell = math.nan if cell is None else float(cell) if isinstance(cell, Decimal) else cell
        if (array := np.asarray(cell)).dtype.kind == "O":
            raise ValueError('is not a number. Name a nested field with a dot, as in "acc.x"')
        array, lost = cells.as_dtype(array, dtype)
        if lost.any():
            raise ValueError(cells.does_not_fit(array.dtype))
        return array


def as_mapping(value: Any) -> Mapping[str, Any] | None:
    """The fields of a dict, a ``beam.Row`` or a named tuple."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    return value._asdict() if hasattr(type(value), "_asdict") else None


def nested_fields(record: Mapping[str, Any], wanted: Iterable[Any]) -> dict[str, Any]:
    """Those of the wanted names, such as ``"acc.x"``, that lead to a field within a field."""
    fields = {}
    for name in wanted:
        if isinstance(name, str) and "." in name and name not in record:
            value: Any = record
            for part in name.split("."):
                if value is None:  # All fields of an empty field are empty.
                    continue
                inner = as_mapping(value) or {}
                own = part if part in inner else {folded(n): n for n in inner}.get(folded(part))
                if own is None:
                    break
                value = inner[own]
            else:
                fields[name] = value
    return fields


def _largest_that_surely_fits(dtype: Any) -> float:
    """A plain number up to this size needs no check. For an integer type, each does."""
    if dtype is None:
        return 2**63 - 1
    return float(np.finfo(dtype).max) if np.dtype(dtype).kind in "fc" else -1


def _read(found: ChosenColumns, convert: Callable[[Any], Any], cell: Any, at: int) -> Any:
    try:
        return convert(cell)
    except ValueError as error:
        raise TableError(found.fault(cell, error, at)) from None


def _time_cell(row: list[Any], places: list[int]) -> Any:
    return row[places[0]] if len(places) == 1 else " ".join(str(row[at]).strip() for at in places)


def _number_in(cell: Any) -> Any:
    is_number = numerals.is_number(cell) if isinstance(cell, str) else _is_value(cell)
    return cell if is_number else None


def _is_value(cell: Any) -> bool:
    return cell is None or (isinstance(cell, numbers.Number) and not isinstance(cell, bool))
