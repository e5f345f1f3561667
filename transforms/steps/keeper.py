"""The *keeper*: one fixed key in each stateful step, which looks after the step as a whole.

It has two jobs. It records the step's ``num_shards``, so that a job which is restored with another
fails on its first bundle, and not when some timer of the old keys fires. And it keeps the output
watermark ``max_delay`` behind the input's. The streams' timers cannot do that alone: a frame may
come behind the watermark while nothing is buffered, and no hold can pull a watermark back. A hold
under any one key holds the whole step.

Python cannot read the watermark, so the keeper follows it with timers, in *ticks* of a second. It
knows a tick that the watermark has passed by ``max_delay``. One timer holds at that tick, and fires
at the next. A watermark may jump by years, so more timers *look* ahead, at the next multiple of 2,
of 4, of 8 ticks and so on. The last of those that fires has at least halved the way.

A *nudge* from the packing step wakes the keeper. It then runs until the input ends.
"""

import struct
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import create

from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, LAST_STAMP, MS
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY
from beam_dataflow.transforms.encoding.versions import KEEPER, NUDGE
from beam_dataflow.transforms.state.bags import Bag, refill
from beam_dataflow.transforms.state.shard_head import changed
from beam_dataflow.transforms.state.timers import Timers
from beam_dataflow.transforms.steps.windowing import GLOBAL

#: The output of a packing step that has its nudges once more, for later steps.
NUDGES_TAG = "nudges"
TICK = 1000 * MS
_FIRST, _LAST = -(-BEGINNING_OF_TIME // TICK), LAST_STAMP // TICK
#: Version, and a Beam timestamp that is near the watermark. One stream's key may follow.
_NUDGE = struct.Struct(">Bq")
#: Version, num_shards or 0, the max_delay that it holds by, and at which tick.
_RECORD = struct.Struct(">BQqq")


class Nudger:
    """Part of a packing step. One nudge would do, but a runner may drop a bundle unseen."""

    def __init__(self) -> None:
        self._parcels = 0

    def before_parcel(self, stamp: int, key: bytes = b"") -> Iterator[Any]:
        """Nudges before the first parcel, the second, the fourth and so on."""
        self._parcels += 1
        if self._parcels.bit_count() == 1:
            nudge = _NUDGE.pack(NUDGE.version, stamp)
            yield create((KEEPER_KEY, nudge + key), stamp, GLOBAL)
            yield beam.pvalue.TaggedOutput(NUDGES_TAG, create((KEEPER_KEY, nudge), stamp, GLOBAL))


def key_in(nudge: bytes) -> bytes:
    """That of one stream of the step's own input. A nudge from an earlier step has none."""
    return NUDGE.current(nudge)[_NUDGE.size :]


class Keeper:
    def __init__(self, bag: Bag, timers: Timers, num_shards: int | None) -> None:
        self._bag, self._timers, self._num_shards = bag, timers, num_shards or 0
        self._is_recorded, self._max_delay, self._passed = False, 0, _FIRST
        for record in bag.read():
            _, then, self._max_delay, self._passed = _RECORD.unpack(KEEPER.current(record))
            self._is_recorded = True
            if then != self._num_shards:
                raise changed(f"with num_shards={then or None}", f"num_shards={num_shards}")

    def nudge(self, nudge: bytes) -> None:
        if self._timers.max_delay and not self._max_delay:
            # The watermark may be anywhere, but is most likely just behind the nudge.
            _, stamp = _NUDGE.unpack_from(NUDGE.current(nudge))
            ticks = {min(max(stamp // TICK - 16**n, _FIRST + 1), _LAST) for n in range(9)}
            self._hold(_FIRST, until=min(ticks))
            self._look_at(ticks)
            self._record(self._timers.max_delay, _FIRST)
        elif not self._is_recorded:
            self._record(0, _FIRST)

    def wake(self, tag: str) -> None:
        """Safe at any time, and twice."""
        before, tick, max_delay = self._passed, int(tag.split()[1]), self._timers.max_delay
        if not self._max_delay or tick <= before:
            return
        old = still_set = _looks_after(before)
        if max_delay != self._max_delay:
            # The job was restored with another delay, and its timers say nothing of this one.
            tick, still_set = max(before, _FIRST + 1), set()
        goes_on = max_delay and tick < _LAST
        new = _looks_after(tick) if goes_on else set()
        for gone in old - new:
            self._timers.clear(f"look {gone}")
        self._timers.clear(f"hold {before + 1}")
        self._look_at(new - still_set)
        if goes_on:
            self._hold(tick, until=tick + 1)
        self._record(max_delay if goes_on else 0, tick)

    def _hold(self, tick: int, until: int) -> None:
        self._timers.set(self._time_of(until), f"hold {until}", hold=tick * TICK)

    def _look_at(self, ticks: set[int]) -> None:
        for tick in ticks:
            self._timers.set(self._time_of(tick), f"look {tick}")

    def _time_of(self, tick: int) -> int:
        return min(tick * TICK + self._timers.max_delay, LAST_ALARM)

    def _record(self, max_delay: int, passed: int) -> None:
        refill(self._bag, [_RECORD.pack(KEEPER.version, self._num_shards, max_delay, passed)])


def _looks_after(tick: int) -> set[int]:
    if tick == _FIRST:
        return set()  # It has only those around the nudge, which soon fire.
    return {min(((tick >> n) + 1) << n, _LAST) for n in range(1, 40)} | {_LAST}
