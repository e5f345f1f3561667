"""Windows on the clock, and which of them give a batch."""

from bisect import bisect_left

from beam_dataflow.cutting.frame_columns import MARKER_RANK, CheckedFrame, Position
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.rule import Closing, Limits, OpenBatch
from beam_dataflow.cutting.splitting import items_between, rest_from
from beam_dataflow.cutting.windows import StreamWindows
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK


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


class _EveryWindow(ClockWindows):
    """Goes from each window to the next that holds a frame."""

    def limits(self, batch: OpenBatch) -> Limits:
        # An earlier frame would lie in the window before too.
        return super().limits(batch)._replace(since=batch.window + self._length - self._hop)

    def gives(self, batch: OpenBatch) -> bool:
        return bool(batch.frames.payloads)

    def _window_from(self, time: int, start: int) -> int:
        return max(time, self.grid.first_window_of(start))


class SlidingWindows(_EveryWindow):
    """For ``hop``. From a first window to a last, every one that holds a frame gives a batch.

    A window is *anchored* if it has a frame in its first hop. Between two flags, the first window
    is the one that the first frame anchors. The last is the earliest anchored one that holds the
    last frame. So ``given`` is the last anchored window, and frames past its end are still owed.

    A live window leaves when its time is over, before anyone knows whether a marker comes next. It
    therefore also leaves if the marker has come already, so that arrival changes no batch.
    """

    def __init__(self, settings: Settings, is_live: bool) -> None:
        super().__init__(settings)
        self._is_live = is_live

    def limits(self, batch: OpenBatch) -> Limits:
        limits = super().limits(batch)
        return limits._replace(since=batch.window) if batch.given is None else limits

    def owes(self, batch: OpenBatch) -> bool:
        frames = batch.frames
        if batch.has_new_frames or batch.given is None or not frames.payloads:
            return batch.has_new_frames
        end = batch.given + self._length
        if not (self._splits or self._overhangs):
            return frames.starts[-1] >= end - SLACK
        last = frames.slice(bisect_left(frames.ends, end - 2 * SLACK))
        return any(rest_from(frame, end) for frame in last)

    def open_window(self, batch: OpenBatch, start: int) -> None:
        if not batch.frames.payloads:
            batch.window = self.window_of(start)
            if batch.given is not None:
                batch.window = min(batch.window, self._window_from(batch.given + self._hop, start))

    def closing_before(self, batch: OpenBatch, frame: CheckedFrame) -> Closing | None:
        if frame.rank >= MARKER_RANK and not self._is_live and not self.owes(batch):
            return None
        return super().closing_before(batch, frame)

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        following = super().next_batch(batch, closing)
        if not closing.flags and not self.may_be_last(batch):
            following.given = batch.given
        return following

    def may_be_last(self, batch: OpenBatch) -> bool:
        """Whether it is anchored."""
        end = batch.window + self._hop
        if self._overhangs:
            return bool(items_between(batch.frames, batch.window, end))
        return min(batch.frames.starts) < end - SLACK


class FilledWindows(_EveryWindow):
    """For ``fill_gaps``. An open batch without frames has the window that is next to fill."""

    def gives(self, batch: OpenBatch) -> bool:
        if batch.frames.payloads or not batch.before:
            return bool(batch.frames)
        return batch.window < batch.before.ends[-1] + (self.settings.fill_gaps or 0) * MS - SLACK

    def open_window(self, batch: OpenBatch, start: int) -> None:
        if not (batch.frames.payloads or (start >= self._edge(batch) and self.gives(batch))):
            batch.window = self.grid.first_window_of(start)

    def next_batch(self, batch: OpenBatch, closing: Closing) -> OpenBatch:
        following = super().next_batch(batch, closing)
        if following.before and not following.frames:
            since = max(batch.window + self._hop, following.before.ends[-1])
            following.window = self.grid.first_window_from(since)
        return following
