"""Streaming, for a node: each input releases its batches, which then wait for their partners.

One step does both, so it sees each input's batches in order and under one watermark. A second
step could not tell a missing partner from one that an earlier timer is about to release.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from beam_dataflow.cutting import closing
from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.ordering import fingerprint_of
from beam_dataflow.cutting.outcomes import COPIES, Outcome
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.pairing.matching import (
    UNBATCHED,
    InputBatch,
    Settlement,
    batches_of_cuts,
    batches_of_frames,
    longest_delay,
    settle,
    shared_clock,
)
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release, Stream
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.streaming.timers import timer_after
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS, NEVER, SLACK

#: Frames that were seen are forgotten a second's worth at a time.
_SECOND = 1000 * MS


class Parking(Protocol):
    """Waiting batches that are out of sight, since nothing can happen to them before a timer."""

    @property
    def timer(self) -> int | None: ...

    def recall(self, others: list[InputBatch], inputs: int, passed: int | None) -> list[InputBatch]:
        """Removes all that may pair, given the other batches, or whose timer has passed."""

    def park(
        self, waiting: list[InputBatch], inputs: int, timer_of: Callable[[InputBatch], int | None]
    ) -> list[InputBatch]:
        """Returns those that stay. So do all for which ``timer_of`` gives None."""


class Waiting(Protocol):
    """What a node stores beside the streams of its inputs."""

    #: Those that wait for a partner.
    batches: list[InputBatch]
    #: The digest of each frame of an unbatched input whose copy may still come, and until when.
    #: A parked frame takes its digest along, so its copies are found when it is recalled.
    seen: dict[bytes, int]
    #: The latest time that has had a pair, and each earlier one of which a batch still waits.
    paired: list[int]
    #: How far the watermark is known to have got.
    passed: int | None
    timer: int | None

    @property
    def parked(self) -> Parking: ...

    def store(self, batches: list[InputBatch]) -> None:
        """Keeps these batches, and the attributes. Without a timer, nothing is kept."""


@dataclasses.dataclass(slots=True)
class Pairing:
    """What the caller is to do."""

    #: If a timer released it: the Beam time at which that held the watermark.
    due: int = BEGINNING_OF_TIME
    #: What each input decided, for its counts and rejections.
    outcomes: list[tuple[Outcome, Settings]] = dataclasses.field(default_factory=list)
    #: The batches and markers that the inputs released.
    batches: list[InputBatch] = dataclasses.field(default_factory=list)
    settlement: Settlement = dataclasses.field(default_factory=Settlement)
    watermark_timers: list[int] = dataclasses.field(default_factory=list)


class Node:
    """One stream of all inputs. It is used as a ``Stream`` is.

    Args:
        lag: How much longer a batch waits for a partner from an earlier step. None is for ever.
    """

    def __init__(self, streams: Sequence[Stream | None], state: Waiting, lag: int | None) -> None:
        self._inputs = inputs = [stream.settings if stream else None for stream in streams]
        self._by_window, self._state = shared_clock(inputs) is not None, state
        self._streams = {input: stream for input, stream in enumerate(streams) if stream}
        self._max_delay, self._lag = longest_delay(inputs), lag

    @property
    def timer(self) -> int | None:
        return self._state.timer

    def receive(self, frames: CheckedFrames, input: int) -> Pairing:
        pairing = Pairing()
        if input in self._streams:
            self._add(input, self._streams[input].receive(frames), pairing)
        else:
            self._add_frames(input, frames, pairing)
        return self._settle(pairing)

    def opening_tail(self, layout: Layout) -> None:
        """Pairing must see a batch open."""

    def tail_after(self, frame: CheckedFrame, input: int) -> Tail | None:
        return self._streams[input].tail_after(frame) if input in self._streams else None

    def cut_tail(self, tail: Tail) -> None:
        """Only an opening tail cuts."""

    def save(self) -> None:
        """Its stores are never behind."""

    def wake(self, now: int) -> Pairing:
        state = self._state
        timer = now if state.timer is None else min(now, state.timer)
        pairing = Pairing(timer - self._max_delay * MS)
        state.passed = now if state.passed is None else max(state.passed, now)
        for input, stream in self._streams.items():
            self._add(input, stream.wake(now), pairing)
        return self._settle(pairing, now)

    def _add(self, input: int, release: Release, pairing: Pairing) -> None:
        settings, cuts = self._inputs[input], release.outcome.cuts
        assert settings is not None
        pairing.outcomes.append((release.outcome, settings))
        pairing.batches += batches_of_cuts(input, cuts, release.stamps, settings, self._by_window)
        pairing.watermark_timers += release.watermark_timers

    def _add_frames(self, input: int, frames: CheckedFrames, pairing: Pairing) -> None:
        seen, outcome = self._state.seen, Outcome()
        for frame, batch in zip(
            frames, batches_of_frames(input, frames, is_live=True), strict=True
        ):
            described = f"{input} {frame.position} {fingerprint_of(frame)}".encode()
            batch.digest = hashlib.blake2b(described, digest_size=12).digest()
            if batch.digest not in seen:
                until = self._seen_until(batch)
                if until != next(reversed(seen.values()), None):
                    pairing.watermark_timers.append(until)
                seen[batch.digest] = until
                pairing.batches.append(batch)
            elif not frame.payload.rejected:
                outcome.counts[COPIES] += 1
        pairing.outcomes.append((outcome, UNBATCHED))

    def _recall(self, pairing: Pairing) -> list[InputBatch]:
        """The parked batches that are needed now, without copies."""
        state, recalled, outcome = self._state, [], Outcome()
        others = state.batches + pairing.batches
        for batch in state.parked.recall(others, len(self._inputs), state.passed):
            if batch.digest in state.seen:
                outcome.counts[COPIES] += 1
                continue
            if batch.digest:
                state.seen[batch.digest] = self._seen_until(batch)
            recalled.append(batch)
        if outcome.counts[COPIES]:
            pairing.outcomes.append((outcome, UNBATCHED))
        return recalled

    def _settle(self, pairing: Pairing, now: int = -NEVER) -> Pairing:
        state, inputs = self._state, len(self._inputs)
        recalled = self._recall(pairing)
        state.seen = {digest: until for digest, until in state.seen.items() if until > now}
        pairing.settlement = settle(
            inputs, state.batches + recalled, pairing.batches, self._is_over, self._gives_up
        )
        waiting, paired = pairing.settlement.waiting, pairing.settlement.paired
        paired.update(state.paired)
        state.paired = sorted(paired & {max(paired, default=0), *(each.time for each in waiting)})

        def timer_if_parked(batch: InputBatch) -> int | None:
            return None if batch.is_marker or batch.time in paired else self._timer_of(batch)

        for batch in waiting:
            if batch.digest and self._has_passed(self._deadline(batch)):
                batch.digest = b""  # It is about to be forgotten, and a recall must not undo that.
        digests = {batch.digest for batch in waiting}
        waiting = state.parked.park(waiting, inputs, timer_if_parked)
        for digest in digests - {batch.digest for batch in waiting}:
            state.seen.pop(digest, None)
        timers = [*map(self._timer_of, waiting), state.parked.timer, *state.seen.values()]
        timers += [stream.timer for stream in self._streams.values()]
        state.timer = min([timer for timer in timers if timer is not None], default=None)
        state.store(waiting)
        return pairing

    def _timer_of(self, batch: InputBatch) -> int | None:
        """The next time at which the watermark changes something for a batch that waits."""
        if not self._has_passed(deadline := self._deadline(batch)):
            return deadline
        last_chance = deadline if batch.is_marker else self._last_chance(batch)
        return None if self._has_passed(last_chance) else last_chance

    def _is_over(self, batch: InputBatch) -> bool:
        if not self._has_passed(self._deadline(batch)):
            return False
        # Segments that start together may end apart. A partner that has begun is waited for.
        others = (stream for input, stream in self._streams.items() if input != batch.input)
        return self._by_window or all(abs(s.next_start - batch.time) > SLACK for s in others)

    def _gives_up(self, batch: InputBatch) -> bool:
        return self._is_over(batch) and self._has_passed(self._last_chance(batch))

    def _has_passed(self, timer: int) -> bool:
        return self._state.passed is not None and self._state.passed >= timer

    def _deadline(self, batch: InputBatch) -> int:
        if batch.input in self._streams:
            return timer_after(batch.stamp, self._max_delay)
        # An earlier step may hold the watermark at this very stamp, and Prism would fire on it.
        return timer_after(max(batch.stamp, batch.position[1] - 1) + MS, self._max_delay)

    def _seen_until(self, batch: InputBatch) -> int:
        return timer_after(-(-self._deadline(batch) // _SECOND) * _SECOND, 0)

    def _last_chance(self, batch: InputBatch) -> int:
        if self._lag is None:
            return LAST_ALARM
        return min(self._deadline(batch) + self._lag * MS, LAST_ALARM)


class RuleSet(NamedTuple):
    """All the rules that release batches. The defaults are today's."""

    rule_for: Callable[[Settings], Rule] = functools.partial(closing.rule_for, is_live=True)
    stream: type[Stream] = Stream
    node: type[Node] = Node
