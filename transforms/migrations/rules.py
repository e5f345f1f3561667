"""The release rules that wrote each past format of a shard's log.

A replay must release just what left the first time, and its outputs are thrown away. So each class
here undoes the later changes in which batches leave, and when. Nothing else has to match. A log is
replayed under these once, and a snapshot then takes its place.
"""

from bisect import bisect_left

from beam_dataflow.cutting.clock import ClockWindows, SlidingWindows
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Decision
from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, Position
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.joining import output_stamp
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.rule import NO_LIMIT, OpenBatch, Rule
from beam_dataflow.cutting.splitting import origin_of
from beam_dataflow.cutting.windows import StreamWindows
from beam_dataflow.pairing.live import Node, Pairing, RuleSet
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.next_batch import NextBatch, start_of_cuts
from beam_dataflow.streaming.releasing import Release, Stream
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.streaming.trial import Trial
from beam_dataflow.times import END_OF_TIME, LAST_ALARM, MS, NEVER, SLACK

# Format 3.


class _Rule3(Rule):
    def __init__(self, settings: Settings) -> None:
        """Only a count closed a batch for its age, and carried frames could be overlooked.

        Every batch closed at ``max_batch_bytes``.
        """
        super().__init__(settings)
        self.starts_with_any_frame = not settings.by_clock
        self._longest_open = settings.timeout
        self._closing_bytes = min(settings.max_batch_bytes, NO_LIMIT)

    def _deadline(self, frame: CheckedFrame, time: int, wait: int | None) -> int:
        """A frame of any length was believed."""
        return frame.stamp + time - origin_of(frame).start + wait * MS if wait else NEVER


class _Windows3(StreamWindows):
    def _carried_from(self, frames: CheckedFrames, time: int) -> OpenBatch:
        """Of several frames that lay across this time, only the last was split and carried."""
        if self._splits:
            frames = frames.slice(max(bisect_left(frames.starts, time - SLACK) - 1, 0))
        return super()._carried_from(frames, time)


def _rule_3(settings: Settings) -> Rule:
    rule = rule_for(settings)
    if isinstance(rule, SlidingWindows):  # A window without a new frame gave no batch.
        rule = ClockWindows(settings)
    return _mixed(_Rule3, _mixed(_Windows3, rule) if isinstance(rule, StreamWindows) else rule)


class _Stream3(Stream):
    """No frame was doubted. Its ``stamps`` are the times of release, for ``_Node3``."""

    def wake(self, now: int) -> Release:
        release = super().wake(now)
        release.stamps = [END_OF_TIME - 1 if now == LAST_ALARM else now] * len(release.stamps)
        return release

    def cut_tail(self, tail: Tail) -> None:
        """A tail cuts by today's rules."""

    def _stamp(self, cut: Cut, due: int) -> int:
        return due

    def _summary(self, waiting: Decision, trial: Trial) -> NextBatch:
        """The frames of a remainder that would be dropped were overlooked."""
        summary = super()._summary(waiting, trial)
        summary.start = start_of_cuts(waiting)
        return summary

    def _put_off_a_leap(self, frames: CheckedFrames, arrival: CheckedFrame) -> CheckedFrames:
        return frames

    def _is_refuted_by(self, arrival: CheckedFrame) -> bool:
        return False

    def _pause_after(self, decision: Decision) -> Position:
        """A marker in the pause between two batches was late."""
        return (NEVER,)


class _Node3(Node):
    def _add(self, input: int, release: Release, pairing: Pairing) -> None:
        """A batch's wait for a partner counted from its release, which came after max_delay."""
        settings = self._streams[input].settings
        for number, cut in enumerate(release.outcome.cuts):
            stamp, released = output_stamp(cut, settings), release.stamps[number]
            release.stamps[number] = stamp if self._by_window else max(stamp, released)
        super()._add(input, release, pairing)


# Format 2.


class _Settings2(Settings):
    @property
    def reach(self) -> int:
        """A batch was resampled from its own frames alone."""
        return 0


def _rule_2(settings: Settings) -> Rule:
    return _rule_3(_Settings2(**vars(settings)))


# Format 1.


class _Pauses1(Rule):
    def _follows_a_pause(self, batch: OpenBatch, frame: CheckedFrame) -> bool:
        """A wrong end hid every later pause."""
        return frame.start - batch.frames.ends[-1] > self.longest_gap


def _rule_1(settings: Settings) -> Rule:
    rule = _rule_2(settings)
    return rule if settings.batch_size else _mixed(_Pauses1, rule)


class _Stream1(_Stream3):
    def opening_tail(self, layout: Layout) -> None:
        """No tail opened a batch."""

    def _cut(self, arrivals: CheckedFrames, now: int | None = None) -> CheckedFrames:
        """Frames that were carried over kept a stream alive."""
        inbox = super()._cut(arrivals, now)
        if self._carries and not self.settings.by_clock:
            self._header.is_idle &= now == LAST_ALARM
        return inbox

    def _keep_decisions(self, trial: Trial, now: int | None, due: int) -> Decision | None:
        waiting = super()._keep_decisions(trial, now, due)
        self._carries = bool(trial.held.frames)
        return waiting

    def _is_gapless(self, decision: Decision) -> bool:
        """Only a count minded frames that start too early."""
        since, closer, overlap = self._header.gapless_from, decision.closer, self._rule.overlap
        if since is None or closer is None:
            return False
        if not (frames := decision.new_frames()):
            return closer.start <= since + SLACK
        gaps = [frames.starts[0] - since, *(gap + overlap for gap in frames.gaps())]
        if max(gaps) > SLACK or (min(gaps) < -SLACK and self.settings.batch_size):
            return False
        return closer == frames[-1] or closer.start <= frames.ends[-1] - overlap + SLACK

    def _note_what_is_late(self, decision: Decision, is_final: bool) -> None:
        """A frame's end was trusted."""
        super()._note_what_is_late(decision, is_final)
        self._header.late_before = max(self._header.late_before, decision.late_before)

    def _note_the_end(self, decision: Decision, is_final: bool) -> None:
        """All that started before a gapless batch's end was late."""
        super()._note_the_end(decision, is_final)
        header, settings, frames = self._header, self.settings, decision.new_frames()
        if frames and not is_final and not settings.batch_size:
            end = frames.ends[-1] - self._rule.overlap
            if settings.by_clock:
                end = min(end, Grid(settings).end_of_window_at(frames.starts[-1]))
            header.late_before = max(header.late_before, (end - SLACK,))


def _mixed(changes: type, rule: Rule) -> Rule:
    """The same way to close batches, with these methods in the place of its own."""
    return type(changes.__name__, (changes, type(rule)), {})(rule.settings)


#: By the version of a shard's head.
PAST_RULES = {
    1: RuleSet(_rule_1, _Stream1, _Node3),
    2: RuleSet(_rule_2, _Stream3, _Node3),
    3: RuleSet(_rule_3, _Stream3, _Node3),
}
