"""The live streams of one shard: their order and timers, and the store that mirrors them."""

from collections.abc import Iterable, Iterator

from beam_dataflow.sequences.order import Order, Progress, Turn
from beam_dataflow.sequences.queued import Queued
from beam_dataflow.sequences.rules import ORDER, WAITING, Name, Rules, Store
from beam_dataflow.sequences.running import COPIES, Output, Runner
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.timers import SharedTimers, timer_after, watermark_times
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM

#: What the Python objects of a stream take in memory, beside its state.
_STREAM_MEMORY = 2000
_BY_THE_SECOND = Settings()


class LiveShard:
    """Starts from what the store has.

    After each call, the caller sets the ``timers`` that have changed and the ``watermark_timers``,
    and empties those.
    """

    def __init__(self, runner: Runner, rules: Rules, slides: bool, store: Store) -> None:
        self._runner, self._rules, self._slides, self._store = runner, rules, slides, store
        self._orders: dict[bytes, Order] = {}
        self._waiting_bytes = 0
        self.counts = runner.counts
        self.timers = SharedTimers()
        self.watermark_timers: set[int] = set()
        for name in sorted(store):
            self._load(name)
        self.timers.changed.clear()  # The runner has these timers already.

    @property
    def memory(self) -> int:
        return self._waiting_bytes + _STREAM_MEMORY * len(self._orders)

    def receive(self, batches: Iterable[tuple[bytes, Queued]]) -> Iterator[Output]:
        arrived = {}
        for key, batch in sorted(batches):
            batch = self._order(key).screened(batch)
            if (name := _name_of(key, batch)) in self._store:
                self.counts[COPIES] += 1
                continue
            self._store[name], arrived[name] = batch.encoded, batch.stamp
            self._add(key, batch)
        keys = dict.fromkeys(name[0] for name in arrived)
        turns = {key: self._turns(key, BEGINNING_OF_TIME) for key in keys}
        waits = [stamp for name, stamp in arrived.items() if name in self._store]
        dues = [timer_after(stamp, self._rules.max_delay) for stamp in waits]
        for time in watermark_times(dues, _BY_THE_SECOND):
            self.watermark_timers.add(min(time, LAST_ALARM))
        return self._runner.run(turns)

    def wake(self, now: int) -> Iterator[Output]:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        return self._runner.run({key: self._turns(key, now) for key in self.timers.take_due(now)})

    def _turns(self, key: bytes, now: int) -> list[Turn]:
        order = self._orders[key]
        turns = list(order.turns(now))
        for turn in turns:
            if turn.batch:
                del self._store[_name_of(key, turn.batch)]
                self._waiting_bytes -= len(turn.batch.encoded)
        self._note(key, order, now)
        return turns

    def _note(self, key: bytes, order: Order, now: int) -> None:
        before, time = self.timers.of.get(key), order.due
        if time is None:
            del self._orders[key], self._store[key, ORDER]
        else:
            if before is not None and before > now:
                time = min(time, before)  # An early timer is harmless, and moving one is not free.
            self._store[key, ORDER] = time, order.progress.plain()
        self.timers.move(key, time)

    def _order(self, key: bytes) -> Order:
        if key not in self._orders:
            self._orders[key] = Order(self._rules, self._slides)
        return self._orders[key]

    def _add(self, key: bytes, batch: Queued) -> None:
        self._order(key).add(batch)
        self._waiting_bytes += len(batch.encoded)

    def _load(self, name: Name) -> None:
        key, kind, *numbers = name
        if kind == ORDER:
            time, progress = self._store[name]
            self._order(key).progress = Progress.of(progress)
            self.timers.move(key, time)
        elif kind == WAITING:
            self._add(key, Queued._make((*numbers, self._store[name])))
        else:
            self._runner.sequence(key).load(name)


def _name_of(key: bytes, batch: Queued) -> Name:
    return key, WAITING, *batch[:-1]
