"""Turns a table into a block for each key, and a single record into a frame.

Each column is first converted whole. Only if that fails is it read cell by cell, which tells the
rows that are at fault from the others.
"""

import contextlib
import functools
import itertools
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE, plain_key
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.tables import numerals
from beam_dataflow.tables.choice import Choice, Tensors
from beam_dataflow.tables.dates import Clock
from beam_dataflow.times import to_millis

#: So many cells of a column, from all over the first piece of a table, show what it holds.
_SAMPLE = 1000
#: By a row's index: why it cannot be read.
Faults = dict[int, str]
_NO_KEY = "is empty. Give each row a key"


class Converter:
    """Converts the pieces of one table alike.

    Args:
        first: The first piece.
        delimiter: That of a text file, in which every cell is text. None for a typed table.
        with_nulls: Columns of integers that have an empty cell in some piece.
    """

    def __init__(
        self,
        choice: Choice,
        first: pa.Table,
        delimiter: str | None = None,
        with_nulls: Collection[str] = (),
    ) -> None:
        self._choice, self._with_nulls = choice, with_nulls
        few = first.take(
            np.unique(np.linspace(0, len(first) - 1, min(len(first), _SAMPLE), dtype=int))
        )

        @functools.cache
        def sample(name: str) -> list[Any]:
            return _cells(_column(few, name))

        def is_numeric(name: str) -> bool:
            if delimiter is not None:
                return numerals.mostly_numbers(sample(name))
            kind = _column(few, name).type
            return (
                pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
            )

        found = self.found = choice.find(first.column_names, is_numeric)
        listed = [n for each in found.tensors.values() if isinstance(each, list) for n in each]
        #: A column that is a tensor by itself may hold labels.
        self._labels = {n for n in found.values if n not in listed and not is_numeric(n)}
        times = [name for name in (found.time, found.end_time) if name]
        cells = [cell for name in {*times, *found.values} - self._labels for cell in sample(name)]
        self._mark = "." if delimiter is None else numerals.decimal_mark(cells, delimiter)
        self._clocks = {name: Clock(choice, name, sample(name), self._mark) for name in times}

    def blocks(
        self, table: pa.Table, first_seq: int | None
    ) -> tuple[list[tuple[Any, FrameBlock]], Faults]:
        """Without a column for it, ``seq`` counts from ``first_seq``, or is 0 if that is None."""
        found, faults = self.found, Faults()
        if not len(table):
            return [], faults
        times = {name: self._times(table, name, faults) for name in self._clocks}
        values = {name: self._values(table, name, faults) for name in found.values}
        seqs = None if first_seq is None else np.arange(first_seq, first_seq + len(table))
        if found.seq:
            seqs = np.array(_each(_column(table, found.seq), found.seq, _seq, 0, faults), np.int64)
        data = _tensors(found.tensors, values, axis=1)
        keys = _column(table, found.key) if found.key else None

        def block(rows: Any) -> FrameBlock:
            tensors = {name: each[rows] for name, each in data.items()}
            ends = times[found.end_time][rows] if found.end_time else None
            own = None if seqs is None else seqs[rows]
            return FrameBlock(tensors.get(None, tensors), times[found.time][rows], ends, seqs=own)

        groups = _groups(keys, found.key, len(table), faults)
        return [(key, block(rows)) for key, rows in groups], faults

    def _times(self, table: pa.Table, name: str, faults: Faults) -> np.ndarray:
        clock, column = self._clocks[name], _column(table, name)
        if (micros := clock.all(column)) is None:
            micros = np.array(_each(column, name, clock.one, 0, faults), np.int64)
        return micros.view("M8[us]")

    def _values(self, table: pa.Table, name: str, faults: Faults) -> np.ndarray:
        column = _column(table, name)
        if pa.types.is_string(column.type):
            column = column.fill_null("")
            if name in self._labels:
                return np.array(pc.utf8_trim_whitespace(column).to_pylist(), str)
            if (floats := numerals.all_numbers(column, self._mark)) is None:
                read = functools.partial(numerals.number, mark=self._mark)
                floats = pa.array(_each(column, name, read, 0.0, faults), pa.float64())
            column = floats
        elif not pa.types.is_floating(column.type) and (
            column.null_count or name in self._with_nulls or pa.types.is_decimal(column.type)
        ):
            column = column.cast(pa.float64(), safe=False)
        array = column.to_numpy(zero_copy_only=False)
        if array.dtype.kind not in "biuf":
            raise TableError(f"The column {name!r} holds {column.type}. Leave it out of values.")
        array, lost = _as_dtype(array, self._choice.dtype)
        for row in np.flatnonzero(lost).tolist():
            faults.setdefault(row, _fault(name, column[row].as_py(), _does_not_fit(array.dtype)))
        return array


def frame_of(choice: Choice, record: Mapping[str, Any]) -> tuple[Any, Frame]:
    """One record's key and frame. Raises ``TableError``."""
    found = choice.find(list(record), lambda name: _is_value(record[name]))

    def read(name: Any, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(record[name])
        except ValueError as error:
            raise TableError(_fault(name, record[name], error)) from None

    def value(cell: Any, is_listed: bool) -> np.ndarray:
        if isinstance(cell, str) and (is_listed or numerals.is_number(cell)):
            cell = numerals.number(cell, None if "," in cell else ".")
        array = np.asarray(
            np.nan if cell is None else float(cell) if isinstance(cell, Decimal) else cell
        )
        array, lost = _as_dtype(array, None if isinstance(cell, str) else choice.dtype)
        if lost.any():
            raise ValueError(_does_not_fit(array.dtype))
        return array

    start, end = (
        to_millis(read(name, Clock(choice, name, [record[name]]).one)) if name else None
        for name in (found.time, found.end_time)
    )
    alone = [each for each in found.tensors.values() if isinstance(each, str)]
    values = {n: read(n, functools.partial(value, is_listed=n not in alone)) for n in found.values}
    data = _tensors(found.tensors, values, axis=0)
    frame = Frame(data.get(None, data), start, end, seq=read(found.seq, _seq) if found.seq else 0)
    return read(found.key, _key) if found.key else BARE, frame


def _column(table: pa.Table, name: str) -> pa.Array:
    column = table.column(table.column_names.index(name)).combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column


def _cells(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type) and not column.type.tz:
        return list(column.to_numpy(zero_copy_only=False))  # Python's own have no nanoseconds.
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", "UTC"), safe=False)
    return column.to_pylist()


def _each(
    column: pa.Array, name: str, convert: Callable[[Any], Any], spare: Any, faults: Faults
) -> list[Any]:
    results = []
    for row, cell in enumerate(_cells(column)):
        try:
            results.append(convert(cell))
        except ValueError as error:
            faults.setdefault(row, _fault(name, cell, error))
            results.append(spare)
    return results


def _groups(
    keys: pa.Array | None, name: Any, count: int, faults: Faults
) -> Iterator[tuple[Any, Any]]:
    """Each key, and the indices of its rows that are not at fault."""
    codes, names = np.zeros(count, np.int32), [BARE]
    if keys is not None:
        keys = pc.utf8_trim_whitespace(keys) if pa.types.is_string(keys.type) else keys
        encoded = keys.dictionary_encode(null_encoding="encode")
        codes, names = encoded.indices.to_numpy().copy(), encoded.dictionary.to_pylist()
        for code in [code for code, key in enumerate(names) if key is None or key == ""]:
            for row in np.flatnonzero(codes == code).tolist():
                faults.setdefault(row, _fault(name, names[code], _NO_KEY))
    codes[list(faults)] = len(names)
    # numpy sorts small integers by counting.
    order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")
    edges = itertools.pairwise([0, *np.bincount(codes, minlength=len(names)).cumsum().tolist()])
    for key, (first, stop) in zip(names, edges, strict=False):
        if stop > first:
            yield key, order[first:stop]


def _tensors(tensors: Tensors, values: dict[str, np.ndarray], axis: int) -> dict[Any, np.ndarray]:
    return {
        tensor: values[each] if isinstance(each, str) else np.stack([values[n] for n in each], axis)
        for tensor, each in tensors.items()
    }


def _as_dtype(array: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Also returns which values it lost. Rounding a float to a smaller one loses none."""
    if dtype is None:
        return array, np.zeros(0, bool)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    return cast, np.isfinite(cast) != np.isfinite(
        array
    ) if cast.dtype.kind in "fc" else cast != array


def _does_not_fit(dtype: np.dtype) -> str:
    return f"does not fit {dtype}. Choose another dtype"


def _is_value(cell: Any) -> bool:
    return cell is None or (isinstance(cell, numbers.Number) and not isinstance(cell, bool))


def _seq(cell: Any) -> int:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (seq := int(cell)) == (seq if isinstance(cell, str) else cell) and abs(seq) < 2**63:
            return seq
    raise ValueError("is not a whole number. Choose another column for seq")


def _key(cell: Any) -> Any:
    key = cell.strip() if isinstance(cell, str) else plain_key(cell)
    if key is None or key == "":
        raise ValueError(_NO_KEY)
    return key


def _fault(name: str, cell: Any, cause: object) -> str:
    return f"{cell!r:.100} in the column {name!r} {cause}."
