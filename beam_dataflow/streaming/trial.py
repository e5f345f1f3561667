"""Runs the cutter over stored frames. Its decisions count only once they are kept."""

from collections.abc import Callable

import numpy as np

from beam_dataflow.cutting.cutter import Cutter, Decision, Held, Progress
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.streaming.pending import event_times
from beam_dataflow.times import NEVER


class Trial:
    """Call ``next_decision``, and then ``keep`` or stop.

    Args:
        frames: The ordered frames to cut first.
        more: Gives the next ordered frames, or none if there are no more.

    Attributes:
        progress, held: The cutter's, after the last decision that was kept.
    """

    def __init__(
        self,
        rule: Rule,
        progress: Progress,
        held: Held,
        frames: CheckedFrames,
        more: Callable[[], CheckedFrames],
    ) -> None:
        self.progress, self.held = progress, held
        self._settings, self._frames, self._more = rule.settings, frames, more
        self._cutter = Cutter(rule, progress, held)
        self._cutter.feed(frames)
        #: How many of the frames the decisions that were kept have taken.
        self._kept = 0
        #: For each frame, the earliest event time of it and all after it.
        self._earliest = np.empty(0, np.int64)

    @property
    def rest(self) -> CheckedFrames:
        return self._frames.slice(self._kept)

    def next_decision(self) -> Decision | None:
        """What the cutter decides next, if the frames at hand are all. None if that is nothing."""
        while not (decision := self._cutter.next_decision()) and (more := self._more()):
            self._frames += more
            self._cutter.feed(self._frames, self._cutter.taken)
        decision = decision or self._cutter.close()
        return (
            decision if decision.closer or decision.closed or decision.outcome.rejections else None
        )

    def final_at(self, decision: Decision) -> int:
        """The time that the watermark must pass before no frame can come before the closer."""
        if decision.closed and not decision.closer:
            return NEVER  # Any later frame may still join.
        if len(self._earliest) < len(self._frames):
            backwards = event_times(self._frames, self._settings)[::-1]
            self._earliest = np.minimum.accumulate(backwards)[::-1]
        return int(self._earliest[decision.closer_index if decision.closer else -1])

    def latest_stamp(self, decision: Decision) -> int:
        """The latest Beam timestamp of the frames that a decision with a closer depends on."""
        return max(self._frames.stamps[self._kept : decision.closer_index + 1])

    def keep(self) -> None:
        self._kept = self._cutter.taken
        self.progress, self.held = self._cutter.progress, self._cutter.held
