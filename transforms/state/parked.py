"""The waiting batches of a node's input that has run far ahead of the others.

A node looks at all its waiting batches whenever anything happens. So all but the nearest are
*parked* in bags of their own, until one may have a partner or its timer has come. Each bag is read
whole. What is not needed yet is then spread over the bags up to that one in growing portions, so a
backlog of n batches moves each about n^(1/3) times. Format 1, big-endian::

    u8 version, i64 the batch's time, i64 its timer, u32 size of its fields, those in Beam's
    primitives coding, and the frame coder's bytes
"""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from beam_dataflow.pairing.matching import InputBatch
from beam_dataflow.times import NEVER, SLACK
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.encoding.frame_bytes import primitives
from beam_dataflow.transforms.encoding.versions import PARKED
from beam_dataflow.transforms.state.bags import Bag

#: Names are part of every savepoint: never change one.
PARKING_BAGS = ("parked0", "parked1", "parked2")
#: So many waiting batches are never parked.
NEAREST = 8

_PREFIX = struct.Struct(">BqqI")
_EMPTY = NEVER, NEVER


class Parked:
    """A batch is parked only while some input has no batch at its time or later."""

    def __init__(self, bags: Sequence[Bag], plain: Any) -> None:
        self._bags = bags
        #: For each bag its earliest time and timer, and for each input its latest time.
        self._earliest: list[Any]
        self._latest: dict[int, int]
        self._earliest, self._latest = plain or ([_EMPTY] * len(bags), {})

    def plain(self) -> Any:
        return None if self.timer is None else (self._earliest, self._latest)

    @property
    def timer(self) -> int | None:
        timer = min(timer for _, timer in self._earliest)
        return None if timer == NEVER else timer

    def recall(self, others: list[InputBatch], inputs: int, passed: int | None) -> list[InputBatch]:
        """Removes all that may pair, given the other batches, or whose timer has passed."""
        if self.timer is None:
            return []
        reach, now = self._reach(others, inputs), -NEVER if passed is None else passed

        def is_needed(time: int, timer: int) -> bool:
            return time <= reach or timer <= now

        due = [n for n, earliest in enumerate(self._earliest) if is_needed(*earliest)]
        recalled: list[bytes] = []
        rest: list[bytes] = []
        for number in due:
            for entry in self._bags[number].read():
                (recalled if is_needed(*_times_of(entry)) else rest).append(entry)
            self._bags[number].clear()
            self._earliest[number] = _EMPTY
        if due:
            rest.sort(key=_times_of)
            recalled += rest[: NEAREST // 2]
            self._spread(rest[NEAREST // 2 :], due[-1] + 1)
        if self.timer is None:
            self._latest = {}
        return list(map(_decode, recalled))

    def park(
        self, waiting: list[InputBatch], inputs: int, timer_of: Callable[[InputBatch], int | None]
    ) -> list[InputBatch]:
        """Takes batches in the order of their times, and returns those that stay.

        So do all for which ``timer_of`` gives None.
        """
        if len(waiting) <= NEAREST:
            return waiting
        reach, staying = self._reach(waiting, inputs), waiting[:NEAREST]
        for batch in waiting[NEAREST:]:
            if batch.time <= reach or (timer := timer_of(batch)) is None:
                staying.append(batch)
            else:
                self._latest[batch.input] = max(batch.time, self._latest.get(batch.input, -NEVER))
                self._add(len(self._bags) - 1, _encode(batch, timer))
        return staying

    def _reach(self, others: Iterable[InputBatch], inputs: int) -> int:
        """No later batch than this can have a partner of every input."""
        latest = [self._latest.get(input, -NEVER) for input in range(inputs)]
        for batch in others:
            if not batch.is_marker:
                latest[batch.input] = max(latest[batch.input], batch.time)
        return min(latest) + SLACK

    def _spread(self, entries: list[bytes], bags: int) -> None:
        growth, number = max(len(entries) / NEAREST, 1) ** (1 / bags), 0
        for count, entry in enumerate(entries):
            if number < bags - 1 and count >= NEAREST * growth ** (number + 1):
                number += 1
            self._add(number, entry)

    def _add(self, number: int, entry: bytes) -> None:
        self._bags[number].add(entry)
        self._earliest[number] = tuple(map(min, self._earliest[number], _times_of(entry)))


def _times_of(entry: bytes) -> tuple[int, int]:
    version, time, timer, _ = _PREFIX.unpack_from(entry)
    PARKED.check(version)
    return time, timer


def _encode(batch: InputBatch, timer: int) -> bytes:
    fields = primitives.encode(batch.plain())
    prefix = _PREFIX.pack(PARKED.version, batch.time, timer, len(fields))
    return prefix + fields + FrameCoder().encode(batch.load())


def _decode(entry: bytes) -> InputBatch:
    end = _PREFIX.size + _PREFIX.unpack_from(entry)[-1]
    load = functools.partial(FrameCoder().decode, entry[end:])
    return InputBatch.of(primitives.decode(entry[_PREFIX.size : end]), load)
