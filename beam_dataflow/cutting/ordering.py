"""A stream's order: sorting frames, removing copies, and finding where nothing happens."""

import operator
from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, failing_neighbours
from beam_dataflow.values import fingerprint, same_value


class Continuity(NamedTuple):
    """When a frame *plainly continues* the one before it, so that no rule needs to look at it.

    It has the same layout and no flag, comes later, and follows after a gap within these limits.
    """

    least_gap: int
    most_gap: int

    def holds(
        self,
        last_start: Any,
        last_end: Any,
        last_seq: Any,
        _: Any,
        start: Any,
        end: Any,
        seq: Any,
        rank: Any,
    ) -> Any:
        """Takes the positions of the two frames, as ints or as arrays. Layouts are left out.

        The frames must be in order, unless ``least_gap`` rules out an overlap.
        """
        is_later = (start > last_start) | (seq > last_seq)
        gap = start - last_end
        gap_fits = (self.least_gap <= gap) & (gap <= self.most_gap)
        return is_later & gap_fits & (end >= last_end) & (rank == 0)

    def breaks(self, frames: CheckedFrames) -> list[int]:
        """The index of each frame that does not continue, the first too, and then their count."""
        odd = failing_neighbours(self.holds, frames.starts, frames.ends, frames.seqs, frames.ranks)
        return sorted({0, *odd, *frames.layout_changes(), len(frames)})


def in_order(frames: CheckedFrames) -> tuple[CheckedFrames, int]:
    """Sorts frames and removes exact copies. Returns them, and how many frames were copies."""
    if not failing_neighbours(operator.lt, frames.starts):
        return frames, 0
    frames = frames.take(np.lexsort((frames.ranks, frames.seqs, frames.ends, frames.starts)))
    ties = failing_neighbours(_differ, frames.starts, frames.ends, frames.seqs, frames.ranks)
    if not ties:
        return frames, 0
    result, done, copies = CheckedFrames(), 0, 0
    for _, later in groupby(ties, frames.position):
        indices = list(later)
        first, stop = indices[0] - 1, indices[-1] + 1
        kept, dropped = _without_copies([frames[index] for index in range(first, stop)])
        result.extend(frames, done, first)
        result.extend(CheckedFrames.of(kept))
        done, copies = stop, copies + dropped
    result.extend(frames, done)
    return result, copies


def fingerprint_of(frame: CheckedFrame) -> str:
    """A text that is equal for copies, and seldom for other frames of one position."""
    layout, payload = frame.layout, frame.payload
    return fingerprint([str(layout), layout.arrays(frame.data), payload.mask, payload.meta])


def _differ(*positions: Any) -> Any:
    start, end, seq, rank = map(operator.ne, positions[:4], positions[4:])
    return start | end | seq | rank


def _without_copies(frames: list[CheckedFrame]) -> tuple[list[CheckedFrame], int]:
    """Takes the frames of one position."""
    # Sorting by contents makes the result independent of the order of arrival.
    frames.sort(key=lambda frame: (_contents(frame), repr(frame.payload.meta), frame.stamp))
    kept, copies = [], 0
    # Only frames of one fingerprint are compared, or many in one position would cost their square.
    alike: dict[str, list[CheckedFrame]] = defaultdict(list)
    for frame in frames:
        others = alike[fingerprint_of(frame) if len(frames) > 2 else ""]
        if not any(_is_copy(frame, other) for other in others):
            others.append(frame)
            kept.append(frame)
        elif not frame.payload.rejected:  # That has been counted as rejected.
            copies += 1
    return kept, copies


def _contents(frame: CheckedFrame) -> tuple[Any, ...]:
    mask = b"" if frame.payload.mask is None else frame.payload.mask.tobytes()
    return frame.payload.rejected, str(frame.layout), bytes(frame.data), mask


def _is_copy(frame: CheckedFrame, other: CheckedFrame) -> bool:
    mine, theirs = frame.payload, other.payload
    if not same_value(mine.meta, theirs.meta) or not same_value(mine.mask, theirs.mask):
        return False
    if _contents(frame) == _contents(other):
        return True
    # Equal values may differ in their bytes, as NaNs do.
    return frame.has_data and frame.to_frame() == other.to_frame()
