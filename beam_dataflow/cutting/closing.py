"""Batches that close by segment or by count, and the choice among all the ways to close one."""

from beam_dataflow.cutting.clock import ClockWindows, FilledWindows, SlidingWindows
from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, Position
from beam_dataflow.cutting.ordering import Continuity
from beam_dataflow.cutting.rule import NO_FLAGS, NO_LIMIT, Closing, Limits, OpenBatch, Rule
from beam_dataflow.cutting.splitting import Pieces, filled, split_after
from beam_dataflow.cutting.windows import StreamWindows
from beam_dataflow.frames import FlowFlag
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, NEVER, SLACK


class Segments(Rule):
    """Flags end a batch, and so do ``max_gap`` and ``max_duration``."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._pause_flags = FlowFlag.SEG if settings.max_gap else NO_FLAGS
        self._longest = (settings.max_duration or 0) * MS

    def limits(self, batch: OpenBatch) -> Limits:
        since = batch.window if self.settings.max_gap or self._longest else BEGINNING_OF_TIME
        until = batch.window + self._longest if self._longest else NEVER
        return Limits(since, until, self._closing_bytes - batch.nbytes, NO_LIMIT)

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if self._longest and frame.end - batch.window > self._longest + SLACK:
            return Closing(late_before=frame.position)
        return None


class Portions(Segments):
    """Gathers frames for a later step, which alone judges how their times fit together.

    A pause of ``max_gap`` or more ends a portion with SEG. A frame that is longer than a portion
    is one by itself.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.longest_gap -= 2 * SLACK
        self.continuity = Continuity(-NEVER, self.longest_gap)
        self._longest = settings.gathers * MS

    def limits(self, batch: OpenBatch) -> Limits:
        # Most portions are filled exactly, and their last frame then needs no look of its own.
        return super().limits(batch)._replace(until=batch.window + self._longest + SLACK)

    def may_overlap(self, previous: Position, frame: CheckedFrame) -> bool:
        return True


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
        return Limits(since, self._timeout(batch), self._closing_bytes - batch.nbytes, items)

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
        if stride and (rest := split_after(frames[first], stride)[1]):  # It ends inside a frame.
            carried = CheckedFrames.of([filled(rest, frames[first])]) + frames.slice(first + 1)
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


def rule_for(settings: Settings, is_live: bool = False) -> Rule:
    if settings.batch_size:
        return Count(settings)
    if settings.by_segment:
        return Portions(settings) if settings.gathers else Segments(settings)
    if settings.fill_gaps is not None:
        return FilledWindows(settings)
    if not settings.by_clock:
        return StreamWindows(settings)
    return SlidingWindows(settings, is_live) if settings.hop else ClockWindows(settings)
