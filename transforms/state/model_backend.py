"""Keeps the shards of a model with state. It gives the model's outputs."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from beam_dataflow.errors import ShardFullError
from beam_dataflow.model_state.running import Output, Runner
from beam_dataflow.model_state.shard import ModelShard
from beam_dataflow.model_state.terms import Ledger, ModelSettings
from beam_dataflow.streaming.timers import SharedTimers
from beam_dataflow.transforms.encoding.batch_parcels import decode_batches
from beam_dataflow.transforms.encoding.versions import SEQUENCES
from beam_dataflow.transforms.state.backends import OpenShard, ShardBackend, Sharding
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.logged_ledger import LoggedLedger
from beam_dataflow.transforms.state.shard_cache import Lease
from beam_dataflow.transforms.state.shard_log import has_room, why_full
from beam_dataflow.transforms.state.timers import END_OF_WAIT, Timers


class _Logged(NamedTuple):
    """A model's shard, and the ledger that mirrors it."""

    model: ModelShard
    ledger: LoggedLedger

    @property
    def memory(self) -> int:
        return self.model.memory

    @property
    def size(self) -> int:
        return self.ledger.size

    @property
    def streams(self) -> int:
        return self.model.streams

    @property
    def is_empty(self) -> bool:
        return not self.ledger.size

    @property
    def timers(self) -> SharedTimers:
        return self.model.timers


class ModelBackend(ShardBackend[_Logged]):
    """``slides`` says that the batches of a stream may overlap in time."""

    def __init__(
        self,
        sharding: Sharding,
        runner_on: Callable[[Ledger], Runner],
        settings: ModelSettings,
        slides: bool,
    ) -> None:
        # Losing a state that does not pickle costs more than a replay, so it outlasts a pause.
        pause = math.inf if settings.lag is None else settings.idle_time + settings.lag
        super().__init__(sharding, SEQUENCES, more_seconds=pause / 1000)
        self._runner_on, self._settings, self._slides = runner_on, settings, slides

    def receive(
        self, key: bytes, parcel: bytes, input: int, timers: Timers, bags: Sequence[Bag]
    ) -> Iterator[Output]:
        opened, batches = self._opened.get(key) or self._open(key, timers, bags), []
        model, ledger = opened.shard
        for stream, batch in decode_batches(parcel):
            if not self._sharding.is_limited or has_room(ledger.size, bool(batch.flags)):
                batches.append((stream, batch))
            else:
                reason = why_full(f"lower max_replay_bytes ({self._settings.max_replay_bytes})")
                yield model.runner.set_aside(stream, batch, batch.stamp, ShardFullError, reason)
        yield from self._change(opened, model.receive(batches, _clock()), timers)

    def wake(
        self, key: bytes, now: int, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Iterator[Output]:
        opened = self._opened.get(key) or self._open(key, timers, bags)
        opened.watermark_timers.discard(now)
        if tag == END_OF_WAIT:
            yield from self._change(opened, opened.shard.model.stop_waiting(), timers)
        elif opened.shard.timers.is_due(now):
            yield from self._change(opened, opened.shard.model.wake(now, _clock()), timers)

    def finish(self) -> list[_Logged]:
        for opened in self._opened.values():
            opened.shard.ledger.forget_values()
        return super().finish()

    def _load(self, lease: Lease, timers: Timers) -> _Logged:
        if (shard := lease.copy) is None:
            ledger = LoggedLedger(lease.log)
            model = ModelShard(self._runner_on(ledger), self._settings, self._slides, ledger)
            shard = _Logged(model, ledger)
        if lease.is_behind:
            shard.model.catch_up(shard.ledger.catch_up(*lease.catch_up(self._sharding.counts)))
        return shard

    def _change(
        self, opened: OpenShard[_Logged], outputs: Iterator[Output], timers: Timers
    ) -> Iterator[Output]:
        """Gives the outputs, and then writes what they have changed."""
        model, ledger = opened.shard
        wait = model.wait
        yield from outputs
        ledger.write()
        if model.wait != wait:
            timers.set_wait(model.wait)
        self._conclude(opened, model.watermark_timers, timers)
        model.watermark_timers.clear()
        self._sharding.counts.add(model.runner.counts)
        model.runner.counts.clear()


def _clock() -> int:
    return round(time.time() * 1e6)
