"""The two ways to keep streams in Beam's state: each under its own key, or many in a shard.

A state backend lasts for one bundle. It hands frames and timers to the release rules, sets the
timers that they ask for, and gives what they released, with each stream's key.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.outcomes import Counts, Outcome, Rejection
from beam_dataflow.cutting.rows import frames_by_stream
from beam_dataflow.errors import ShardFullError
from beam_dataflow.streaming.shards import Live, Releases
from beam_dataflow.transforms.encoding.frame_bytes import decode_frames
from beam_dataflow.transforms.encoding.keys import SHARD_PREFIX
from beam_dataflow.transforms.encoding.parcels import Parcel, decode_for_shard
from beam_dataflow.transforms.encoding.versions import SHARD
from beam_dataflow.transforms.state.bags import Bag, CachedBag
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.shard_cache import Lease
from beam_dataflow.transforms.state.shard_head import changed
from beam_dataflow.transforms.state.shard_log import SHARD_BAGS, LoggedShard, has_room, why_full
from beam_dataflow.transforms.state.timers import Timers


class StreamBackend:
    """A stream's own timer has no tag, and each watermark timer is tagged with its time."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._streams: dict[bytes, Live[Any]] = {}

    def receive(
        self, key: bytes, frames: bytes, input: int, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        stream = self._stream(key, bags)
        before = stream.timer
        release = stream.receive(decode_frames(frames), input)
        self._set_timers(timers, before, stream.timer, release.watermark_timers)
        yield key, release

    def wake(
        self, key: bytes, now: int, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        if key.startswith(SHARD_PREFIX):
            raise changed("with num_shards", "num_shards=None")
        stream = self._stream(key, bags)
        before = stream.timer if tag else None  # Without a tag, its own timer has just been used.
        release = stream.wake(now)
        self._set_timers(timers, before, stream.timer, release.watermark_timers)
        yield key, release

    def finish(self) -> None:
        self._streams.clear()

    def _stream(self, key: bytes, bags: Sequence[Bag]) -> Live[Any]:
        if key not in self._streams:
            self._streams[key] = self._opener.open(list(map(CachedBag, bags)))
        return self._streams[key]

    def _set_timers(
        self, timers: Timers, before: int | None, after: int | None, others: list[int]
    ) -> None:
        if after is None and before is not None:
            timers.clear("")
        elif after is not None and after != before:
            timers.set(after, "")
        for time in others:
            timers.set(time, str(time))


@dataclasses.dataclass(slots=True)
class _Open:
    """A shard that this bundle has touched."""

    lease: Lease
    logged: LoggedShard
    watermark_timers: set[int] = dataclasses.field(default_factory=set)


class ShardBackend:
    """Keeps each shard in memory, and its log in state."""

    def __init__(
        self, opener: Opener, num_shards: int, step: str, counts: Counts, is_limited: bool
    ) -> None:
        self._opener, self._num_shards, self._is_limited = opener, num_shards, is_limited
        self._step, self._counts = step, counts
        self._shards: dict[bytes, _Open] = {}

    def receive(
        self, key: bytes, parcel: bytes, input: int, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        shard = self._shards.get(key) or self._open(key, timers, bags)
        if self._is_limited and not has_room(shard.logged.size, False):
            return self._overflow(shard, parcel, input, timers)
        return self._change(shard, shard.logged.receive(parcel, input), timers)

    def wake(
        self, key: bytes, now: int, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        if not key.startswith(SHARD_PREFIX):
            raise changed("without num_shards", f"num_shards={self._num_shards}")
        shard = self._shards.get(key) or self._open(key, timers, bags)
        shard.watermark_timers.discard(now)
        if shard.logged.shard.timers.is_due(now):
            yield from self._change(shard, shard.logged.wake(now), timers)

    def finish(self) -> None:
        while self._shards:
            _, shard = self._shards.popitem()
            shard.lease.give_back(shard.logged)

    def _open(self, key: bytes, timers: Timers, bags: Sequence[Bag]) -> _Open:
        named = dict(zip(self._opener.bag_names, bags, strict=False))
        own = [named[name] for name in SHARD_BAGS]
        lease = Lease((self._step, key), own, SHARD, self._num_shards)
        if lease.is_behind:
            logged = self._caught_up(lease)
            timers.set_changed(logged.shard.timers)
        else:
            logged = lease.copy or LoggedShard(self._opener, lease.log)
        self._shards[key] = _Open(lease, logged)
        return self._shards[key]

    def _caught_up(self, lease: Lease) -> LoggedShard:
        opener, head = self._opener, lease.head
        entries, goes_on = lease.catch_up(self._counts, opener.parameters)
        if goes_on:
            lease.copy.replay(entries)
            return lease.copy
        if head and (head.version, head.parameters) != (SHARD.version, opener.parameters):
            # Only the rules and parameters that wrote a log can replay it. Any read a snapshot.
            writer = LoggedShard(opener.writer_of(head), lease.log)
            writer.replay(entries)
            writer.hand_over()
            entries = list(lease.log.newest_first())[::-1]
        logged = LoggedShard(opener, lease.log)
        logged.replay(entries)
        # The release or the parameters that wrote the log may have set other timers.
        logged.shard.timers.changed = set(logged.shard.timers.streams)
        return logged

    def _overflow(self, shard: _Open, parcel: bytes, input: int, timers: Timers) -> Releases[Any]:
        """Rejects the frames that a full shard has no room for."""
        reason = why_full("end long segments with max_gap and max_duration")
        rows, others = decode_for_shard(parcel)
        for key, frames in [*frames_by_stream(rows).items(), *others.items()]:
            for frame in frames:
                if has_room(shard.logged.size, bool(frame.rank)):
                    [alone] = Parcel(CheckedFrames.of([frame]), [key], [1]).encode(0)
                    yield from self._change(shard, shard.logged.receive(alone, input), timers)
                elif not frame.payload.rejected:
                    outcome = Outcome(rejections=[Rejection(frame, ShardFullError, reason)])
                    yield key, self._opener.release_of(outcome)

    def _change(self, shard: _Open, releases: Releases[Any], timers: Timers) -> Releases[Any]:
        for key, release in releases:
            for time in release.watermark_timers:
                if time not in shard.watermark_timers:
                    shard.watermark_timers.add(time)
                    timers.set(time, str(time))
            yield key, release
        timers.set_changed(shard.logged.shard.timers)
        if shard.logged.is_empty:
            shard.lease.clear()
        else:
            shard.lease.renew(self._opener.parameters)
