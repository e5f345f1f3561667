"""The one form that frames have from the check to the join: columns. Times are microseconds.

A sensor's frame is a few bytes, so a Python object for each would be the whole cost. The rules
therefore bisect and slice columns, and look at single frames only where something happens. The
bytes stay where they are until a batch is joined.
"""

import dataclasses
import functools
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress, groupby
from operator import attrgetter, is_not, mul, sub
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from beam_dataflow.cutting.layouts import NO_DATA, Layout
from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.frames import Batch, FlowFlag, Frame, as_result
from beam_dataflow.times import to_millis

IntColumn: TypeAlias = "array[int]"
Buffer = bytes | memoryview
#: ``(start, end, seq, rank)``, or the first of those. Positions compare in the stream's order.
Position = tuple[int, ...]

#: A rank orders frames of equal times and seq: no flag, SEG, EOS, both; then markers likewise.
MARKER_RANK = 4
RANK_OF_FLAGS = (0, 2, 1, 3)
FLAGS_OF_RANK = tuple(FlowFlag(flags) for flags in RANK_OF_FLAGS * 2)
#: About what a frame takes beside its data.
FRAME_BYTES = 64
#: Amid other work, calling numpy costs as much as a Python loop over this many frames.
_FEW = 128

_EMPTY = array("q")
_COUNTING = array("q", range(2**15))
_NBYTES = attrgetter("layout.nbytes")


class Origin(NamedTuple):
    """The frame that a piece was split from."""

    start: int
    end: int
    #: For each tensor: the frame's number of items, and how many of them come before the piece.
    counts: tuple[int, ...]
    before: tuple[int, ...]


@dataclasses.dataclass(slots=True, eq=False)
class Payload:
    """All that a frame has beside its numbers. Frames that came together share one."""

    layout: Layout
    #: The bytes of its frames, one after another.
    data: Buffer
    meta: Any
    #: None for a whole frame.
    origin: Origin | None = None
    #: For a padded batch that is batched again: along axis 0, each item's part of its mask.
    mask: np.ndarray | None = None
    #: Whether this is what is left of a rejected frame: no data, but flags that still act.
    rejected: bool = False


class CheckedFrame(NamedTuple):
    """One entry of ``CheckedFrames``: a frame, a piece of a split frame, or a marker."""

    start: int
    end: int
    seq: int
    rank: int
    #: The Beam timestamp, in streaming.
    stamp: int
    #: Which of the payload's frames it is.
    number: int
    payload: Payload

    @property
    def position(self) -> Position:
        return self[:4]

    @property
    def flags(self) -> FlowFlag:
        return FLAGS_OF_RANK[self.rank]

    @property
    def layout(self) -> Layout:
        return self.payload.layout

    @property
    def has_data(self) -> bool:
        return self.payload.layout is not NO_DATA

    @property
    def data(self) -> Buffer:
        size = self.layout.nbytes
        return self.payload.data[self.number * size : (self.number + 1) * size]

    def to_frame(self) -> Frame:
        """The frame as users know it, with data of its own."""
        layout, mask, data = self.layout, self.payload.mask, None
        if self.has_data:
            data = layout.named([tensor.copy() for tensor in layout.arrays(self.data)])
        start, end = to_millis(self.start), to_millis(self.end)
        fields = {"flags": self.flags, "seq": self.seq, "meta": self.payload.meta}
        if mask is None:
            if self.has_data and not layout.nbytes:  # It has no items, and is no marker.
                return as_result(Batch(data, start, end, **fields))
            return Frame(data, start, end, **fields)
        mask = mask[0] if layout.axis == STACK else mask
        return Batch(data, start, end, **fields, mask=mask.copy())


#: Takes all the fields in one tuple, and is twice as fast as the class itself.
_new_frame = functools.partial(tuple.__new__, CheckedFrame)
Groups = tuple[list[Payload], list[int]]


class CheckedFrames:
    """Has a column for each field of ``CheckedFrame``.

    The columns are spelled out below, since a loop over them would double the cost of a frame.
    """

    __slots__ = ("ends", "numbers", "payloads", "ranks", "seqs", "stamps", "starts")

    def __init__(self, columns: Sequence[IntColumn] = (), payloads: list[Payload] | None = None):
        columns = columns or (_EMPTY[:], _EMPTY[:], _EMPTY[:], _EMPTY[:], _EMPTY[:], _EMPTY[:])
        self.starts, self.ends, self.seqs, self.ranks, self.stamps, self.numbers = columns
        self.payloads = payloads or []

    @staticmethod
    def of(frames: Sequence[tuple[Any, ...]]) -> "CheckedFrames":
        """Takes a ``CheckedFrame``, or its fields, for each."""
        *numbers, payloads = zip(*frames, strict=True) if frames else [()]
        return CheckedFrames([array("q", column) for column in numbers], list(payloads))

    @staticmethod
    def concatenate(parts: list["CheckedFrames"]) -> "CheckedFrames":
        """Joins parts that have no order. It goes by their starts, which spares most sorting."""
        if len(parts) < 2:
            return parts[0] if parts else NO_FRAMES
        result = CheckedFrames()
        for part in sorted(parts, key=lambda part: part.starts[0]):
            result.extend(part)
        return result

    @property
    def columns(self) -> tuple[IntColumn, ...]:
        return self.starts, self.ends, self.seqs, self.ranks, self.stamps, self.numbers

    def __len__(self) -> int:
        return len(self.payloads)

    def __iter__(self) -> Iterator[CheckedFrame]:
        return map(_new_frame, zip(*self.columns, self.payloads, strict=True))

    def __getitem__(self, at: int) -> CheckedFrame:
        position = self.starts[at], self.ends[at], self.seqs[at], self.ranks[at]
        return _new_frame((*position, self.stamps[at], self.numbers[at], self.payloads[at]))

    def __add__(self, other: "CheckedFrames") -> "CheckedFrames":
        """If one side is empty, the result is the other itself."""
        if not self.payloads or not other.payloads:
            return self if self.payloads else other
        result = self.slice(0)
        result.extend(other)
        return result

    def slice(self, first: int, stop: int | None = None) -> "CheckedFrames":
        part = slice(first, stop)
        position = self.starts[part], self.ends[part], self.seqs[part], self.ranks[part]
        columns = *position, self.stamps[part], self.numbers[part]
        return CheckedFrames(columns, self.payloads[part])

    def take(self, indices: np.ndarray) -> "CheckedFrames":
        """The frames at these indices, in that order."""
        columns = [column_of(np.asarray(column)[indices]) for column in self.columns]
        # Most frames keep their neighbours, and a list is quick only in slices.
        firsts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
        counts = np.diff(firsts, append=len(indices))
        payloads: list[Payload] = []
        for first, count in zip(indices[firsts].tolist(), counts.tolist(), strict=True):
            payloads += self.payloads[first : first + count]
        return CheckedFrames(columns, payloads)

    def append(self, frame: CheckedFrame) -> None:
        start, end, seq, rank, stamp, number, payload = frame
        self.starts.append(start)
        self.ends.append(end)
        self.seqs.append(seq)
        self.ranks.append(rank)
        self.stamps.append(stamp)
        self.numbers.append(number)
        self.payloads.append(payload)

    def extend(self, other: "CheckedFrames", first: int = 0, stop: int | None = None) -> None:
        """Appends a slice of other frames."""
        part = slice(first, stop)
        self.starts += other.starts[part]
        self.ends += other.ends[part]
        self.seqs += other.seqs[part]
        self.ranks += other.ranks[part]
        self.stamps += other.stamps[part]
        self.numbers += other.numbers[part]
        self.payloads += other.payloads[part]

    def position(self, at: int) -> Position:
        return self.starts[at], self.ends[at], self.seqs[at], self.ranks[at]

    def count_before(self, position: Position) -> int:
        """How many of these ordered frames come before a position."""
        return bisect_left(range(len(self)), position, key=self.position)

    def gaps(self) -> list[int]:
        """The time from each frame's end to the next one's start."""
        return list(map(sub, self.starts[1:], self.ends))

    def groups(self) -> Groups:
        """Their payloads, and for each the number of neighbouring frames that share it."""
        payloads = self.payloads
        if not any(self.numbers):  # Each has a payload of its own.
            return payloads, [1] * len(payloads)
        if payloads[0] is payloads[-1] and payloads.count(payloads[0]) == len(payloads):
            return payloads[:1], [len(payloads)]
        groups = [(payload, len(list(same))) for payload, same in groupby(payloads)]
        return [payload for payload, _ in groups], [count for _, count in groups]

    def data_of(self, groups: Groups) -> list[Buffer]:
        """The bytes of each of its groups."""
        if not any(self.numbers):
            return [payload.data[: payload.layout.nbytes] for payload in self.payloads]
        parts, first = [], 0
        for payload, count in zip(*groups, strict=True):
            size, numbers = payload.layout.nbytes, self.numbers[first : first + count]
            low = numbers[0]
            if not size or numbers == counting(low, low + count):
                parts.append(payload.data[low * size : (low + count) * size])
            else:
                stored = np.ndarray((len(payload.data) // size, size), np.uint8, payload.data)
                parts.append(stored.take(numbers, 0).ravel().data)
            first += count
        return parts

    def size(self) -> int:
        """About how many bytes the frames take when stored."""
        payloads, counts = self.groups()
        return sum(map(mul, map(_NBYTES, payloads), counts)) + FRAME_BYTES * len(self.payloads)

    def layout_changes(self) -> list[int]:
        """The index of each frame whose layout is not that of the frame before it."""
        payloads, counts = self.groups()
        layouts = [payload.layout for payload in payloads]
        return list(compress(accumulate(counts), map(is_not, layouts, layouts[1:])))


#: It is shared, so nothing may be added to it.
NO_FRAMES = CheckedFrames()


def column_of(values: np.ndarray) -> IntColumn:
    return array("q", values.astype(np.int64, copy=False).tobytes())


def counting(first: int, stop: int) -> IntColumn:
    """``range`` as a column. Building one takes ten times as long as slicing one."""
    return _COUNTING[first:stop] if stop <= len(_COUNTING) else column_of(np.arange(first, stop))


def failing_neighbours(test: Callable[..., Any], *columns: IntColumn) -> list[int]:
    """The index of each frame for which ``test(*values before, *own values)`` is false.

    The test must work on ints and on arrays, so it has ``&`` and ``|`` for ``and`` and ``or``.
    """
    if len(columns[0]) < 2:
        return []
    if len(columns[0]) <= _FEW:
        results = list(map(test, *columns, *[column[1:] for column in columns]))
        return [] if all(results) else [at for at, holds in enumerate(results, 1) if not holds]
    arrays = [np.frombuffer(column, np.int64) for column in columns]
    holds = test(*[each[:-1] for each in arrays], *[each[1:] for each in arrays])
    return [] if holds.all() else (np.flatnonzero(~holds) + 1).tolist()


def just_after(position: Position) -> Position:
    """The first position that is later than this one."""
    start, end, seq, rank = position
    return start, end, seq, rank + 1
