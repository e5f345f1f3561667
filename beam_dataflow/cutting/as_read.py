"""Cuts a stream while it is read, when its frames come in order, or nearly so."""

from collections.abc import Iterator

from beam_dataflow.cutting.ahead import Ahead
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrames, Position
from beam_dataflow.cutting.ordering import in_order
from beam_dataflow.cutting.outcomes import COPIES, Counts, Outcome, Rejection
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.errors import LateFrameError
from beam_dataflow.times import NEVER

_LATE = (
    "is behind a batch that has left. Sort the rows by time, or do without batched, or without "
    "--in-order."
)


class InOrder:
    """For frames that are certain to come in order. It holds only the open batch."""

    def __init__(self, rule: Rule) -> None:
        self._cutter = Cutter(rule)

    def add(self, frames: CheckedFrames, resumes: int = NEVER) -> Iterator[Outcome]:
        return self._cutter.cut(frames, is_all=False)

    def end(self) -> Iterator[Outcome]:
        return self._cutter.cut(NO_FRAMES)


class NearlyInOrder:
    """A frame that is behind others waits until a batch closes, and that batch is cut again.

    So a frame is late only if frames before it, which were not ``Ahead``, have closed its batch.
    """

    def __init__(self, rule: Rule) -> None:
        self._rule, self._cutter = rule, Cutter(rule)
        self._ahead = Ahead()
        self._late_before: Position = ()
        #: The cutter as the last batch left it, and the frames that it has taken since.
        self._saved = self._cutter.progress, self._cutter.held
        self._taken = CheckedFrames()
        self._stragglers = CheckedFrames()

    def add(self, frames: CheckedFrames, resumes: int = NEVER) -> Iterator[Outcome]:
        """Takes frames that came in the order of their starts. See ``Ahead.add``."""
        for run in self._ahead.add(frames, resumes):
            yield from self._cut(run)

    def end(self) -> Iterator[Outcome]:
        for run in self._ahead.end():
            yield from self._cut(run)
        outcome = Outcome()
        frames = self._go_back(NO_FRAMES, outcome) if self._stragglers else NO_FRAMES
        yield outcome
        yield from self._cutter.cut(frames)

    def _cut(self, frames: CheckedFrames) -> Iterator[Outcome]:
        frames, copies = in_order(frames)
        late = frames.count_before(self._late_before)
        rejections = [Rejection(frame, LateFrameError, _LATE) for frame in frames.slice(0, late)]
        outcome = Outcome(rejections=rejections, counts=Counts({COPIES: copies}))
        first = max(late, frames.count_before((*self._taken.position(-1), 0)) if self._taken else 0)
        self._stragglers.extend(frames, late, first)
        self._cutter.feed(frames, first)
        while decision := self._cutter.next_decision():
            if self._stragglers:
                frames, first = self._go_back(frames.slice(first), outcome), 0
                self._cutter.feed(frames)
                continue
            outcome.add(decision.outcome)
            yield outcome
            outcome, first, self._taken = Outcome(), self._cutter.taken, CheckedFrames()
            self._late_before = max(self._late_before, decision.late_before)
            self._saved = self._cutter.progress, self._cutter.held
        self._taken.extend(frames, first)
        self._cutter.feed(NO_FRAMES)  # It would keep all these frames alive.
        yield outcome

    def _go_back(self, rest: CheckedFrames, outcome: Outcome) -> CheckedFrames:
        """Puts the cutter back to the last cut. Returns all frames since, in order."""
        frames, copies = in_order(self._taken + self._stragglers + rest)
        outcome.counts[COPIES] += copies
        self._cutter = Cutter(self._rule, *self._saved)
        self._taken, self._stragglers = CheckedFrames(), CheckedFrames()
        return frames
