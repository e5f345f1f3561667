"""The two ways to keep streams in Beam's state: each under its own key, or many in a shard.

A state backend lasts for one bundle. It hands frames and timers to the release rules, sets the
timers that they ask for, and gives what they released, with each stream's key.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from apache_beam.transforms.userstate import BaseTimer

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.streaming.shards import Live, Releases
from beam_dataflow.streaming.timers import SharedTimers
from beam_dataflow.times import LAST_ALARM, MS
from beam_dataflow.transforms.state.bags import Bag, CachedBag, MemoryBag, Meter, refill
from beam_dataflow.transforms.state.frame_bytes import decode_frames
from beam_dataflow.transforms.state.keys import SHARD_PREFIX
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.shard_head import Head, changed
from beam_dataflow.transforms.state.shard_log import SHARD_BAGS, LoggedShard
from beam_dataflow.transforms.state.versions import SHARD
from beam_dataflow.transforms.steps.shard_cache import Lease
from beam_dataflow.transforms.steps.windowing import timestamp_at


class StreamBackend:
    """A stream's own timer has no tag, and each watermark timer is tagged with its time."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._streams: dict[bytes, Live[Any]] = {}

    def receive(
        self, key: bytes, frames: bytes, input: int, timer: BaseTimer, bags: Sequence[Bag]
    ) -> Releases[Any]:
        stream = self._stream(key, bags)
        before = stream.timer
        release = stream.receive(decode_frames(frames), input)
        self._set_timers(timer, before, stream.timer, release.watermark_timers)
        yield key, release

    def wake(
        self, key: bytes, now: int, tag: str, timer: BaseTimer, bags: Sequence[Bag]
    ) -> Releases[Any]:
        if key.startswith(SHARD_PREFIX):
            raise changed("with num_shards", "num_shards=None")
        stream = self._stream(key, bags)
        before = stream.timer if tag else None  # Without a tag, its own timer has just been used.
        release = stream.wake(now)
        self._set_timers(timer, before, stream.timer, release.watermark_timers)
        yield key, release

    def finish(self) -> None:
        self._streams.clear()

    def _stream(self, key: bytes, bags: Sequence[Bag]) -> Live[Any]:
        if key not in self._streams:
            self._streams[key] = self._opener.open(list(map(CachedBag, bags)))
        return self._streams[key]

    def _set_timers(
        self, timer: BaseTimer, before: int | None, after: int | None, others: list[int]
    ) -> None:
        if after is None and before is not None:
            timer.clear()
        elif after is not None and after != before:
            set_timer(timer, after, "")
        for time in others:
            set_timer(timer, time, str(time))


@dataclasses.dataclass(slots=True)
class _Open:
    """A shard that this bundle has touched."""

    lease: Lease
    logged: LoggedShard
    log: Bag
    watermark_timers: set[int] = dataclasses.field(default_factory=set)


class ShardBackend:
    """Keeps each shard in memory, and its log in state."""

    def __init__(self, opener: Opener, num_shards: int, step: str, counts: Counts) -> None:
        self._opener, self._num_shards = opener, num_shards
        self._step, self._counts = step, counts
        self._shards: dict[bytes, _Open] = {}

    def receive(
        self, key: bytes, parcel: bytes, input: int, timer: BaseTimer, bags: Sequence[Bag]
    ) -> Releases[Any]:
        shard = self._shards.get(key) or self._open(key, timer, bags)
        return self._change(shard, shard.logged.receive(parcel, input, shard.log), timer)

    def wake(
        self, key: bytes, now: int, tag: str, timer: BaseTimer, bags: Sequence[Bag]
    ) -> Releases[Any]:
        if not key.startswith(SHARD_PREFIX):
            raise changed("without num_shards", f"num_shards={self._num_shards}")
        shard = self._shards.get(key) or self._open(key, timer, bags)
        shard.watermark_timers.discard(now)
        if shard.logged.shard.timers.is_due(now):
            yield from self._change(shard, shard.logged.wake(now, shard.log), timer)

    def finish(self) -> None:
        while self._shards:
            _, shard = self._shards.popitem()
            shard.lease.give_back(shard.logged)

    def _open(self, key: bytes, timer: BaseTimer, bags: Sequence[Bag]) -> _Open:
        named = dict(zip(self._opener.bag_names, bags, strict=False))
        head_bag, log = (named[name] for name in SHARD_BAGS)
        lease = Lease((self._step, key), head_bag, self._num_shards, self._counts)
        if (head := lease.head) is None:
            logged = LoggedShard(self._opener, [])
        elif (head.version, head.parameters) == (SHARD.version, self._opener.parameters):
            logged = lease.cached or LoggedShard(self._opener, log.read())
        else:
            logged = self._migrated(log, head)
            lease.renew(self._opener.parameters)
        set_changed_timers(logged.shard.timers, timer)
        self._shards[key] = _Open(lease, logged, log)
        return self._shards[key]

    def _migrated(self, log: Bag, head: Head) -> LoggedShard:
        """Only the rules and parameters that wrote a log can replay it. Any read a snapshot."""
        snapshot = MemoryBag(Meter())
        LoggedShard(self._opener.writer_of(head), log.read()).snapshot(snapshot)
        refill(log, snapshot.read())
        return LoggedShard(self._opener, snapshot.read())

    def _change(self, shard: _Open, releases: Releases[Any], timer: BaseTimer) -> Releases[Any]:
        for key, release in releases:
            for time in release.watermark_timers:
                if time not in shard.watermark_timers:
                    shard.watermark_timers.add(time)
                    set_timer(timer, time, str(time))
            yield key, release
        set_changed_timers(shard.logged.shard.timers, timer)
        if shard.logged.is_empty:
            shard.lease.clear()
        else:
            shard.lease.renew(self._opener.parameters)


def set_changed_timers(timers: SharedTimers, timer: BaseTimer) -> None:
    while timers.changed:
        if (time := timers.changed.pop()) in timers.streams:
            set_timer(timer, time, f"due {time}")
        else:
            timer.clear(dynamic_timer_tag=f"due {time}")


def set_timer(timer: BaseTimer, time: int, tag: str) -> None:
    # BundleBasedDirectRunner fires when the watermark reaches a timer, though a frame may still
    # come at that very time. It keeps microseconds, which all other engines drop.
    timer.set(timestamp_at(time if time == LAST_ALARM else time + MS - 1), dynamic_timer_tag=tag)
