"""Rows: checked frames in the form that the cutter reads, and their order in a stream."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.frames import Batch, FlowFlag, Frame
from beam_dataflow.settings import STACK
from beam_dataflow.times import to_millis
from beam_dataflow.values import fingerprint, same_value

#: ``(start, end, seq, rank)``, or a prefix of it. Places compare in the stream's order.
Place = tuple[int, ...]

#: A row as a plain tuple, which is cheaper to make.
Fields = tuple[Any, ...]

#: What a row costs beside its data.
ROW_BYTES = 64
#: A rank orders frames of equal times and seq: no flag, SEG, EOS, both; then markers likewise.
MARKER_RANK = 4
RANK_OF_FLAGS = (0, 2, 1, 3)
FLAGS_OF_RANK = tuple(FlowFlag(flags) for flags in RANK_OF_FLAGS * 2)


class Origin(NamedTuple):
    """The frame that a piece was cut from."""

    start: int
    end: int
    #: For each tensor: the frame's number of items, and how many of them come before the piece.
    counts: tuple[int, ...]
    before: tuple[int, ...]


class Row(NamedTuple):
    """One frame, or one piece of a split frame. Times are microseconds."""

    start: int
    end: int
    seq: int
    rank: int
    #: The Beam timestamp, in streaming.
    stamp: int
    #: None for a row without data.
    layout: Layout | None
    #: The tensors' bytes.
    data: bytes | memoryview
    meta: Any
    #: None for a whole frame.
    origin: Origin | None = None
    #: Whether this is what is left of a rejected frame: no data, but flags that still act.
    rejected: bool = False
    #: For a padded batch that is batched again: along axis 0, each item's part of its mask.
    mask: np.ndarray | None = None

    @property
    def place(self) -> Place:
        return self[:4]

    @property
    def flags(self) -> FlowFlag:
        return FLAGS_OF_RANK[self.rank]

    def fingerprint(self) -> str:
        """A text that is equal for copies, and seldom for other rows of one place."""
        arrays = self.layout.arrays(self.data) if self.layout else []
        return fingerprint([str(self.layout), arrays, self.mask, self.meta])

    def to_frame(self) -> Frame:
        """The frame that this row stands for, with data of its own."""
        data = None
        if self.layout is not None:
            data = self.layout.named([array.copy() for array in self.layout.arrays(self.data)])
        start, end = to_millis(self.start), to_millis(self.end)
        fields = {"flags": self.flags, "seq": self.seq, "meta": self.meta}
        if self.mask is None or self.layout is None:
            return Frame(data, start, end, **fields)
        mask = self.mask[0] if self.layout.axis == STACK else self.mask
        return Batch(data, start, end, **fields, mask=mask.copy())


#: ``new_row(Row, fields)`` is ``Row(*fields)`` without running Python code.
new_row = tuple.__new__
start_of, stamp_of, data_of = map(attrgetter, ("start", "stamp", "data"))
place_of = attrgetter("start", "end", "seq", "rank")


def as_rows(fields: Iterable[Fields]) -> list[Row]:
    return list(map(new_row, itertools.repeat(Row), fields))


def size_of(rows: Sequence[Row]) -> int:
    """About how many bytes the rows take when stored."""
    return sum(map(len, map(data_of, rows))) + ROW_BYTES * len(rows)


def place_of_piece(row: Row) -> Place:
    """Orders pieces by their frames. Where frames overlap, their own places would not."""
    if row.origin is None:
        return row.place
    return row.origin.start, row.origin.end, row.seq, row.rank, *row.origin.before


def just_after(place: Place) -> Place:
    """The first place that is later than this one."""
    start, end, seq, rank = place
    return start, end, seq, rank + 1


def put_in_order(rows: list[Row]) -> tuple[list[Row], int]:
    """Sorts rows and removes exact copies. Returns them, and how many frames were copies."""
    if len(set(map(start_of, rows))) == len(rows):
        return sorted(rows, key=start_of), 0
    ordered: list[Row] = []
    copies = 0
    for _, group in itertools.groupby(sorted(rows, key=place_of), place_of):
        rivals = list(group)
        if len(rivals) > 1:
            # Sorting by contents makes the result independent of the order of arrival.
            rivals.sort(key=lambda row: (_contents(row), repr(row.meta), row.stamp))
            rivals, dropped = _without_copies(rivals)
            copies += dropped
        ordered += rivals
    return ordered, copies


def _contents(row: Row) -> tuple[Any, ...]:
    mask = b"" if row.mask is None else row.mask.tobytes()
    return row.rejected, str(row.layout), bytes(row.data), mask


def _without_copies(rivals: list[Row]) -> tuple[list[Row], int]:
    kept, copies = [], 0
    # Only rows of one fingerprint are compared, or many in one place would cost their square.
    alike: dict[str, list[Row]] = defaultdict(list)
    for row in rivals:
        others = alike[row.fingerprint() if len(rivals) > 2 else ""]
        if any(_is_copy(row, other) for other in others):
            copies += not row.rejected
        else:
            others.append(row)
            kept.append(row)
    return kept, copies


def _is_copy(row: Row, other: Row) -> bool:
    if not same_value(row.meta, other.meta) or not same_value(row.mask, other.mask):
        return False
    # Equal values may differ in their bytes, as NaNs do.
    return _contents(row) == _contents(other) or (
        row.layout is not None and row.to_frame() == other.to_frame()
    )
