"""The four ways to close a batch: by the clock, by a stream's own window, by segment, by count.

Each is a ``Rule``, which tells the cutter where the open batch ends and what it carries over.
"""

import abc
import dataclasses
from bisect import bisect_left
from typing import NamedTuple

from beam_dataflow.cutting.checked import CheckedFrame, CheckedFrames, Position
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.ordering import Continuity
from beam_dataflow.cutting.splitting import Pieces, filled, origin_of, split_after, split_at
from beam_dataflow.frames import FlowFlag
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, NEVER, SLACK

NO_FLAGS = FlowFlag(0)
#: More bytes or items than any batch has. It still fits in 64 bits.
_NO_LIMIT = 2**63 - 1


@dataclasses.dataclass(slots=True)
class OpenBatch:
    frames: CheckedFrames = dataclasses.field(default_factory=CheckedFrames)
    #: The start of its window. Segments and counts have that of their first new frame.
    window: int = 0
    #: How many of the frames were carried over from the batch before.
    carried: int = 0
    nbytes: int = 0
    items: int = 0
    #: The end of a window just before it that was left out, since it had only carried frames.
    skipped_until: int = BEGINNING_OF_TIME
    #: The latest end of the frames that were rejected for lying inside one of its own.
    rejected_until: int = BEGINNING_OF_TIME

    @staticmethod
    def of(frames: CheckedFrames, window: int, carried: int) -> "OpenBatch":
        batch = OpenBatch(frames, window, carried)
        for payload, count in zip(*frames.groups(), strict=True):
            batch.nbytes += count * payload.layout.nbytes
            batch.items += count * payload.layout.items
        return batch

    @property
    def has_new_frames(self) -> bool:
        """Without a frame that has not been in a batch yet, it is left out."""
        return len(self.frames.payloads) > self.carried


class Closing(NamedTuple):
    """How a batch closes."""

    flags: FlowFlag = NO_FLAGS
    #: Whether ``hop`` or ``slide_stride`` may carry frames into the next.
    carries: bool = True
    #: Frames before this position belong in the batch, or before it.
    late_before: Position = ()
    #: The Beam time from which it is complete, even if no other frame comes.
    deadline: int = NEVER
    #: Whether it is only ``max_batch_bytes`` or ``pad_to`` that closes it.
    by_size: bool = False


class Limits(NamedTuple):
    """What more can join a batch without closing it or moving its window."""

    #: Frames that start at or after ``since`` and end before ``until``.
    since: int
    until: int
    nbytes: int
    items: int


class Rule(abc.ABC):
    """What the ways share: ``max_gap`` and ``max_batch_bytes``."""

    #: The flags of a batch that a pause or the end of the input closes.
    _pause_flags = NO_FLAGS

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.overlap = (settings.max_overlap or 0) * MS
        self.longest_gap = settings.max_gap * MS + SLACK if settings.max_gap else NEVER
        self.continuity = Continuity(-self.overlap - SLACK, self.longest_gap)
        self._most_bytes = min(settings.max_batch_bytes, _NO_LIMIT)

    @abc.abstractmethod
    def limits(self, batch: OpenBatch) -> Limits: ...

    def window_of(self, start: int) -> int:
        """The window that a frame opens."""
        return start

    def open_window(self, batch: OpenBatch, start: int) -> None:
        """Is called before a frame joins."""
        if not batch.frames.payloads:
            batch.window = self.window_of(start)

    def closing_before(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        """How the batch closes if the frame cannot join it."""
        if not frame.has_data and not frame.rank:
            return None  # It was rejected, and changes nothing.
        if self._follows_a_pause(batch, frame):
            return self.closing_at_end(batch)
        if not frame.has_data:
            return None
        if closing := self._closing_by_time(batch, frame):
            return closing
        if self._is_full(batch, frame):
            return Closing(late_before=frame.position, by_size=True)
        return None

    def closing_at_end(self, batch: OpenBatch) -> Closing:
        """How the batch closes if no frame comes for it any more."""
        deadline = NEVER
        if batch.has_new_frames:
            first, last = batch.frames[batch.carried], batch.frames[-1]
            deadline = min(self.gap_deadline(last), self.timeout_deadline(first))
        return Closing(self._pause_flags, carries=False, deadline=deadline)

    def fitting_part(self, batch: OpenBatch, frame: CheckedFrame) -> Pieces:
        return frame, None

    def is_complete(self, batch: OpenBatch) -> bool:
        """Whether the frame that has just joined closes the batch."""
        return False

    def is_remainder(self, batch: OpenBatch, closing: Closing) -> bool:
        """Whether ``drop_remainder`` drops the batch."""
        return False

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        return OpenBatch()

    def may_overlap(self, previous: Position, frame: CheckedFrame) -> bool:
        """Whether the frame need not wait for the end of the one before it."""
        return False

    def lies_ahead_of(self, batch: OpenBatch, marker: CheckedFrame) -> bool:
        """Whether the marker passes through without touching the batch."""
        return False

    def gap_deadline(self, last: CheckedFrame) -> int:
        """The Beam time at which ``max_gap`` has gone by since the end of this frame."""
        max_gap = self.settings.max_gap
        return _stamp_at(last, last.end) + max_gap * MS if max_gap else NEVER

    def timeout_deadline(self, first: CheckedFrame) -> int:
        """The Beam time at which ``timeout`` has gone by since the start of this frame."""
        timeout = self.settings.timeout
        return _stamp_at(first, first.start) + timeout * MS if timeout else NEVER

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        return None

    def _follows_a_pause(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        if self.longest_gap == NEVER:
            return False
        since = batch.frames.ends[-1]
        if frame.has_data and frame.end < since - SLACK and not self.settings.old_rules:
            # It lies inside the last frame, whose end may be wrong and would hide every pause.
            since = max(batch.frames.starts[-1], batch.rejected_until)
        return frame.start - since > self.longest_gap

    def _is_full(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        if self.settings.pad_to:  # The check has made sure that so many items fit.
            return batch.items == self.settings.pad_to
        free = self._most_bytes - batch.nbytes
        if frame.layout.nbytes <= free:
            return False
        return self.fitting_part(batch, frame)[0].layout.nbytes > free


class StreamWindows(Rule):
    """A window starts with its first frame."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._length, self._splits = settings.time_window * MS, settings.splits

    def limits(self, batch: OpenBatch) -> Limits:
        # A frame in a window that was left out would bring that back.
        since, pad_to = max(batch.window, batch.skipped_until), self.settings.pad_to
        items = pad_to - batch.items if pad_to else _NO_LIMIT
        return Limits(since, self._edge(batch), self._most_bytes - batch.nbytes, items)

    def fitting_part(self, batch: OpenBatch, frame: CheckedFrame) -> Pieces:
        if not self._splits:
            return frame, None
        piece, rest = split_at(frame, batch.window + self._length)
        pad_to = self.settings.pad_to
        if pad_to and batch.items + piece.layout.items > pad_to:
            return split_after(frame, pad_to - batch.items)
        return piece, rest

    def is_complete(self, batch: OpenBatch) -> bool:
        # With max_overlap, the next frame may start that much earlier, and so in this window.
        return batch.frames.ends[-1] - self.overlap >= self._edge(batch)

    def is_remainder(self, batch: OpenBatch, closing: Closing) -> bool:
        is_short = batch.frames.ends[-1] < self._edge(batch)
        return bool(closing.flags) and is_short and batch.items != self.settings.pad_to

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        if self.settings.hop and closing.carries:
            following = self._carried_from(batch.frames, batch.window + self.settings.hop * MS)
        else:
            following = OpenBatch()
        if not batch.has_new_frames:
            following.skipped_until = self._edge(batch)
        return following

    def _carried_from(self, frames: CheckedFrames, time: int) -> OpenBatch:
        first = bisect_left(frames.starts, time - SLACK)
        carried = frames.slice(first)
        if self._splits and first:
            carried = _after_rest(split_at(whole := frames[first - 1], time), whole, carried)
        window = self.window_of(carried.starts[0]) if carried.payloads else 0
        return OpenBatch.of(carried, window, len(carried.payloads))

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if frame.start < batch.frames.starts[-1] - SLACK:
            # The pieces of the frame before it have taken the batch past this one.
            return Closing(carries=False, late_before=frame.position)
        if frame.start >= self._edge(batch):
            return Closing(late_before=(self._edge(batch),))
        return None

    def _edge(self, batch: OpenBatch) -> int:
        """The earliest time that counts as being on or past the window's end."""
        return batch.window + self._length - SLACK


class ClockWindows(StreamWindows):
    """Windows lie on the grid, and close when their time is over, whatever comes then."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.grid = Grid(settings)

    def window_of(self, start: int) -> int:
        return self.grid.window_of(start)

    def closing_before(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if frame.start >= self._edge(batch):
            return self.closing_at_end(batch)
        return super().closing_before(batch, frame)

    def closing_at_end(self, batch: OpenBatch) -> Closing:
        last_millisecond = batch.window + self._length - MS
        return Closing(late_before=(self._edge(batch),), deadline=last_millisecond)

    def may_overlap(self, previous: Position, frame: CheckedFrame) -> bool:
        # Windows are judged apart, so that bounded input can cut them on different workers.
        start, end = previous[:2]
        if self._splits and self.settings.hop:
            start = max(start, end - 2 * SLACK)  # Its pieces lie in every window up to its end.
        return frame.start >= self.grid.end_of_window_at(start) - SLACK

    def lies_ahead_of(self, batch: OpenBatch, marker: CheckedFrame) -> bool:
        # With hop, the pieces of a frame can open a window beyond a marker inside that frame.
        return marker.start < batch.window - SLACK


class Segments(Rule):
    """Flags end a batch, and so do ``max_gap`` and ``max_duration``."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._pause_flags = FlowFlag.SEG if settings.max_gap else NO_FLAGS

    def limits(self, batch: OpenBatch) -> Limits:
        max_gap, max_duration = self.settings.max_gap, self.settings.max_duration
        since = batch.window if max_gap or max_duration else BEGINNING_OF_TIME
        until = batch.window + max_duration * MS if max_duration else NEVER
        return Limits(since, until, self._most_bytes - batch.nbytes, _NO_LIMIT)

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        max_duration = self.settings.max_duration
        if max_duration and frame.end - batch.window > max_duration * MS + SLACK:
            return Closing(late_before=frame.position)
        return None


class Count(Rule):
    """A batch has so many items. Times only give the order, so frames may overlap."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.continuity = Continuity(-NEVER, self.longest_gap)
        self._size, self._splits = settings.batch_size, settings.splits

    def limits(self, batch: OpenBatch) -> Limits:
        has_deadline = self.settings.max_gap or self.settings.timeout
        since = batch.window if has_deadline else BEGINNING_OF_TIME
        items = self._size - batch.items - 1  # The last item closes it.
        return Limits(since, self._timeout(batch), self._most_bytes - batch.nbytes, items)

    def open_window(self, batch: OpenBatch, start: int) -> None:
        if not batch.has_new_frames:
            batch.window = start

    def fitting_part(self, batch: OpenBatch, frame: CheckedFrame) -> Pieces:
        return split_after(frame, self._size - batch.items) if self._splits else (frame, None)

    def is_complete(self, batch: OpenBatch) -> bool:
        return batch.items == self._size

    def is_remainder(self, batch: OpenBatch, closing: Closing) -> bool:
        return not self.is_complete(batch)

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        frames, first, stride = batch.frames, 0, self.settings.slide_stride
        if not (stride and closing.carries and self.is_complete(batch)):
            return OpenBatch()
        for payload, count in zip(*frames.groups(), strict=True):
            passed = min(count, stride // payload.layout.items)
            first, stride = first + passed, stride - passed * payload.layout.items
            if passed < count:
                break
        carried = frames.slice(first)
        if stride:  # It ends inside a frame.
            pieces = split_after(whole := frames[first], stride)
            carried = _after_rest(pieces, whole, frames.slice(first + 1))
        return OpenBatch.of(carried, 0, len(carried))

    def may_overlap(self, previous: Position, frame: CheckedFrame) -> bool:
        return True

    def _follows_a_pause(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        if batch.has_new_frames and frame.start >= self._timeout(batch):
            return True
        return frame.start - batch.frames.ends[-1] > self.longest_gap

    def _timeout(self, batch: OpenBatch) -> int:
        timeout = self.settings.timeout
        return batch.window + timeout * MS - SLACK if timeout else NEVER


def rule_for(settings: Settings) -> Rule:
    if settings.batch_size:
        return Count(settings)
    if settings.by_segment:
        return Segments(settings)
    return ClockWindows(settings) if settings.by_clock else StreamWindows(settings)


def _after_rest(pieces: Pieces, whole: CheckedFrame, frames: CheckedFrames) -> CheckedFrames:
    """Puts the rest of a split frame, if there is one, before other frames."""
    _, rest = pieces
    return CheckedFrames.of([filled(rest, whole)]) + frames if rest else frames


def _stamp_at(frame: CheckedFrame, time: int) -> int:
    """The Beam time of a moment in a frame, which is stamped at its start."""
    return frame.stamp + time - origin_of(frame).start
