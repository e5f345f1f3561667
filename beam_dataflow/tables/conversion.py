"""Turns the pieces of a table into a block for each key.

Each column is first converted whole. Only if that fails is it read cell by cell, which tells the
rows that are at fault from the others.
"""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.block_columns import part_of
from beam_dataflow.elements import BARE
from beam_dataflow.errors import TableError
from beam_dataflow.tables import arrays, cells, numerals
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.columns import ChosenColumns, check_left_out, find, with_default_values
from beam_dataflow.tables.dates import END, START, Clock, ComesTwice, settled
from beam_dataflow.tables.pieces import Faults, Piece
from beam_dataflow.tables.survey import Survey
from beam_dataflow.times import END_OF_TIME, MS

#: Some values, and for each row the index of its own.
_Coded = tuple[list[Any], np.ndarray]


class Converter:
    """Converts the pieces of one table alike, in their order.

    Args:
        piece: The first, which shows what the columns hold.
        first: What was found in the first of several tables.
    """

    def __init__(self, choice: Choice, piece: Piece, first: ChosenColumns | None = None) -> None:
        self._choice, self._delimiter, self._with_nulls = choice, piece.delimiter, piece.with_nulls
        self._numerals = numerals.Numerals(choice.decimal, choice.na_values)
        self._rows_of_key: Counter[Any] = Counter()
        survey, found = Survey(piece, self._numerals), find(choice, piece.table.column_names)
        if choice.values is None:
            found = with_default_values(found, first, survey.is_numeric, survey.number_in)
        self.found, self._labels = found, survey.labels(found)
        #: That of the starts and that of the ends, if there are such columns.
        self._clocks = {
            side: Clock(choice, found.text(*places), survey.times(places), self._numerals, side)
            for side, places in enumerate((found.time, found.end_time))
            if places
        }
        if choice.checks_order and choice.key is None:
            survey.check_one_series(found)
        if not (first or all(isinstance(each, list) for each in found.tensors.values())):
            self._learn_mark(piece.table)
        self.found = found._replace(whole=first.whole if first else survey.whole(found))

    @property
    def lacks_dates(self) -> bool:
        return START in self._clocks and self._clocks[START].lacks_dates

    def skip_values(self) -> None:
        """From now on, blocks have times but no data."""
        self.found = self.found._replace(tensors={}, left_out=())

    def ends_in_repeated_hour(self, piece: Piece) -> bool:
        """Whether the rows that follow are needed to tell its last times."""
        last = piece.table.slice(max(0, len(piece.table) - 1))
        for side, clock in self._clocks.items():
            for cell in arrays.cells(self._time_column(last, side)):
                try:
                    clock.one(cell)
                except ValueError as error:
                    if isinstance(error, ComesTwice):
                        return True
        return False

    def blocks(
        self, piece: Piece, first_seq: int | None
    ) -> tuple[list[tuple[Any, FrameBlock]], Faults]:
        """Without a column for it, ``seq`` counts all rows from ``first_seq``.

        If that is None, it counts a stream's rows of one time.
        """
        found, table, faults = self.found, piece.table, dict(piece.faults)
        if not len(table):
            return [], faults
        if found.left_out:
            check_left_out(found, Survey(piece, self._numerals).number_in)
        if self._delimiter is not None:
            self._reject_short_rows(table, faults)
        self._learn_mark(table)
        keys, codes = self._keys(table, faults)
        times = {side: self._times(table, side, codes, faults) for side in self._clocks}
        starts = times[START] if found.time else self._counted_times(keys, codes)
        data = {name: self._tensor(table, name, faults) for name in found.tensors}
        seqs = None if first_seq is None else np.arange(first_seq, first_seq + len(table))
        if found.seq is not None:
            column = arrays.plain(table.column(found.seq))
            seqs = np.array(self._each(column, cells.seq_of, faults, found.seq), np.int64)

        def block(rows: np.ndarray) -> FrameBlock:
            tensors = {name: each[rows] for name, each in data.items()}
            ends = times[END][rows] if found.end_time else None
            own = _numbered(starts[rows]) if seqs is None else seqs[rows]
            return FrameBlock(tensors.get(None, tensors), starts[rows], ends, seqs=own)

        codes[list(faults)] = len(keys)
        if not found.meta:
            return [(key, block(rows)) for key, rows in _groups(keys, codes)], faults
        # A block has one meta, so it ends where that changes.
        columns = [table.column(at).to_pylist() for at in found.meta.values()]
        metas = [dict(zip(found.meta, row, strict=True)) for row in zip(*columns, strict=True)]
        blocks = []
        for key, rows in _groups(keys, codes):
            whole, first = block(rows), 0
            for meta, same in itertools.groupby(rows.tolist(), metas.__getitem__):
                part = part_of(whole, slice(first, first := first + len(list(same))))
                part.meta = meta
                blocks.append((key, part))
        return blocks, faults

    def _reject_short_rows(self, table: pa.Table, faults: Faults) -> None:
        found = self.found
        for at in sorted({*found.time, *found.end_time, *found.values}):
            if (column := table.column(at)).null_count:
                for row in np.flatnonzero(column.is_null()).tolist():
                    fault = f"It ends before the column {found.text(at)}. Correct it."
                    faults.setdefault(row, fault)

    def _learn_mark(self, table: pa.Table) -> None:
        times = {
            self.found.times(side)[0] for side, clock in self._clocks.items() if clock.in_numbers
        }
        places = {*times, *self.found.values} - self._labels
        columns = (arrays.plain(table.column(at)) for at in places)
        texts = (each for each in columns if pa.types.is_string(each.type))
        self._numerals.learn_mark(texts, self._delimiter or "")

    def _keys(self, table: pa.Table, faults: Faults) -> _Coded:
        if not self.found.key:
            return [BARE], np.zeros(len(table), np.int32)
        keys, codes = _combined([self._key_parts(table, at, faults) for at in self.found.key])
        return list(map(self._choice.key_of, keys)), codes

    def _key_parts(self, table: pa.Table, at: int, faults: Faults) -> _Coded:
        column = arrays.plain(table.column(at))
        if pa.types.is_nested(column.type):
            raise TableError(f"The column {self.found.text(at)} holds {column.type}: it is no key.")
        column = pc.utf8_trim_whitespace(column) if pa.types.is_string(column.type) else column
        encoded = column.dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy(zero_copy_only=False).copy()
        keys = encoded.dictionary.to_pylist()
        for code in [code for code, key in enumerate(keys) if key is None or key == ""]:
            for row in np.flatnonzero(codes == code).tolist():
                faults.setdefault(row, self.found.fault(keys[code], cells.NO_KEY, at))
        return keys, codes

    def _time_column(self, table: pa.Table, side: int) -> pa.Array:
        return arrays.joined([arrays.plain(table.column(at)) for at in self.found.times(side)])

    def _times(self, table: pa.Table, side: int, codes: np.ndarray, faults: Faults) -> np.ndarray:
        clock, column = self._clocks[side], self._time_column(table, side)
        if (micros := clock.all(column)) is not None:
            return micros.view("M8[us]")
        micros, own = np.zeros(len(table), np.int64), Faults()
        twice: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        for row, cell in enumerate(arrays.cells(column)):
            try:
                micros[row] = clock.one(cell)
            except ValueError as error:
                own[row] = self.found.fault(cell, error, *self.found.times(side))
                if isinstance(error, ComesTwice):
                    twice[codes[row]][row] = error.readings
        for readings in twice.values():
            for row, time in zip(readings, settled(list(readings.values())), strict=True):
                if time is not None:
                    micros[row] = time
                    del own[row]
        faults |= own | faults
        return micros.view("M8[us]")

    def _counted_times(self, keys: list[Any], codes: np.ndarray) -> np.ndarray:
        numbers = np.zeros(len(codes))
        for key, rows in _groups(keys, codes):
            numbers[rows] = self._rows_of_key[key] + np.arange(len(rows))
            self._rows_of_key[key] += len(rows)
        since = np.rint(numbers * 1000 * MS / float(self._choice.sample_rate or 1))
        micros = self._choice.start_micros + since.clip(max=END_OF_TIME).astype(np.int64)
        return micros.view("M8[us]")

    def _values(self, table: pa.Table, at: int, tensor: Any, faults: Faults) -> np.ndarray:
        column, shape = arrays.plain(table.column(at)), [len(table)]
        dtype = self._choice.dtype_of(tensor)
        while arrays.is_list(column.type):
            lengths = pc.unique(pc.list_value_length(column)).to_pylist()
            if len(lengths) > 1 or not lengths[0]:
                raise TableError(
                    f"The column {self.found.text(at)} has lists of the lengths {lengths[:5]}. "
                    "Give each row as many numbers."
                )
            column, shape = arrays.plain(column.flatten()), [*shape, lengths[0]]
        if pa.types.is_string(column.type) and len(shape) == 1:
            column = column.fill_null("")
            if at in self._labels:
                return np.array(pc.utf8_trim_whitespace(column).to_pylist(), str)
            column = self._numbers(column, at, dtype is None and tensor in self.found.whole, faults)
        elif pa.types.is_decimal(column.type) or (
            not pa.types.is_floating(column.type)
            and not pa.types.is_temporal(column.type)
            and (column.null_count or self.found.names[at] in self._with_nulls)
        ):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                column = column.cast(pa.float64(), safe=False)
        array = column.to_numpy(zero_copy_only=False)
        if array.dtype.kind not in "biuf":
            raise TableError(
                f"The column {self.found.text(at)} holds {column.type}. Leave it out of values."
            )
        array, lost = cells.as_dtype(array, dtype)
        for index in np.flatnonzero(lost).tolist():
            fault = self.found.fault(column[index].as_py(), cells.does_not_fit(array.dtype), at)
            faults.setdefault(index // math.prod(shape[1:]), fault)
        return array.reshape(shape)

    def _numbers(self, texts: pa.Array, at: int, is_whole: bool, faults: Faults) -> pa.Array:
        read = self._numerals
        if (numbers := read.whole(texts) if is_whole else read.all(texts)) is not None:
            return numbers
        one, kind = (read.one_whole, pa.int64()) if is_whole else (read.one, pa.float64())
        return pa.array(self._each(texts, one, faults, at), kind)

    def _tensor(self, table: pa.Table, name: Any, faults: Faults) -> np.ndarray:
        places = self.found.tensors[name]
        if not isinstance(places, list):
            return self._values(table, places, name, faults)
        values = [self._values(table, at, name, faults) for at in places]
        if len({each.shape for each in values}) > 1:
            raise TableError(
                f"The columns {self.found.text(*places)} differ in shape. Give values as a dict."
            )
        return np.stack(values, axis=1)

    def _each(
        self, column: pa.Array, convert: Callable[[Any], Any], faults: Faults, at: int
    ) -> list[Any]:
        results = []
        for row, cell in enumerate(arrays.cells(column)):
            try:
                results.append(convert(cell))
            except ValueError as error:
                faults.setdefault(row, self.found.fault(cell, error, at))
                results.append(0)
        return results


def _combined(columns: list[_Coded]) -> _Coded:
    """Its values are the tuples that the rows have."""
    (firsts, codes), *others = columns
    tuples = [(each,) for each in firsts]
    for values, own in others:
        pairs, codes = np.unique(codes.astype(np.int64) * len(values) + own, return_inverse=True)
        tuples = [
            (*tuples[pair // len(values)], values[pair % len(values)]) for pair in pairs.tolist()
        ]
    return tuples, codes


def _groups(keys: list[Any], codes: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each key that has rows, and their indices."""
    # numpy sorts small integers by counting.
    order = np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable")
    edges = itertools.pairwise([0, *np.bincount(codes, minlength=len(keys)).cumsum().tolist()])
    for key, (first, stop) in zip(keys, edges, strict=False):
        if stop > first:
            yield key, order[first:stop]


def _numbered(times: np.ndarray) -> np.ndarray | None:
    """For each time, how often it has come before. None if they plainly all differ."""
    if (times[1:] > times[:-1]).all():
        return None
    order, seqs = np.argsort(times, kind="stable"), np.empty(len(times), np.int64)
    seqs[order] = np.arange(len(times)) - times[order].searchsorted(times[order])
    return seqs
