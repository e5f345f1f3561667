"""Many rows as arrays. A sensor's row is a few bytes, so a tuple for each is the whole cost."""

import functools
import itertools
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.rows import Row, new_row, put_in_order, start_of
from beam_dataflow.times import MS

#: Fewer rows than this are cheaper as tuples.
FEWEST = 16


class Columns:
    """Whole frames of one layout, without masks.

    Attributes:
        numbers: 5×n int64: each row's start, end, seq, rank and stamp.
        data: n×nbytes uint8.
        metas: One for each row.
    """

    def __init__(
        self, numbers: np.ndarray, layout: Layout, data: np.ndarray, metas: list[Any]
    ) -> None:
        self.numbers, self.layout, self.data, self.metas = numbers, layout, data, metas

    def __len__(self) -> int:
        return len(self.metas)

    def select(self, which: Any) -> "Columns":
        """The rows of a slice, or of an array of indices."""
        metas = self.metas
        metas = metas[which] if isinstance(which, slice) else [metas[i] for i in which.tolist()]
        return Columns(self.numbers[:, which], self.layout, self.data[which], metas)

    def rows(self) -> list[Row]:
        data, size, layout = self.data.tobytes(), self.layout.nbytes, self.layout
        fields = zip(self.numbers.T.tolist(), range(0, len(data), size), self.metas, strict=True)
        return [
            new_row(Row, (*numbers, layout, data[at : at + size], meta, None, False, None))
            for numbers, at, meta in fields
        ]


class Ordered:
    """Columns in the stream's order, with what makes single rows and slices of them cheap."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.layout = columns, columns.layout
        self.starts, self.ends, self._seqs, self._ranks, self._stamps = (
            np.ascontiguousarray(each).data for each in columns.numbers
        )
        self._data = np.ascontiguousarray(columns.data).reshape(-1).data
        self._breaks: list[int] = []
        self._made: dict[int, Row] = {}

    @functools.cached_property
    def spans(self) -> np.ndarray:
        return np.divide(self.columns.numbers[:2].T, MS, order="C")

    @functools.cached_property
    def tensors(self) -> list[np.ndarray]:
        """A view of each tensor, with the rows along axis 0."""
        layout, data = self.layout, self.columns.data
        edges = itertools.pairwise(itertools.accumulate(layout.sizes, initial=0))
        return [
            np.ascontiguousarray(data[:, start:end]).view(dtype).reshape(len(data), *shape)
            for (start, end), dtype, shape in zip(edges, layout.dtypes, layout.shapes, strict=True)
        ]

    def row(self, at: int) -> Row:
        # The cutter asks for the rows at a batch's edges again and again.
        if (row := self._made.get(at)) is None:
            size, meta = self.layout.nbytes, self.columns.metas[at]
            numbers = (
                self.starts[at],
                self.ends[at],
                self._seqs[at],
                self._ranks[at],
                self._stamps[at],
            )
            data = self._data[at * size : at * size + size]
            row = self._made[at] = new_row(
                Row, (*numbers, self.layout, data, meta, None, False, None)
            )
        return row

    def plain_until(self, at: int, until: int, gaps: tuple[int, int]) -> int:
        """The first row from ``at`` that has flags, follows oddly, or ends from ``until`` on."""
        if not self._breaks:
            starts, ends, _, ranks, _ = self.columns.numbers
            gap, (least, most) = starts[1:] - ends[:-1], gaps
            odd = (ranks[1:] != 0) | (ends[1:] < ends[:-1]) | (gap < least) | (gap > most)
            self._breaks = [*(np.flatnonzero(odd) + 1).tolist(), len(starts)]
        return bisect_left(self.ends, until, at, self._breaks[bisect_left(self._breaks, at)])


class Stretch:
    """Neighbouring rows of ordered columns. The cutter takes it as it takes a list of rows."""

    __slots__ = ("first", "source", "stop")

    def __init__(self, source: Ordered, first: int, stop: int) -> None:
        self.source, self.first, self.stop = source, first, stop

    def __len__(self) -> int:
        return self.stop - self.first

    def __getitem__(self, at: Any) -> Any:
        if type(at) is int:
            return self.source.row(at + (self.stop if at < 0 else self.first))
        first, stop, _ = at.indices(self.stop - self.first)
        return Stretch(self.source, self.first + first, self.first + stop)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.source.columns.select(slice(self.first, self.stop)).rows())


#: A list of rows, or a ``Stretch``.
Rows = Any


def extended(rows: Rows, more: Rows) -> Rows:
    """Both in one. A list is changed in place, and stretches that meet stay a stretch."""
    if type(more) is Stretch:
        if type(rows) is Stretch and rows.source is more.source and rows.stop == more.first:
            return Stretch(more.source, rows.first, more.stop)
        if not rows:
            return more
    rows = rows if type(rows) is list else list(rows)
    rows += more
    return rows


def count_before(rows: Rows, time: int) -> int:
    """How many of the rows start before a time."""
    if type(rows) is Stretch:
        return bisect_left(rows.source.starts, time, rows.first, rows.stop) - rows.first
    return bisect_left(rows, time, key=start_of)


def in_order(rows: list[Row], columns: Sequence[Columns]) -> tuple[Rows, int]:
    """As ``put_in_order``, but rows that can be columns stay so. Copies and rivals cannot."""
    if columns and (merged := _merged(rows, columns)):
        starts = merged.numbers[0]
        if (starts[1:] > starts[:-1]).all():
            return Stretch(Ordered(merged), 0, len(merged)), 0
        merged = merged.select(np.lexsort(merged.numbers[3::-1]))
        if np.diff(merged.numbers[:4]).any(axis=0).all():
            return Stretch(Ordered(merged), 0, len(merged)), 0
    return put_in_order(
        rows + [row for each in columns for row in each.rows()] if columns else rows
    )


def _merged(rows: list[Row], columns: Sequence[Columns]) -> Columns | None:
    layout, parts = columns[0].layout, list(columns)
    if rows:
        *numbers, layouts, datas, metas, origins, _, masks = zip(*rows, strict=True)
        if set(layouts) != {layout} or any(origins) or any(mask is not None for mask in masks):
            return None
        data = np.frombuffer(b"".join(datas), np.uint8).reshape(len(rows), -1)
        parts.append(Columns(np.array(numbers, np.int64), layout, data, list(metas)))
    if any(part.layout is not layout for part in parts):
        return None
    if len(parts) == 1:
        return parts[0]
    parts.sort(key=lambda part: part.numbers[0, 0])
    return Columns(
        np.concatenate([part.numbers for part in parts], axis=1),
        layout,
        np.concatenate([part.data for part in parts]),
        list(itertools.chain.from_iterable(part.metas for part in parts)),
    )
