"""A small summary of the batch that is to leave next.

Reading a stream's stored frames for each new one would be quadratic. The summary tells, from the
new frames alone, that nothing can leave yet. It decides nothing else: where it is unsure, the
cutter runs, so a mistake here could delay a batch but never change one.
"""

import dataclasses
from bisect import bisect_left
from itertools import pairwise

from beam_dataflow.cutting.cutter import Decision
from beam_dataflow.cutting.frame_columns import (
    NO_FRAMES,
    CheckedFrame,
    CheckedFrames,
    Position,
    just_after,
)
from beam_dataflow.cutting.rule import Limits, Rule
from beam_dataflow.streaming.pending import event_times
from beam_dataflow.times import BEGINNING_OF_TIME, NEVER, SLACK

#: No frame fits these limits, so the cutter must look at any that belongs in the batch.
UNKNOWN = Limits(NEVER, NEVER, 0, 0)


@dataclasses.dataclass(slots=True)
class NextBatch:
    #: Frames from this position on come after the batch. None while it is open.
    bound: Position | None = None
    #: It cannot leave before the watermark has passed this time, unless it becomes gapless.
    due: int = NEVER
    limits: Limits = UNKNOWN
    #: At least this much time must be filled in before the closed batch is gapless.
    missing: int = NEVER
    #: The start of its first frame, and the end and start of its last.
    start: int = NEVER
    end: int = NEVER
    last_start: int = BEGINNING_OF_TIME
    #: The Beam time at which it has been open for too long.
    timeout: int = NEVER

    @staticmethod
    def of(decision: Decision, due: int, gapless_from: int | None, rule: Rule) -> "NextBatch":
        """Summarises a decision that cannot be kept yet."""
        batch, frames, closer = NextBatch(due=due), decision.new_frames(), decision.closer
        if cuts := decision.outcome.cuts:
            batch.start = cuts[0].frames.starts[0] if cuts[0].frames else cuts[0].window
        if frames:
            batch.limits = rule.limits(decision.closed[0])
            batch.timeout = rule.timeout_of(decision.closed[0])
            batch.last_start, batch.end = frames.starts[-1], frames.ends[-1]
        if closer and batch._is_pause(closer.start, rule):
            batch.bound = closer.position
        elif closer:
            batch.bound = just_after(closer.position)
            if gapless_from is not None:
                before = frames.slice(0, frames.count_before(closer.position))
                batch.missing = closer.start - gapless_from - SLACK - _coverage(before, rule)
        return batch

    def part(self, frames: CheckedFrames) -> tuple[CheckedFrames, CheckedFrames]:
        """Parts ordered frames into those up to the batch's end, and those after it."""
        if self.bound is None:
            return frames, NO_FRAMES
        count = frames.count_before(self.bound)
        return frames.slice(0, count), frames.slice(count)

    def has_its_pause_narrowed(self, frames: CheckedFrames, rule: Rule) -> bool:
        """Whether ``max_gap`` has closed it, and new frames reach into that pause."""
        if self.limits == UNKNOWN or self.bound is None or not self._is_pause(self.bound[0], rule):
            return False
        return any(end > self.end for end in self.part(frames)[0].ends)

    def absorb(self, frames: CheckedFrames, rule: Rule) -> bool:
        """Takes account of new, ordered frames. False means that only the cutter can tell."""
        joining, later = self.part(frames)
        self._wait_for(later, rule)
        if not joining:
            return True
        if joining.ends[-1] >= self.limits.until and rule.longest_gap == NEVER:
            return False
        if joining.starts[0] < self.limits.since and not self._start_earlier(joining, rule):
            return False
        for first, stop in pairwise(rule.continuity.breaks(joining)):
            if self.bound is None and self._is_pause(joining.starts[first], rule):
                self.bound = joining.position(first)
                self._wait_for(joining.slice(first), rule)
                break
            if not self._add(joining[first], joining[stop - 1], stop - first, rule):
                return False
        if self.missing != NEVER:
            self.missing -= _coverage(joining, rule)
        return self.missing > 0

    def _wait_for(self, later: CheckedFrames, rule: Rule) -> None:
        """The batch is final once the watermark has passed any frame that comes after it."""
        self.due = min(self.due, min(event_times(later, rule.settings), default=NEVER))

    def _is_pause(self, next_start: int, rule: Rule) -> bool:
        return rule.longest_gap != NEVER and next_start - self.end > rule.longest_gap

    def _start_earlier(self, frames: CheckedFrames, rule: Rule) -> bool:
        """Moves its start to that of new frames, if they simply become its first."""
        if not rule.starts_with_any_frame or self.limits == UNKNOWN:
            return False
        since, until, nbytes, items = self.limits
        earlier = frames.slice(0, bisect_left(frames.starts, since))
        gaps = [*earlier.gaps(), since - earlier.ends[-1]]
        if min(gaps) < -SLACK - rule.overlap or max(gaps) > rule.longest_gap:
            return False
        if until != NEVER:  # Its limit in time counts from its first frame.
            until -= since - frames.starts[0]
        self.limits = Limits(frames.starts[0], until, nbytes, items)
        self.timeout = rule.timeout_deadline(frames[0])
        self.due = min(self.due, self.timeout)
        return self.end < until

    def _add(self, first: CheckedFrame, last: CheckedFrame, count: int, rule: Rule) -> bool:
        """Takes ``count`` frames, which plainly continue the first. Returns whether they fit."""
        since, until, nbytes, items = self.limits
        nbytes, items = nbytes - count * first.layout.nbytes, items - count * first.layout.items
        if first.rank or last.end >= until or nbytes < 0 or items < 0:
            return False
        self.start, self.limits = min(self.start, first.start), Limits(since, until, nbytes, items)
        deadline, max_gap = min(rule.gap_deadline(last), self.timeout), rule.settings.max_gap
        if first.end > self.end and first.start >= self.last_start:
            # They come last. While the batch is open, that puts off the end of max_gap.
            self.due = deadline if max_gap and self.bound is None else min(self.due, deadline)
            fits = first.start - self.end >= rule.continuity.least_gap
        else:
            if last.end == self.end:  # Of two that end together, either may turn out the last.
                self.due = min(self.due, deadline)
            # Unless they lie before its last frame, it is unclear where a pause would begin.
            fits = not max_gap or (last.start <= self.last_start and last.end <= self.end)
        self.last_start, self.end = max(self.last_start, last.start), max(self.end, last.end)
        return fits


def _coverage(frames: CheckedFrames, rule: Rule) -> int:
    """The most time that these frames can bridge without a gap."""
    lengths = sum(frames.ends) - sum(frames.starts)
    if overlap := rule.overlap:
        spans = zip(frames.starts, frames.ends, strict=True)
        lengths = sum([max(end - start - overlap, 0) for start, end in spans])
    return lengths + SLACK * len(frames)
