"""Deals frames and blocks to the intervals in which they start. Times are microseconds."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.block_columns import columns_of, part_of
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.frame_columns import CheckedFrame
from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.cutting.splitting import filled, split_at
from beam_dataflow.cutting_parameters import SEGMENTS, STACK
from beam_dataflow.elements import stream_text, type_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.labels.intervals import Interval, Intervals, StreamIntervals
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.lateness import stamped_start
from beam_dataflow.times import LEAP, MS, NEVER, SLACK, is_int, to_micros

#: The name of Beam's counter.
OUTSIDE = "frames_outside_intervals"


class Selected(NamedTuple):
    key: Any
    value: Frame | FrameBlock
    #: How much later it starts than the frame or block that it came from.
    delay: int = 0
    #: Why it is set aside, under its own stream's key.
    error: InvalidFrameError | None = None
    #: If its last frame may be the interval's last: that frame's start, end and seq.
    last: tuple[int, ...] = ()


class Selector:
    def __init__(self, intervals: Intervals, batch_dim: int, max_overlap: int) -> None:
        self._intervals, self._splits = intervals, batch_dim != STACK
        self._overlap = max_overlap * MS
        self._checker = Checker(Settings(SEGMENTS, batch_dim, max_batch_bytes=NEVER), copies=False)
        self.counts = Counts()

    def mismatch(self, key: Any) -> str:
        """Says that a stream has no interval, if others have."""
        if self._intervals.of(key) or not self._intervals.some_keys:
            return ""
        return (
            f"{stream_text(key)} ({type_text(key)}) has no interval. The intervals have keys such "
            f"as {self._intervals.some_keys!r}."
        )

    def select(self, key: Any, value: Frame | FrameBlock, stamp: int) -> Iterator[Selected]:
        if timeline := self._intervals.of(key):
            if isinstance(value, FrameBlock):
                return self._of_block(key, value, timeline, stamp)
            return self._of_frame(key, value, timeline)
        if (types := self._intervals.key_types) and type_text(key) not in types:
            error = InvalidFrameError(f"{self.mismatch(key)} Convert the keys to one type.")
            return iter([Selected(key, value, error=error)])
        self.counts[OUTSIDE] += len(value) if isinstance(value, FrameBlock) else 1
        return iter(())

    def _of_frame(
        self, key: Any, frame: Frame, timeline: StreamIntervals, since: int | None = None
    ) -> Iterator[Selected]:
        checked, invalid = self._checker.check_frame(key, frame, 0, frame.meta)
        if invalid:
            yield Selected(key, frame, error=invalid[0][1])
            return
        for whole in checked:
            is_outside = True
            for interval in timeline.around(
                whole.start, whole.end if self._splits else whole.start
            ):
                if piece := _part_in(interval, whole):
                    is_outside = False
                    part = copy.copy(frame) if piece is whole else filled(piece, whole).to_frame()
                    reaches = self._reaches_the_end(interval, piece.start, whole.end)
                    delay = 0 if since is None else whole.start - since
                    if whole.end - whole.start <= LEAP:  # Or its start may be wrong.
                        delay += piece.start - whole.start
                    yield Selected(interval.key, part, delay, last=piece[:3] if reaches else ())
            self.counts[OUTSIDE] += is_outside

    def _of_block(
        self, key: Any, block: FrameBlock, timeline: StreamIntervals, stamp: int
    ) -> Iterator[Selected]:
        columns = columns_of(block) if len(block) and is_int(block.flags) else None
        if columns is None:
            frames = list(block)
            times = (to_micros(frame.start_time) for frame in frames)
            valid = [time for time in times if time is not None and abs(time) < NEVER]
            since = stamped_start(np.array(valid), stamp) if valid else None
            for frame in frames:
                yield from self._of_frame(key, frame, timeline, since)
            return
        starts, ends, _ = columns
        is_plain, earliest = (starts <= ends) & (ends < NEVER), int(starts.min())
        since = stamped_start(starts[starts < NEVER], stamp) if earliest < NEVER else NEVER
        intervals = timeline.around(earliest, int(ends.max(where=is_plain, initial=earliest)))
        if self._splits:
            is_plain &= ~_crosses_an_edge(intervals, starts, ends)
        if not is_plain.all():
            for frame in part_of(block, np.flatnonzero(~is_plain)):
                yield from self._of_frame(key, frame, timeline, since)
        order = np.flatnonzero(is_plain)[np.argsort(starts[is_plain], kind="stable")]
        ordered, is_outside = starts[order] + SLACK, is_plain
        for interval in intervals:
            first, stop = ordered.searchsorted(interval[:2]).tolist()
            is_outside[rows := np.sort(order[first:stop])] = False
            reaches = self._reaches_the_end(interval, starts[rows], ends[rows])
            # Only a block's last row has flags, so each row that may get one ends a block.
            stops = np.flatnonzero(reaches) + 1
            for number, own in enumerate(filter(len, np.split(rows, stops))):
                is_last = number < len(stops)
                last = tuple(int(each[own[-1]]) for each in columns) if is_last else ()
                delay = stamped_start(starts[own], stamp) - since
                yield Selected(interval.key, part_of(block, own), delay, last=last)
        self.counts[OUTSIDE] += int(is_outside.sum())

    def _reaches_the_end(self, interval: Interval, start: Any, end: Any) -> Any:
        """Takes the times of one frame, or of many."""
        return (start < end) & (end - self._overlap >= interval.end - SLACK)


def _crosses_an_edge(intervals: list[Interval], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    edges = np.sort([edge for interval in intervals for edge in interval[:2]]).astype(np.int64)
    return edges.searchsorted(starts, "right") < edges.searchsorted(ends)


def _part_in(interval: Interval, frame: CheckedFrame) -> CheckedFrame | None:
    """The items that start in the interval. A frame that is stacked is one item."""
    part: CheckedFrame | None = frame
    can_split = frame.has_data and frame.layout.axis != STACK
    if frame.start < interval.start - SLACK:
        part = split_at(frame, interval.start)[1] if can_split else None
    if part is None or part.start >= interval.end - SLACK:
        return None
    return split_at(part, interval.end)[0] if can_split else part
