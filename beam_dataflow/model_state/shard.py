"""The live streams of one shard: their order and timers, and the ledger that mirrors them."""

from collections.abc import Iterable, Iterator

from beam_dataflow.model_state.order import Order, OrderState, Turn
from beam_dataflow.model_state.queued import Queued
from beam_dataflow.model_state.ready import Ready, Wait
from beam_dataflow.model_state.running import COPIES, Output, Runner
from beam_dataflow.model_state.terms import ORDER, READY, WAIT, WAITING, Ledger, ModelSettings, Name
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.timers import SharedTimers, timer_after, watermark_times
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS

#: What the Python objects of a stream take in memory, beside its state.
_STREAM_MEMORY = 2000
_BY_THE_SECOND = Settings()


class ModelShard:
    """Nothing happens until a call's outputs are asked for. ``clock`` is the wall clock, in µs.

    After each call, the caller sets the ``timers`` that have changed and the ``watermark_timers``,
    and empties those. It calls ``stop_waiting`` when the ``wait`` is over.
    """

    def __init__(
        self, runner: Runner, settings: ModelSettings, slides: bool, ledger: Ledger
    ) -> None:
        self.runner, self._settings, self._slides, self._ledger = runner, settings, slides, ledger
        self._orders: dict[bytes, Order] = {}
        self._ready = Ready(ledger)
        self._waiting_bytes = 0
        self.timers = SharedTimers()
        self.watermark_timers: set[int] = set()

    @property
    def streams(self) -> int:
        return len(self._orders)

    @property
    def memory(self) -> int:
        return self._waiting_bytes + self._ready.size + _STREAM_MEMORY * self.streams

    @property
    def wait(self) -> Wait | None:
        return self._ready.wait

    def receive(self, batches: Iterable[tuple[bytes, Queued]], clock: int) -> Iterator[Output]:
        arrived = {}
        for key, batch in sorted(batches):
            batch = self._order(key).screened(batch)
            if (name := _name_of(key, batch)) in self._ledger:
                self.runner.counts[COPIES] += 1
                continue
            self._ledger[name], arrived[name] = batch.encoded, batch.stamp
            self._add(key, batch)
        keys = dict.fromkeys(name[0] for name in arrived)
        turns = {key: self._turns(key, BEGINNING_OF_TIME) for key in keys}
        waits = [stamp for name, stamp in arrived.items() if name in self._ledger]
        dues = [timer_after(stamp, self._settings.max_delay) for stamp in waits]
        for time in watermark_times(dues, _BY_THE_SECOND):
            self.watermark_timers.add(min(time, LAST_ALARM))
        yield from self._run(turns, clock)

    def wake(self, now: int, clock: int) -> Iterator[Output]:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        turns = {key: self._turns(key, now) for key in self.timers.take_due(now)}
        yield from self._run(turns, clock)

    def stop_waiting(self) -> Iterator[Output]:
        yield from self.runner.run(self._ready.take_all())

    def catch_up(self, changed: set[Name]) -> None:
        """Loads each stream again of which another process has changed something in the ledger."""
        keys, before = {name[0] for name in changed}, {}
        for key in keys:
            if order := self._orders.pop(key, None):
                self._waiting_bytes -= order.size
            self.timers.move(key, None)
            self._ready.forget(key)
            before[key] = self.runner.sequences.pop(key, None)
        for name in sorted(name for name in self._ledger if name[0] in keys):
            self._load(name)
        for key, old in before.items():
            if old and key in self.runner.sequences:
                self.runner.sequences[key].take_state_of(old)
        self.timers.changed.clear()  # The runner has these timers already.

    def _run(self, turns: dict[bytes, list[Turn]], clock: int) -> Iterator[Output]:
        if not self._settings.max_wait:
            yield from self.stop_waiting()  # The job may have had one before a restore.
            yield from self.runner.run(turns)
            return
        for key, own in turns.items():
            for turn in own:
                self._ready.add(key, turn, until=clock + self._settings.max_wait * MS)
        for call in self._ready.full_calls(self._settings.batch_size):
            yield from self.runner.run(call)

    def _turns(self, key: bytes, now: int) -> list[Turn]:
        order = self._orders[key]
        turns = list(order.turns(now))
        for turn in turns:
            if turn.batch:
                del self._ledger[_name_of(key, turn.batch)]
                self._waiting_bytes -= len(turn.batch.encoded)
        self._note(key, order, now)
        return turns

    def _note(self, key: bytes, order: Order, now: int) -> None:
        before, time = self.timers.of.get(key), order.due
        if time is None:
            del self._orders[key], self._ledger[key, ORDER]
        else:
            if before is not None and before > now:
                time = min(time, before)  # An early timer is harmless, and moving one is not free.
            self._ledger[key, ORDER] = time, order.state.plain()
        self.timers.move(key, time)

    def _order(self, key: bytes) -> Order:
        if key not in self._orders:
            self._orders[key] = Order(self._settings, self._slides)
        return self._orders[key]

    def _add(self, key: bytes, batch: Queued) -> None:
        self._order(key).add(batch)
        self._waiting_bytes += len(batch.encoded)

    def _load(self, name: Name) -> None:
        key, kind, *numbers = name
        if kind == ORDER:
            time, state = self._ledger[name]
            self._order(key).state = OrderState.of(state)
            self.timers.move(key, time)
        elif kind == WAITING:
            self._add(key, Queued._make((*numbers, self._ledger[name])))
        elif kind in (READY, WAIT):
            self._ready.load(name)
        else:
            self.runner.sequence(key).load(name)


def _name_of(key: bytes, batch: Queued) -> Name:
    return key, WAITING, *batch[:-1]
