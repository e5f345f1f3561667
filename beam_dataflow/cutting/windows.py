"""Batches that close by time: at the end of a stream's own window, or of one on the clock.

Where frames *overhang* (see ``Settings.overhangs``), the open batch has them whole, for as long as
they have items in its window or after it. Only its cut has just the window's items.
"""

from bisect import bisect_left

from beam_dataflow.cutting.checked import CheckedFrame, CheckedFrames, Position
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.past import still_needed
from beam_dataflow.cutting.rule import NO_LIMIT, Closing, Limits, OpenBatch, Rule
from beam_dataflow.cutting.splitting import (
    Pieces,
    after_rest,
    items_between,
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
        return Limits(since, self._edge(batch), self._most_bytes - batch.nbytes, items)

    def gives(self, batch: OpenBatch) -> bool:
        if batch.has_new_frames:
            return True
        return batch.given is not None and self._hangs_over(batch.frames, batch.given[0])

    def contents(self, batch: OpenBatch) -> CheckedFrames:
        if self._overhangs:
            return items_between(batch.frames, batch.window, batch.window + self._length)
        return batch.frames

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
            following.given = batch.window, frames.starts[-1]
        if self._remembers:
            passed = self._items_before(batch, time if carries else NEVER)
            following.before = still_needed(batch.before, passed, self.settings)
        return following

    def _carried_from(self, frames: CheckedFrames, time: int) -> OpenBatch:
        if self._overhangs:
            return self._overhanging_from(frames, time)
        first = bisect_left(frames.starts, time - SLACK)
        carried = frames.slice(first)
        if self._splits and first:
            carried = after_rest(split_at(whole := frames[first - 1], time), whole, carried)
        window = self._window_from(time, carried.starts[0]) if carried.payloads else 0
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
        if self._splits or self._overhangs:
            return items_between(batch.frames, batch.window, time)
        return batch.frames.slice(0, bisect_left(batch.frames.starts, time - SLACK))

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


class ClockWindows(StreamWindows):
    """Windows lie on the grid, and close when their time is over, whatever comes then."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.grid = Grid(settings)

    def window_of(self, start: int) -> int:
        return self.grid.window_of(start)

    def left_out_before(self, batch: OpenBatch) -> int:
        if not batch.given or batch.window <= batch.given[0] + self._hop:
            return 0
        (window, last), grid = batch.given, self.grid
        # Those after the last that holds the one frame, and before the first that holds the other.
        without_frames = grid.count_between(
            max(window, grid.window_of(last)),
            min(batch.window, grid.first_window_of(batch.frames.starts[0])),
        )
        return grid.count_between(window, batch.window) - without_frames

    def closing_before(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if frame.start >= self._edge(batch):
            return self.closing_at_end(batch)
        return super().closing_before(batch, frame) if batch.frames.payloads else None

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
        # The items of a frame can open a window beyond a marker inside that frame.
        return bool(batch.frames) and marker.start < batch.window - SLACK


class FilledWindows(ClockWindows):
    """For ``fill_gaps``. An open batch without frames has the window that is next to fill."""

    def limits(self, batch: OpenBatch) -> Limits:
        # An earlier frame would lie in the window before too.
        return super().limits(batch)._replace(since=batch.window + self._length - self._hop)

    def gives(self, batch: OpenBatch) -> bool:
        if batch.frames.payloads or not batch.before:
            return bool(batch.frames)
        return batch.window < batch.before.ends[-1] + (self.settings.fill_gaps or 0) * MS - SLACK

    def left_out_before(self, batch: OpenBatch) -> int:
        return 0

    def open_window(self, batch: OpenBatch, start: int) -> None:
        if not (batch.frames.payloads or (start >= self._edge(batch) and self.gives(batch))):
            batch.window = self.grid.first_window_of(start)

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        following = super().next_batch(batch, closing)
        if following.before and not following.frames:
            since = max(batch.window + self._hop, following.before.ends[-1])
            following.window = self.grid.first_window_from(since)
        return following

    def _window_from(self, time: int, start: int) -> int:
        return max(time, self.grid.first_window_of(start))
