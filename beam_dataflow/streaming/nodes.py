"""Streaming, for a node: each input releases its batches, which then wait for their partners.

One step does both, so it sees each input's batches in order and under one watermark. A second
step could not tell a missing partner from one that an earlier timer is about to release.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence

from beam_dataflow.cutting.outcomes import COPIES, Outcome
from beam_dataflow.cutting.pairing import (
    UNBATCHED,
    Inputs,
    Item,
    Settlement,
    batch_items,
    frame_items,
    settle,
)
from beam_dataflow.cutting.rows import Row
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release, Store, Stream, alarm
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.times import BEGINNING_OF_TIME, MS, SLACK

#: Frames that were seen are forgotten a second's worth at a time.
_SECOND = 1000 * MS


class WaitingRoom:
    """The items that wait for a partner."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        #: A hash of each frame of an unbatched input whose copy may still come, and until when.
        self.seen: dict[bytes, int] = {}
        #: How far the watermark is known to have got.
        self.passed: int | None = None
        self.timer: int | None = None

    def store(self, items: list[Item]) -> None:
        """Keeps these items, and the attributes. Without a timer, nothing is kept."""
        self.items = items

    def copy_to(self, room: "WaitingRoom") -> None:
        room.seen, room.passed, room.timer = self.seen, self.passed, self.timer
        # The new items must not depend on this room's storage.
        loads = [itertools.repeat(item.load()).__next__ for item in self.items]
        room.store(
            [dataclasses.replace(i, load=load) for i, load in zip(self.items, loads, strict=True)]
        )


@dataclasses.dataclass(slots=True)
class Pairing:
    """What the caller is to do."""

    #: The Beam time of the timer that released it, if one did.
    now: int = BEGINNING_OF_TIME
    #: What each input decided, for its counts and rejections.
    outcomes: list[tuple[Outcome, Settings]] = dataclasses.field(default_factory=list)
    #: The batches and markers that the inputs released.
    items: list[Item] = dataclasses.field(default_factory=list)
    settlement: Settlement = dataclasses.field(default_factory=Settlement)
    probes: list[int] = dataclasses.field(default_factory=list)


class Node:
    """One stream of all inputs. It is used as a ``Stream`` is."""

    def __init__(
        self, inputs: Inputs, by_window: bool, stores: Sequence[Store], room: WaitingRoom
    ) -> None:
        self._inputs, self._by_window, self._room = inputs, by_window, room
        self._streams = {
            input: Stream(settings, stores[input])
            for input, settings in enumerate(inputs)
            if settings
        }
        self._max_delay = max(settings.max_delay if settings else 0 for settings in inputs)

    @property
    def timer(self) -> int | None:
        return self._room.timer

    def receive(self, rows: list[Row], input: int) -> Pairing:
        pairing = Pairing()
        if input in self._streams:
            self._add(input, self._streams[input].receive(rows), pairing)
        else:
            self._add_frames(input, rows, pairing)
        return self._settle(pairing)

    def tail_after(self, row: Row, input: int) -> Tail | None:
        return self._streams[input].tail_after(row) if input in self._streams else None

    def wake(self, now: int) -> Pairing:
        room, pairing = self._room, Pairing(now)
        room.passed = now if room.passed is None else max(room.passed, now)
        room.seen = {frame: timer for frame, timer in room.seen.items() if timer > now}
        for input, stream in self._streams.items():
            self._add(input, stream.wake(now), pairing)
        return self._settle(pairing)

    def _add(self, input: int, release: Release, pairing: Pairing) -> None:
        settings, cuts = self._inputs[input], release.outcome.cuts
        assert settings is not None
        pairing.outcomes.append((release.outcome, settings))
        pairing.items += batch_items(input, cuts, release.times, settings, self._by_window)
        pairing.probes += release.probes

    def _add_frames(self, input: int, rows: list[Row], pairing: Pairing) -> None:
        seen, outcome = self._room.seen, Outcome()
        for row, item in zip(rows, frame_items(input, rows), strict=True):
            described = f"{input} {row.place} {row.fingerprint()}".encode()
            frame = hashlib.blake2b(described, digest_size=12).digest()
            if frame in seen:
                outcome.counts[COPIES] += not row.rejected
            else:
                until = alarm(-(-self._deadline(item) // _SECOND) * _SECOND, 0)
                if until != next(reversed(seen.values()), None):
                    pairing.probes.append(until)
                seen[frame] = until
                pairing.items.append(item)
        pairing.outcomes.append((outcome, UNBATCHED))

    def _settle(self, pairing: Pairing) -> Pairing:
        room = self._room
        pairing.settlement = settle(len(self._inputs), room.items, pairing.items, self._is_over)
        waiting = pairing.settlement.waiting
        wakes = [self._deadline(item) for item in waiting if not self._is_overdue(item)]
        wakes += [stream.timer for stream in self._streams.values() if stream.timer is not None]
        wakes += room.seen.values()
        room.timer = min(wakes, default=None)
        room.store(waiting)
        return pairing

    def _is_over(self, item: Item) -> bool:
        if not self._is_overdue(item):
            return False
        # Segments that start together may end apart. A partner that has begun is waited for.
        others = (stream for input, stream in self._streams.items() if input != item.input)
        return self._by_window or all(abs(s.next_start - item.slot) > SLACK for s in others)

    def _is_overdue(self, item: Item) -> bool:
        return self._room.passed is not None and self._room.passed >= self._deadline(item)

    def _deadline(self, item: Item) -> int:
        # An earlier step may hold the watermark at this very stamp, and Prism would fire on it.
        return alarm(item.stamp + (0 if item.input in self._streams else MS), self._max_delay)
