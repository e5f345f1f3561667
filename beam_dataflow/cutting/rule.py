"""What the cutter asks a way to close batches, and the answers that all ways share."""

import abc
import dataclasses
from typing import NamedTuple

from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrame, CheckedFrames, Position
from beam_dataflow.cutting.ordering import Continuity
from beam_dataflow.cutting.splitting import Pieces, origin_of
from beam_dataflow.frames import FlowFlag
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, LEAP, MS, NEVER, SLACK

NO_FLAGS = FlowFlag(0)
#: More bytes or items than any batch has. It still fits in 64 bits.
NO_LIMIT = 2**63 - 1


@dataclasses.dataclass(slots=True)
class OpenBatch:
    frames: CheckedFrames = dataclasses.field(default_factory=CheckedFrames)
    #: The start of its window. Segments and counts have that of their first new frame.
    window: int = 0
    #: How many of the frames were carried over from the batch before.
    carried: int = 0
    nbytes: int = 0
    items: int = 0
    #: Whether some frames are *hollow*: too much for ``max_batch_bytes``, they were rejected. They
    #: keep their places without their data, so that every batch closes where it would have.
    has_hollow_frames: bool = False
    #: The end of a window just before it that was left out, since it had only carried frames.
    skipped_until: int = BEGINNING_OF_TIME
    #: The latest end of the frames that were rejected for lying inside one of its own.
    rejected_until: int = BEGINNING_OF_TIME
    #: The start of the last window that was given since a flag.
    given: int | None = None
    #: The frames since a flag that came before its own, as far as it needs them: see ``past``.
    before: CheckedFrames = NO_FRAMES

    @staticmethod
    def of(frames: CheckedFrames, window: int, carried: int) -> "OpenBatch":
        batch = OpenBatch(frames, window, carried)
        for payload, count in zip(*frames.groups(), strict=True):
            batch.nbytes += count * payload.layout.nbytes
            batch.items += count * payload.layout.items
            batch.has_hollow_frames |= not payload.layout.nbytes
        return batch

    def with_data(self, first: int = 0) -> CheckedFrames:
        """Its frames from this one on, less those that are hollow."""
        frames = self.frames.slice(first) if first else self.frames
        if self.has_hollow_frames:
            return CheckedFrames.of([frame for frame in frames if frame.layout.nbytes])
        return frames

    @property
    def has_new_frames(self) -> bool:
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
        #: A batch closes before it would grow larger. One that has a fixed size does not.
        self._closing_bytes = min(settings.max_batch_bytes, NO_LIMIT)
        if settings.counts_items:
            self._closing_bytes = NO_LIMIT
        #: Whether a frame that comes before a batch's first simply takes its place. It may instead
        #: belong in another window, or bring back frames that were carried over.
        self.starts_with_any_frame = not (
            settings.by_clock or settings.hop or settings.slide_stride
        )
        #: How many milliseconds a live batch may stay open. 0 is for ever.
        self._longest_open = settings.timeout

    @abc.abstractmethod
    def limits(self, batch: OpenBatch) -> Limits: ...

    def gives(self, batch: OpenBatch) -> bool:
        """Whether the batch is cut when it closes, and not left out."""
        return batch.has_new_frames

    def owes(self, batch: OpenBatch) -> bool:
        """Whether it gives a batch with frames, even if a flag or the end of the input is next."""
        return bool(batch.frames.payloads) and self.gives(batch)

    def may_be_last(self, batch: OpenBatch) -> bool:
        """Whether it may take the flags of a later batch that is dropped."""
        return True

    def contents(self, batch: OpenBatch) -> CheckedFrames:
        """The frames of its cut."""
        return batch.with_data()

    def window_of(self, start: int) -> int:
        """The last window that has begun at this time."""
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
        deadline = self.gap_deadline(batch.frames[-1]) if batch.frames else NEVER
        deadline = min(deadline, self.timeout_of(batch))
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
        return self._deadline(last, last.end, self.settings.max_gap)

    def timeout_deadline(self, first: CheckedFrame) -> int:
        """The Beam time at which a batch that this frame opens has been open for too long."""
        return self._deadline(first, first.start, self._longest_open)

    def open_until(self, stamp: int) -> int:
        """The same for a whole frame with this Beam timestamp."""
        if not self._longest_open or self.settings.lag is None:
            return NEVER
        return min(stamp + (self._longest_open + self.settings.lag) * MS, NEVER)

    def timeout_of(self, batch: OpenBatch) -> int:
        return self.timeout_deadline(batch.frames[batch.carried]) if batch.has_new_frames else NEVER

    def _deadline(self, frame: CheckedFrame, time: int, wait: int | None) -> int:
        """So many milliseconds after a moment in a frame, which is stamped at its start."""
        if not wait or self.settings.lag is None:
            return NEVER
        elapsed = time - origin_of(frame).start
        stamp = frame.stamp + (elapsed if elapsed <= LEAP else 0)
        return min(stamp + (wait + self.settings.lag) * MS, NEVER)

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        return None

    def _follows_a_pause(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        if self.longest_gap == NEVER:
            return False
        since = batch.frames.ends[-1]
        if frame.has_data and frame.end < since - SLACK:
            # It lies inside the last frame, whose end may be wrong and would hide every pause.
            since = max(batch.frames.starts[-1], batch.rejected_until)
        return frame.start - since > self.longest_gap

    def _is_full(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        if self.settings.pad_to:  # The check has made sure that so many items fit.
            return batch.items == self.settings.pad_to
        free = self._closing_bytes - batch.nbytes
        if frame.layout.nbytes <= free:
            return False
        return self.fitting_part(batch, frame)[0].layout.nbytes > free
