"""The step that runs a model with state in streaming."""

import math
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.userstate import TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.errors import ShardFullError
from beam_dataflow.model_state.queued import Queued
from beam_dataflow.model_state.ready import Wait
from beam_dataflow.model_state.running import Output
from beam_dataflow.model_state.shard import ModelShard
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, LAST_STAMP, MS
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY
from beam_dataflow.transforms.encoding.versions import SEQUENCES
from beam_dataflow.transforms.model.sequence_steps import Run, unpacked
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.holds import set_with_hold
from beam_dataflow.transforms.state.logged_ledger import LoggedLedger
from beam_dataflow.transforms.state.shard_cache import Lease
from beam_dataflow.transforms.state.shard_log import has_room, why_full
from beam_dataflow.transforms.state.timers import Timers
from beam_dataflow.transforms.steps.keeper import Keeper
from beam_dataflow.transforms.steps.keeper_after import Kept
from beam_dataflow.transforms.steps.metrics import report
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec

_HEAD, _RECENT, _OLD = map(bag_param, ("head", "log", "old_log"))
_SPEC, _WAITING_SPEC = timer_spec(), timer_spec()
_CLOCK_SPEC = TimerSpec("waited", beam.TimeDomain.REAL_TIME)
_TIMER, _WAITING_TIMER, _CLOCK = map(beam.DoFn.TimerParam, (_SPEC, _WAITING_SPEC, _CLOCK_SPEC))
#: The tag of the timer that ends a wait when the input ends. Flink's clock stops there.
_END = "end"


class _Copy(NamedTuple):
    shard: ModelShard
    ledger: LoggedLedger

    @property
    def memory(self) -> int:
        return self.shard.memory

    @property
    def size(self) -> int:
        return self.ledger.size

    @property
    def streams(self) -> int:
        return self.shard.streams


class RunShard(Run, Kept):
    """``slides`` says that the batches of a stream may overlap in time."""

    def __init__(self, *arguments: Any, slides: bool) -> None:
        super().__init__(*arguments)
        self._slides, self.max_delay = slides, self._settings.max_delay
        #: Equal in all the copies that a runner makes of this step.
        self._name = uuid.uuid4().hex

    def start_bundle(self) -> None:
        self._counts = Counts()
        self._open: dict[bytes, tuple[Lease, _Copy]] = {}

    def process(
        self,
        element: tuple[bytes, bytes],
        timer: Any = _TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
    ) -> Iterator[Any]:
        return self._receive(*element, self._timers(timer), (head, recent, old))

    @on_timer(_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
    ) -> Iterator[Any]:
        return self._wake(key, now, tag, self._timers(timer), (head, recent, old))

    def finish_bundle(self) -> None:
        # Losing a state that does not pickle costs more than a replay, so it outlasts a pause.
        pause = (
            math.inf
            if self._settings.lag is None
            else self._settings.idle_time + self._settings.lag
        )
        while self._open:
            _, (lease, copy) = self._open.popitem()
            copy.ledger.forget_values()
            lease.give_back(copy, more_seconds=pause / 1000)
        report(self._counts)

    def _receive(
        self, key: bytes, parcel: bytes, timers: Timers, bags: Sequence[Bag]
    ) -> Iterator[Any]:
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._settings.num_shards).nudge(parcel)
            return
        copy, batches = self._copy(key, bags), []
        for stream, batch in unpacked(parcel):
            if not self.limits_shards or has_room(copy.size, bool(batch.flags)):
                batches.append((stream, batch))
            else:
                yield from self._emit([self._without_room(copy.shard, stream, batch)])
        yield from self._change(key, copy.shard.receive(batches, _clock()), timers)

    def _without_room(self, shard: ModelShard, stream: bytes, batch: Queued) -> Output:
        reason = why_full(f"lower max_replay_bytes ({self._settings.max_replay_bytes})")
        return shard.runner.set_aside(stream, batch, batch.stamp, ShardFullError, reason)

    def _wake(
        self, key: bytes, now: Timestamp, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Iterator[Any]:
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._settings.num_shards).wake(tag)
            return
        shard, time = self._copy(key, bags).shard, now.micros - now.micros % MS
        if tag == _END:
            yield from self._change(key, shard.stop_waiting(), timers)
        elif shard.timers.is_due(time):
            yield from self._change(key, shard.wake(time, _clock()), timers)

    def _copy(self, key: bytes, bags: Sequence[Bag]) -> _Copy:
        if key not in self._open:
            lease = Lease((self._name, key), bags, SEQUENCES, self._settings.num_shards)
            if (copy := lease.copy) is None:
                ledger = LoggedLedger(lease.log)
                copy = _Copy(
                    ModelShard(self._runner(ledger), self._settings, self._slides, ledger), ledger
                )
            if lease.is_behind:
                copy.shard.catch_up(copy.ledger.catch_up(*lease.catch_up(self._counts)))
            self._open[key] = lease, copy
        return self._open[key][1]

    def _change(self, key: bytes, outputs: Iterator[Output], timers: Timers) -> Iterator[Any]:
        """Gives the outputs, and then writes what they have changed."""
        lease, (shard, ledger) = self._open[key]
        before = shard.wait
        yield from self._emit(outputs)
        ledger.write()
        timers.set_changed(shard.timers)
        while shard.watermark_timers:
            time = shard.watermark_timers.pop()
            timers.set(time, str(time))
        if shard.wait != before:
            self._set_wait(shard.wait, timers)
        if ledger.size:
            lease.renew()
        else:
            lease.clear()
        self._counts.add(shard.runner.counts)
        shard.runner.counts.clear()

    def _set_wait(self, wait: Wait | None, timers: Timers) -> None:
        """Without ``max_wait`` nothing waits."""


class RunWaitingShard(RunShard):
    """The same with ``max_wait``. It is apart since DirectRunner passes over Prism for a step that
    so much as declares a timer on the wall clock.
    """

    def process(
        self,
        element: tuple[bytes, bytes],
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        self._clock_timer = clock
        return super().process(element, timer, head, recent, old)

    @on_timer(_WAITING_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        self._clock_timer = clock
        return super().wake(key, now, tag, timer, head, recent, old)

    @on_timer(_CLOCK_SPEC)
    def waited(
        self,
        key: bytes = beam.DoFn.KeyParam,
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        return self.wake(key, Timestamp(0), _END, timer, head, recent, old, clock)

    def _set_wait(self, wait: Wait | None, timers: Timers) -> None:
        if wait:
            hold = max(min(wait.stamp, LAST_STAMP) - MS, BEGINNING_OF_TIME)
            set_with_hold(self._clock_timer, wait.until, hold)
            timers.set(LAST_ALARM, _END)
        else:
            self._clock_timer.clear()
            timers.clear(_END)


def _clock() -> int:
    return round(time.time() * 1e6)
