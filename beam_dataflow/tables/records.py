"""Turns records and tables that are in a pipeline, such as the messages of a queue, into frames."""

import functools
import logging
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.tables import cells, numerals
from beam_dataflow.tables.arrays import with_nested
from beam_dataflow.tables.choice import Choice, folded, listed
from beam_dataflow.tables.columns import Found, find, with_default_values
from beam_dataflow.tables.conversion import Converter
from beam_dataflow.tables.dates import Clock
from beam_dataflow.tables.pieces import Faults, Piece
from beam_dataflow.times import to_millis

#: Beyond so many lists of fields, all are forgotten.
_MOST_REMEMBERED = 10_000
_PLAIN = frozenset((int, float))
_LOG = logging.getLogger(__name__)


class Records:
    """Converts records and tables alike: each as the first that had the same fields."""

    def __init__(self, choice: Choice) -> None:
        self._choice, self._said = choice, set[str]()
        self._nested = [each for each in choice.columns if isinstance(each, str) and "." in each]
        self._numerals = numerals.Numerals(choice.decimal, choice.na_values)
        self._points = numerals.Numerals(choice.decimal or ".", choice.na_values)
        self._clock = Clock(choice, "of the times", [], self._points)
        self._surely_fits = _largest_that_surely_fits(choice.dtype)
        self._found: dict[tuple[str, ...], Found] = {}
        self._firsts: dict[frozenset[str], Found] = {}

    def blocks(self, table: pa.Table) -> tuple[list[tuple[Any, FrameBlock]], Faults]:
        """A table's blocks, and its rows that cannot be read. Raises ``TableError``."""
        piece = Piece(with_nested(table, self._choice), np.arange(len(table)))
        converter = Converter(self._choice, piece, self._first_like(piece.table.column_names))
        self._remember(converter.found)
        result = converter.blocks(piece, None)
        for topic, message in converter.warnings.items():
            self._warn(topic, message)
        return result

    def frame(self, record: Mapping[str, Any]) -> tuple[Any, Frame]:
        """A record's key and frame. Raises ``TableError``."""
        if self._nested:
            record = {**record, **nested_fields(record, self._nested)}
        row = list(record.values())
        found = self._found.get(names := tuple(record)) or self._find(names, row)
        data = {name: self._tensor(found, row, each) for name, each in found.tensors.items()}
        start = self._time(found, row, found.time)
        end = self._time(found, row, found.end_time) if found.end_time else None
        seq = 0 if found.seq is None else _read(found, cells.seq_of, row[found.seq], found.seq)
        key = BARE if found.key is None else _read(found, cells.key_of, row[found.key], found.key)
        return key, Frame(data.get(None, data), start, end, seq=seq)

    def _first_like(self, names: Iterable[str]) -> Found | None:
        return self._firsts.get(frozenset(map(folded, names)))

    def _remember(self, found: Found) -> Found:
        """Returns the first with these names, which another thread may have found meanwhile."""
        if max(len(self._found), len(self._firsts)) >= _MOST_REMEMBERED:
            self._found, self._firsts, self._said = {}, {}, set()
        return self._firsts.setdefault(frozenset(map(folded, found.names)), found)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            _LOG.warning("%s", message)

    def _find(self, names: tuple[str, ...], row: list[Any]) -> Found:
        found = find(self._choice, names)
        if self._choice.values is None:
            kinds = (lambda at: _is_value(row[at])), (lambda at: row[at] is None)
            first = self._remember(with_default_values(found, self._first_like(names), *kinds))
            found = with_default_values(found, first, *kinds)
            self._warn(
                "default",
                f"ToFrames takes the fields {found.value_names} from the first record that it "
                "sees, and another worker may see them in another order. Give values and dtype.",
            )
        else:
            self._remember(found)
        for topic, message in self._clock.doubts(_time_cell(row, found.time)).items():
            self._warn(topic, message)
        self._found[names] = found
        return found

    def _time(self, found: Found, row: list[Any], places: list[int]) -> float:
        cell = _time_cell(row, places)
        try:
            return to_millis(self._clock.one(cell))
        except ValueError as error:
            raise TableError(found.fault(cell, error, *places)) from None

    def _tensor(self, found: Found, row: list[Any], places: list[int] | int) -> np.ndarray:
        if isinstance(places, list):
            values = [row[at] for at in places]
            if _PLAIN.issuperset(map(type, values)) and max(map(abs, values)) <= self._surely_fits:
                return np.array(values, self._choice.dtype)
        read = functools.partial(self._value, found, isinstance(places, list))
        arrays = [_read(found, functools.partial(read, at), row[at], at) for at in listed(places)]
        if len({each.shape for each in arrays}) > 1:
            raise TableError(
                f"The fields {found.text(*listed(places))} differ in shape. Give values as a dict."
            )
        return np.stack(arrays) if isinstance(places, list) else arrays[0]

    def _value(self, found: Found, is_listed: bool, at: int, cell: Any) -> np.ndarray:
        """Reads a cell that may be more than a plain number."""
        if isinstance(cell, str) and not numerals.is_number(cell):
            if not is_listed:
                return np.asarray(cell)  # A field that is a tensor by itself may hold labels.
            if at in found.lenient:
                self._warn(f"text in {found.text(at)}", cells.text_as_empty(found.text(at), cell))
                cell = None
        if isinstance(cell, str):
            cell = (self._numerals if "," in cell else self._points).one(cell)
        cell = math.nan if cell is None else float(cell) if isinstance(cell, Decimal) else cell
        if (array := np.asarray(cell)).dtype.kind == "O":
            raise ValueError('is not a number. Name a nested field with a dot, as in "acc.x"')
        array, lost = cells.as_dtype(array, self._choice.dtype)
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


def _read(found: Found, convert: Callable[[Any], Any], cell: Any, at: int) -> Any:
    try:
        return convert(cell)
    except ValueError as error:
        raise TableError(found.fault(cell, error, at)) from None


def _time_cell(row: list[Any], places: list[int]) -> Any:
    return row[places[0]] if len(places) == 1 else " ".join(str(row[at]).strip() for at in places)


def _is_value(cell: Any) -> bool:
    return cell is None or (isinstance(cell, numbers.Number) and not isinstance(cell, bool))
