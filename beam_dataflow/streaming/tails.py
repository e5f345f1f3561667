"""The fast path of a shard: frames that plainly continue their stream are only collected."""

import dataclasses

from beam_dataflow.cutting.checked import CheckedFrame, CheckedFrames, Position, just_after
from beam_dataflow.cutting.collecting import Collector, pack_numbers
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.ordering import Continuity
from beam_dataflow.cutting.rule import Limits, OpenBatch, Rule
from beam_dataflow.streaming.stored import Header
from beam_dataflow.streaming.timers import timer_after, watermark_times
from beam_dataflow.times import MS, NEVER

_MOST_FRAMES = 1024


@dataclasses.dataclass(slots=True)
class Tail:
    """Frames that a stream has not been given yet, since they release nothing."""

    layout: Layout
    last: Position
    continuity: Continuity
    #: A frame must be stamped from the first time up to the second, and end before the third.
    stamped_since: int
    stamped_until: int = NEVER
    until: int = NEVER
    most_frames: int = _MOST_FRAMES
    #: The stream's timer from its first frame on, if that opens a batch.
    timer: int | None = None
    #: The memory that its frames take, as the shard counts it.
    size: int = 0
    collector: Collector = dataclasses.field(default_factory=Collector)

    def within(self, limits: Limits) -> "Tail":
        """Confines it to what may join an open batch."""
        most = limits.nbytes // self.layout.nbytes, limits.items // self.layout.items
        self.until, self.most_frames = limits.until, min(_MOST_FRAMES, *most)
        return self

    def add(self, frames: CheckedFrames, at: int) -> bool:
        """Takes one of these frames, if it fits."""
        start, end, seq = frames.starts[at], frames.ends[at], frames.seqs[at]
        rank, stamp, payload = frames.ranks[at], frames.stamps[at], frames.payloads[at]
        layout, (last_start, last_end, last_seq, _) = self.layout, self.last
        if not (
            payload.layout is layout
            and payload.origin is None
            and payload.mask is None
            and self.most_frames > 0
            and self.stamped_since <= stamp < self.stamped_until
            and end < self.until
            and self.continuity.holds(last_start, last_end, last_seq, 0, start, end, seq, rank)
        ):
            return False
        self.last = start, end, seq, rank
        self.most_frames -= 1
        offset = frames.numbers[at] * layout.nbytes
        # A view would keep the whole parcel in memory.
        data = bytes(payload.data[offset : offset + layout.nbytes])
        self.collector.add(pack_numbers(start, end, seq, rank, stamp), data, layout, payload.meta)
        return True


def tail_after(frame: CheckedFrame, header: Header, rule: Rule) -> Tail | None:
    """An empty tail for what may follow a frame that a stream has just received."""
    batch, furthest, settings = header.next_batch, header.furthest, rule.settings
    is_newest = frame.position == furthest.position and not furthest.is_ahead
    if not frame.has_data or not is_newest:
        return None
    # No overlap and no earlier stamp, since either could bring the end of max_gap forward.
    continuity = Continuity(0, settings.max_gap * MS if settings.max_gap else NEVER)
    tail = Tail(frame.layout, frame.position, continuity, frame.stamp)
    if header.is_idle:
        # After the frame that ended a batch, frames may open the next, unless that is soon due.
        has_ended = header.progress.previous == frame.position and not header.progress.carried
        if not has_ended or just_after(frame.position) < header.late_before:
            return None
        if settings.max_gap or settings.timeout:
            return None
        rule.open_window(opened := OpenBatch(given=header.progress.given), frame.end)
        # The frame that opens it has no earlier stamp than this one, and an early timer is safe.
        due = min(rule.closing_at_end(opened).deadline, rule.timeout_deadline(frame))
        tail.timer = timer_after(due, settings.max_delay)
        return tail.within(rule.limits(opened))
    if frame.position < header.late_before:
        return None
    if batch.bound is None:
        return tail.within(batch.limits) if frame.start >= batch.limits.since else None
    if frame.position < batch.bound:
        return None
    # They queue up behind that batch, for as long as they share this frame's watermark timer.
    if settings.by_clock:
        tail.until = watermark_times([frame.start], settings)[0] + MS
    else:
        tail.stamped_until = watermark_times([frame.stamp], settings)[0] + MS
    return tail
