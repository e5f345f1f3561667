"""Keeps back the frames that come too early, until their stream has caught up with them.

One row with a time in the far future would close its stream's batch before the batch's other rows
had come, and no later row could close another. So would the rows of a file that the next file
overlaps.
"""

import dataclasses
import heapq
import itertools
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, Position, just_after
from beam_dataflow.times import NEVER

#: A frame is ahead if it starts after the one that comes so many places behind it.
LOOKAHEAD = 64


class Ahead:
    """Takes a stream's frames as they come, and gives runs that may each be sorted and cut.

    A frame that was ahead leaves with the first frame that is not, and that is at least as late.
    """

    def __init__(self) -> None:
        #: The last frames, which cannot be judged yet.
        self._last = CheckedFrames()
        #: A heap of the ordered runs that are ahead, by their first positions.
        self._waiting: list[tuple[Position, int, CheckedFrames]] = []
        self._tickets = itertools.count()

    def add(self, frames: CheckedFrames, resumes: int = NEVER) -> Iterator[CheckedFrames]:
        """Takes frames in the order of their starts. Others will come from ``resumes`` on."""
        if (count := bisect_left(frames.starts, resumes)) < len(frames):
            self._keep(frames.slice(count))
            frames = frames.slice(0, count)
        frames = self._last + frames
        self._last = frames.slice(-LOOKAHEAD)
        yield from self._judge(frames, np.array(frames.starts)[LOOKAHEAD:])

    def end(self) -> Iterator[CheckedFrames]:
        if frames := self._last:
            yield from self._judge(frames, np.full(len(frames), frames.starts[-1]))
        yield self._due((NEVER,))

    def _judge(self, frames: CheckedFrames, later: np.ndarray) -> Iterator[CheckedFrames]:
        """Judges as many frames as ``later`` has starts to compare them with."""
        starts = np.asarray(frames.starts)[: len(later)]
        is_ahead, steps = starts > later, np.flatnonzero(starts[1:] < starts[:-1]) + 1
        for first, stop in itertools.pairwise([0, *steps.tolist(), len(starts)]):
            run, own = frames.slice(first, stop), is_ahead[first:stop]
            if own.any():
                self._keep(CheckedFrames.of(list(map(_alone, run.take(np.flatnonzero(own))))))
                run = run.take(np.flatnonzero(~own))
            if run:
                yield run + self._due(just_after(run.position(-1)))

    def _keep(self, frames: CheckedFrames) -> None:
        frames = frames.take(np.lexsort((frames.seqs, frames.ends, frames.starts)))
        heapq.heappush(self._waiting, (frames.position(0), next(self._tickets), frames))

    def _due(self, position: Position) -> CheckedFrames:
        due = CheckedFrames()
        while self._waiting and self._waiting[0][0] < position:
            _, ticket, frames = heapq.heappop(self._waiting)
            due.extend(frames, 0, count := frames.count_before(position))
            if rest := frames.slice(count):
                heapq.heappush(self._waiting, (rest.position(0), ticket, rest))
        return due


def _alone(frame: CheckedFrame) -> CheckedFrame:
    """A copy that does not keep alive the bytes of the frames that it came with."""
    payload = dataclasses.replace(frame.payload, data=bytes(frame.data))
    return frame._replace(number=0, payload=payload)
