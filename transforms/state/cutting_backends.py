"""The two ways to keep a cutter's streams in state: each under its own key, or many in a shard.

Both give what the streams release, each with its stream's key.
"""

from collections.abc import Sequence
from typing import Any

from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.outcomes import Outcome, Rejection
from beam_dataflow.cutting.rows import frames_by_stream
from beam_dataflow.errors import ShardFullError
from beam_dataflow.streaming.shards import Live, Releases
from beam_dataflow.transforms.encoding.frame_bytes import decode_frames
from beam_dataflow.transforms.encoding.keys import SHARD_PREFIX
from beam_dataflow.transforms.encoding.parcels import Parcel, decode_for_shard
from beam_dataflow.transforms.encoding.versions import SHARD
from beam_dataflow.transforms.state.backends import OpenShard, ShardBackend, Sharding
from beam_dataflow.transforms.state.bags import Bag, CachedBag
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.shard_cache import Cached, Lease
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

    def finish(self) -> list[Cached]:
        self._streams.clear()
        return []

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


class CuttingShardBackend(ShardBackend[LoggedShard]):
    def __init__(self, sharding: Sharding, opener: Opener) -> None:
        super().__init__(sharding, SHARD, opener.parameters)
        self._opener = opener

    def receive(
        self, key: bytes, parcel: bytes, input: int, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        opened = self._opened.get(key) or self._open(key, timers, self._own(bags))
        if self._sharding.is_limited and not has_room(opened.shard.size, False):
            return self._overflow(opened, parcel, input, timers)
        return self._change(opened, opened.shard.receive(parcel, input), timers)

    def wake(
        self, key: bytes, now: int, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Releases[Any]:
        if not key.startswith(SHARD_PREFIX):
            raise changed("without num_shards", f"num_shards={self._sharding.num_shards}")
        opened = self._opened.get(key) or self._open(key, timers, self._own(bags))
        opened.watermark_timers.discard(now)
        if opened.shard.timers.is_due(now):
            yield from self._change(opened, opened.shard.wake(now), timers)

    def _own(self, bags: Sequence[Bag]) -> list[Bag]:
        """Those of the step's bags that a shard uses."""
        named = dict(zip(self._opener.bag_names, bags, strict=False))
        return [named[name] for name in SHARD_BAGS]

    def _load(self, lease: Lease, timers: Timers) -> LoggedShard:
        if not lease.is_behind:
            return lease.copy or LoggedShard(self._opener, lease.log)
        shard = self._caught_up(lease)
        timers.set_changed(shard.timers)
        return shard

    def _caught_up(self, lease: Lease) -> LoggedShard:
        opener, head = self._opener, lease.head
        entries, goes_on = lease.catch_up(self._sharding.counts, opener.parameters)
        if goes_on:
            lease.copy.replay(entries)
            return lease.copy
        if head and (head.version, head.parameters) != (SHARD.version, opener.parameters):
            # Only the rules and parameters that wrote a log can replay it. Any read a snapshot.
            writer = LoggedShard(opener.writer_of(head), lease.log)
            writer.replay(entries)
            writer.hand_over()
            entries = list(lease.log.newest_first())[::-1]
        shard = LoggedShard(opener, lease.log)
        shard.replay(entries)
        # The release or the parameters that wrote the log may have set other timers.
        shard.timers.changed = set(shard.timers.streams)
        return shard

    def _overflow(
        self, opened: OpenShard[LoggedShard], parcel: bytes, input: int, timers: Timers
    ) -> Releases[Any]:
        """Rejects the frames that a full shard has no room for."""
        reason = why_full("end long segments with max_gap and max_duration")
        rows, others = decode_for_shard(parcel)
        for key, frames in [*frames_by_stream(rows).items(), *others.items()]:
            for frame in frames:
                if has_room(opened.shard.size, bool(frame.rank)):
                    [alone] = Parcel(CheckedFrames.of([frame]), [key], [1]).encode(0)
                    yield from self._change(opened, opened.shard.receive(alone, input), timers)
                elif not frame.payload.rejected:
                    outcome = Outcome(rejections=[Rejection(frame, ShardFullError, reason)])
                    yield key, self._opener.release_of(outcome)

    def _change(
        self, opened: OpenShard[LoggedShard], releases: Releases[Any], timers: Timers
    ) -> Releases[Any]:
        watermark_timers = []
        for key, release in releases:
            watermark_timers += release.watermark_timers
            yield key, release
        self._conclude(opened, watermark_timers, timers)
