"""Batches that close by time, at the end of a stream's own window. ``clock`` builds on them.

Where frames *overhang* (see ``Settings.overhangs``), the open batch has them whole, for as long as
they have items in its window or after it. Only its cut has just the window's items.
"""

from bisect import bisect_left

from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames
from beam_dataflow.cutting.past import still_needed
from beam_dataflow.cutting.rule import NO_LIMIT, Closing, Limits, OpenBatch, Rule
from beam_dataflow.cutting.splitting import (
    Pieces,
    items_between,
    items_from,
    rest_from,
    split_after,
    split_at,
)
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, NEVER, SLACK


class StreamWindows(Rule):
    """A window starts with its first frame."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._length = settings.time_window * MS
        self._hop = (settings.hop or settings.time_window) * MS
        self._splits, self._overhangs = settings.splits, settings.overhangs
        self._remembers = settings.remembers
        if not settings.by_clock:
            self._longest_open = settings.time_window + settings.idle_time

    def timeout_of(self, batch: OpenBatch) -> int:
        return self.timeout_deadline(batch.frames[0]) if batch.frames.payloads else NEVER

    def limits(self, batch: OpenBatch) -> Limits:
        # A frame in a window that was left out would bring that back.
        since, pad_to = max(batch.window, batch.skipped_until), self.settings.pad_to
        items = pad_to - batch.items if pad_to else NO_LIMIT
        return Limits(since, self._edge(batch), self._closing_bytes - batch.nbytes, items)

    def gives(self, batch: OpenBatch) -> bool:
        if batch.has_new_frames:
            return True
        return batch.given is not None and self._hangs_over(batch.frames, batch.given)

    def contents(self, batch: OpenBatch) -> CheckedFrames:
        if self._overhangs:
            return items_between(batch.with_data(), batch.window, batch.window + self._length)
        return batch.with_data()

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
        if not closing.flags:
            return False
        return batch.frames.ends[-1] < self._edge(batch) and batch.items != self.settings.pad_to

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        if closing.flags:
            return OpenBatch()
        frames, time = batch.frames, batch.window + self._hop
        carries = (self.settings.hop and closing.carries) or self._hangs_over(frames, batch.window)
        following = self._carried_from(frames, time) if carries else OpenBatch()
        if not self.gives(batch):
            following.given, following.skipped_until = batch.given, self._edge(batch)
        elif frames.payloads:
            following.given = batch.window
        if self._remembers:
            passed = self._items_before(batch, time if carries else NEVER)
            following.before = still_needed(batch.before, passed, self.settings)
        return following

    def _carried_from(self, frames: CheckedFrames, time: int) -> OpenBatch:
        if self._overhangs:
            return self._overhanging_from(frames, time)
        if self._splits:
            carried = items_from(frames, time)
        else:
            carried = frames.slice(bisect_left(frames.starts, time - SLACK))
        window = self._window_from(time, min(carried.starts)) if carried.payloads else 0
        return OpenBatch.of(carried, window, len(carried.payloads))

    def _overhanging_from(self, frames: CheckedFrames, time: int) -> OpenBatch:
        rests = [(frame, rest.start) for frame in frames if (rest := rest_from(frame, time))]
        if not rests:
            return OpenBatch()
        carried, starts = zip(*rests, strict=True)
        # With max_overlap, the next frame may start before the first of those items.
        start = min(*starts, max(time, frames.ends[-1] - self.overlap))
        return OpenBatch.of(CheckedFrames.of(carried), self._window_from(time, start), len(carried))

    def _window_from(self, time: int, start: int) -> int:
        """The window, from this time on, of a batch whose first carried item has this start."""
        return self.window_of(start)

    def _items_before(self, batch: OpenBatch, time: int) -> CheckedFrames:
        frames = batch.with_data()
        if self._splits or self._overhangs:
            return items_between(frames, batch.window, time)
        return frames.slice(0, bisect_left(frames.starts, time - SLACK))

    def _hangs_over(self, frames: CheckedFrames, window: int) -> bool:
        return self._overhangs and any(rest_from(frame, window + self._length) for frame in frames)

    def _closing_by_time(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if frame.start < max(batch.frames.starts[-1], batch.window) - SLACK:
            # The items of the frame before it have taken the batch past this one.
            return Closing(carries=False, late_before=frame.position)
        if frame.start >= self._edge(batch):
            return Closing(late_before=(self._edge(batch),), deadline=self.timeout_of(batch))
        return None

    def _edge(self, batch: OpenBatch) -> int:
        """The earliest time that counts as being on or past the window's end."""
        return batch.window + self._length - SLACK
