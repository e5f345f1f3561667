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
        batch.start = start_of_cuts(decision)
        if frames:
            # A remainder that would be dropped has no cut, and may yet become a batch.
            batch.start = min(batch.start, frames.starts[0])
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
        """Takes account of new, ordered frames. Returns whether the cutter can be spared.

        The invariant: while this returns True, the cutter would release nothing before ``due``. So
        it returns False for any frame that may close the batch, move its window or fill its last
        gap. The summary is then half updated, and the caller must replace it or its ``limits``.
        """
        joining, later = self.part(frames)
        self._wait_for(later, rule)
        if not joining:
            return True

        # Without max_gap, no pause can leave a frame that reaches the limit to a later batch.
        if joining.ends[-1] >= self.limits.until and rule.longest_gap == NEVER:
            return False
        comes_first = joining.starts[0] < self.limits.since
        if comes_first and not self._start_earlier(joining, rule):
            return False

        # Between two breaks, frames are alike and follow on from each other.
        for first, stop in pairwise(rule.continuity.breaks(joining)):
            if self.bound is None and self._is_pause(joining.starts[first], rule):
                self.bound = joining.position(first)  # The pause closes the batch.
                self._wait_for(joining.slice(first), rule)
                break
            if not self._add(joining[first], joining[stop - 1], stop - first, rule):
                return False

        if self.missing != NEVER:
            self.missing -= _coverage(joining, rule)
        still_has_a_gap = self.missing > 0
        return still_has_a_gap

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
        """As ``absorb``, for a run of ``count`` frames that lies between two breaks.

        ``due`` may always be too early. It moves later in one case only, in which it is exact.
        """
        since, until, nbytes, items = self.limits
        nbytes -= count * first.layout.nbytes
        items -= count * first.layout.items
        has_flags = bool(first.rank)
        if has_flags or last.end >= until or nbytes < 0 or items < 0:
            return False  # The run may close the batch.
        self.start = min(self.start, first.start)
        self.limits = Limits(since, until, nbytes, items)

        has_max_gap = bool(rule.settings.max_gap)
        comes_last = first.end > self.end and first.start >= self.last_start
        deadline = min(rule.gap_deadline(last), self.timeout)
        if comes_last and has_max_gap and self.bound is None:
            self.due = deadline  # The batch is open, and its pause now counts from this run.
        elif comes_last or last.end == self.end:  # Of two that end together, either may be last.
            self.due = min(self.due, deadline)

        if comes_last:
            is_plain = first.start - self.end >= rule.continuity.least_gap  # It does not overlap.
        else:
            # Unless the run lies before the last frame, it is unclear where a pause would begin.
            lies_before = last.start <= self.last_start and last.end <= self.end
            is_plain = lies_before or not has_max_gap
        self.last_start, self.end = max(self.last_start, last.start), max(self.end, last.end)
        return is_plain


def start_of_cuts(decision: Decision) -> int:
    if not (cuts := decision.outcome.cuts):
        return NEVER
    return cuts[0].frames.starts[0] if cuts[0].frames else cuts[0].window


def _coverage(frames: CheckedFrames, rule: Rule) -> int:
    """The most time that these frames can bridge without a gap."""
    lengths = sum(frames.ends) - sum(frames.starts)
    if overlap := rule.overlap:
        spans = zip(frames.starts, frames.ends, strict=True)
        lengths = sum([max(end - start - overlap, 0) for start, end in spans])
    return lengths + SLACK * len(frames)
