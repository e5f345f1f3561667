"""The two ways to keep streams in Beam's state: each under its own key, or many in a shard.

A keeper lasts for one bundle. It hands rows and timers to the release rules, sets the timers that
they ask for, and gives what they released, with each stream's key.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from beam_dataflow.cutting.outcomes import SHARD_REPLAYS, Counts
from beam_dataflow.streaming.shards import Releases, Shard
from beam_dataflow.times import LAST_ALARM, MS
from beam_dataflow.transforms.state.bags import Bag, CachedBag, ListBag, refill
from beam_dataflow.transforms.state.bindings import Binding
from beam_dataflow.transforms.state.keys import SHARD_PREFIX
from beam_dataflow.transforms.state.runs import decode_run
from beam_dataflow.transforms.state.shard_head import Head, changed, encode_parameters
from beam_dataflow.transforms.state.shard_log import LoggedShard
from beam_dataflow.transforms.state.versions import SHARD
from beam_dataflow.transforms.steps import shard_cache
from beam_dataflow.transforms.steps.windowing import timestamp_at


class StreamKeeper:
    """A stream's own timer has no tag, and each probe is tagged with its time."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._streams: dict[bytes, Any] = {}

    def receive(
        self, key: bytes, run: bytes, input: int, timer: Any, bags: Sequence[Bag]
    ) -> Releases:
        stream = self._stream(key, bags)
        before = stream.timer
        release = stream.receive(decode_run(run), input)
        self._set_timers(timer, before, stream.timer, release.probes)
        yield key, release

    def wake(self, key: bytes, now: int, tag: str, timer: Any, bags: Sequence[Bag]) -> Releases:
        if key.startswith(SHARD_PREFIX):
            raise changed("with num_shards", "num_shards=None")
        stream = self._stream(key, bags)
        before = stream.timer if tag else None
        release = stream.wake(now)
        self._set_timers(timer, before, stream.timer, release.probes)
        yield key, release

    def finish(self) -> None:
        self._streams.clear()

    def _stream(self, key: bytes, bags: Sequence[Bag]) -> Any:
        if key not in self._streams:
            state = self._binding.on_bags(list(map(CachedBag, bags)))
            self._streams[key] = self._binding.start(state)
        return self._streams[key]

    def _set_timers(
        self, timer: Any, before: int | None, after: int | None, probes: list[int]
    ) -> None:
        if after is None and before is not None:
            timer.clear()
        elif after is not None and after != before:
            _set(timer, after, "")
        for probe in probes:
            _set(timer, probe, str(probe))


@dataclasses.dataclass(slots=True)
class _Open:
    """A shard that this bundle has touched."""

    logged: LoggedShard
    head: Bag
    log: Bag
    #: The token in the head, if there is one, and whether this bundle has written it.
    token: bytes | None
    is_own: bool = False
    probes: set[int] = dataclasses.field(default_factory=set)


class ShardKeeper:
    """Keeps each shard in memory, and its log in state.

    A token makes that safe. A bundle takes the shard of the state's token out of the cache, or
    else replays the log. It writes a new token, and files the shard under that once it has
    finished. After a failed bundle, a restore or a move, the state's token finds nothing.
    """

    def __init__(self, binding: Binding, num_shards: int, step: str, counts: Counts) -> None:
        self._binding, self._num_shards = binding, num_shards
        self._step, self._counts = step, counts
        self._parameters = encode_parameters(binding.inputs)
        self._shards: dict[bytes, _Open] = {}

    def receive(
        self, key: bytes, parcel: bytes, input: int, timer: Any, bags: Sequence[Bag]
    ) -> Releases:
        shard = self._shards.get(key) or self._open(key, timer, bags)
        return self._change(shard, shard.logged.receive(parcel, input, shard.log), timer)

    def wake(self, key: bytes, now: int, tag: str, timer: Any, bags: Sequence[Bag]) -> Releases:
        if not key.startswith(SHARD_PREFIX):
            raise changed("without num_shards", f"num_shards={self._num_shards}")
        shard = self._shards.get(key) or self._open(key, timer, bags)
        shard.probes.discard(now)
        if shard.logged.shard.is_due(now):
            yield from self._change(shard, shard.logged.wake(now, shard.log), timer)

    def finish(self) -> None:
        while self._shards:
            key, shard = self._shards.popitem()
            if shard.token:
                shard_cache.CACHE.put((self._step, key), shard.token, shard.logged)

    def _open(self, key: bytes, timer: Any, bags: Sequence[Bag]) -> _Open:
        head_bag, log = bags
        shard = _Open(LoggedShard(self._binding, []), head_bag, log, None)
        for head in map(Head.decode, list(shard.head.read())):
            if head.num_shards != self._num_shards:
                then, now = head.num_shards, self._num_shards
                raise changed(f"with num_shards={then}", f"num_shards={now}")
            cached, shard.token = shard_cache.CACHE.take((self._step, key), head.token), head.token
            self._counts[SHARD_REPLAYS] += cached is None
            if (head.version, head.parameters) == (SHARD.version, self._parameters):
                shard.logged = cached or LoggedShard(self._binding, shard.log.read())
            else:
                # Only the parameters that wrote a log replay it rightly.
                writer = Binding(head.writers(self._binding.inputs), self._binding.is_node)
                old = LoggedShard(writer, shard.log.read())
                old.snapshot(entries := ListBag())
                refill(shard.log, entries)
                shard.logged = LoggedShard(self._binding, entries)
                # Other rules may have set other timers.
                shard.logged.shard.changed.update(shard.logged.shard.timers)
                _set_changed_timers(shard.logged.shard, timer)
                self._write_head(shard)
        self._shards[key] = shard
        return shard

    def _write_head(self, shard: _Open) -> None:
        shard.token, shard.is_own = os.urandom(16), True
        head = Head(SHARD.version, self._num_shards, shard.token, self._parameters)
        refill(shard.head, [head.encode()])

    def _change(self, shard: _Open, releases: Releases, timer: Any) -> Releases:
        for key, release in releases:
            for probe in release.probes:
                if probe not in shard.probes:
                    shard.probes.add(probe)
                    _set(timer, probe, str(probe))
            yield key, release
        _set_changed_timers(shard.logged.shard, timer)
        if shard.logged.is_empty:
            shard.head.clear()
            shard.token, shard.is_own = None, False
        elif not shard.is_own:
            self._write_head(shard)


def _set_changed_timers(shard: Shard, timer: Any) -> None:
    while shard.changed:
        if (time := shard.changed.pop()) in shard.timers:
            _set(timer, time, f"due {time}")
        else:
            timer.clear(dynamic_timer_tag=f"due {time}")


def _set(timer: Any, time: int, tag: str) -> None:
    # BundleBasedDirectRunner fires when the watermark reaches a timer, though a frame may still
    # come at that very time. It keeps microseconds, which all other engines drop.
    timer.set(timestamp_at(time if time == LAST_ALARM else time + MS - 1), dynamic_timer_tag=tag)
