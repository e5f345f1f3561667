"""A shard's state in Beam: a log of its events, from which its memory can be built again.

The same events in the same order give the same state, so a replay with the outputs left out
rebuilds it. When the log has grown to several times the state's size, a snapshot replaces it.
Formats 1 to 4, big-endian::

    log entry  u8 version, u64 serial, u8 kind, u8 input, and by kind:
      0 snapshot  records of u32 size of the key, u8 bag, u32 size of the value, the key, the value:
                  what a stream's own bags would hold without shards
      1 parcel    the parcel
      2 timer     i64 its time

Bags keep no order, so entries are numbered. A log is only as stable as the release rules that
replay it, and their parameters. The shard's head names both.
"""

import gc
import struct
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from beam_dataflow.cutting.checked import FRAME_BYTES
from beam_dataflow.streaming.shards import Releases, Shard
from beam_dataflow.transforms.state.bags import Bag, MemoryBag, Meter, refill
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.parcels import Parcel
from beam_dataflow.transforms.state.versions import SHARD

#: The bags that hold the head and the log.
SHARD_BAGS = ("head", "shelf0")
#: A snapshot replaces a log that is this many times as large as the state, plus the slack.
GROWTH = 3
SLACK_BYTES = 64 * 2**10
#: A runner may return the whole log in one message, and protobuf stops at 2 GiB.
MOST_LOG_BYTES = 2**30
MOST_SHARD_BYTES = MOST_LOG_BYTES // 2
#: A snapshot is cut into entries of about this size, far below what any runner takes in one.
CHUNK_BYTES = 4 * 2**20

#: What the Python objects of a stream take in memory, and those of a payload, beside their data.
_STREAM_MEMORY, _PAYLOAD_MEMORY = 3000, 120

_SNAPSHOT, _PARCEL, _TIMER = range(3)
_ENTRY, _RECORD, _TIME = struct.Struct(">BQBB"), struct.Struct(">IBI"), struct.Struct(">q")


class LoggedShard:
    """A shard whose streams have their bags in memory. It writes each of its events to a log."""

    def __init__(self, opener: Opener, log: Iterable[bytes]) -> None:
        self._opener, self._meter = opener, Meter()
        self._bags: dict[bytes, list[MemoryBag]] = defaultdict(self._new_bags)
        self.shard: Shard[Any] = Shard(lambda key: opener.open(self._bags[key]), self._bags.pop)
        self._serial = self._log_bytes = 0
        self._replay(sorted(log))

    @property
    def is_empty(self) -> bool:
        return not self._bags

    @property
    def size(self) -> int:
        """About how many bytes its streams buffer."""
        return self._meter.size + self.shard.tail_bytes

    @property
    def memory(self) -> int:
        return self.size + _STREAM_MEMORY * len(self._opener.inputs) * len(self._bags)

    def receive(self, parcel: bytes, input: int, log: Bag) -> Releases[Any]:
        yield from self._apply(_PARCEL, input, parcel)
        yield from self._record(_PARCEL, input, parcel, log)

    def wake(self, now: int, log: Bag) -> Releases[Any]:
        yield from self.shard.wake(now)
        yield from self._record(_TIMER, 0, _TIME.pack(now), log)

    def snapshot(self, log: Bag) -> None:
        deque(self.shard.flush_tails(), maxlen=0)
        self._serial = self._log_bytes = 0
        refill(log, (self._entry(_SNAPSHOT, 0, *chunk) for chunk in self._chunks()))

    def _apply(self, kind: int, input: int, event: bytes) -> Releases[Any]:
        if kind == _TIMER:
            return self.shard.wake(*_TIME.unpack(event))
        parcel = Parcel.decode(event)
        payloads = set(parcel.frames.payloads)
        metas = [each.meta for each in payloads if each.meta is not None]
        objects = _PAYLOAD_MEMORY * len(payloads) + _memory_of(metas)
        overhead = FRAME_BYTES + objects // len(parcel.frames)
        return self.shard.receive(parcel.frames, parcel.streams(), input, overhead)

    def _new_bags(self) -> list[MemoryBag]:
        return [MemoryBag(self._meter) for _ in self._opener.bag_names]

    def _record(self, kind: int, input: int, event: bytes, log: Bag) -> Releases[Any]:
        longest = min(GROWTH * self.size + SLACK_BYTES, MOST_LOG_BYTES)
        if self.is_empty or self._log_bytes + len(event) > longest:
            yield from self.shard.flush_tails()
            self.snapshot(log)
        else:
            log.add(self._entry(kind, input, event))
        # A timer only makes a shard smaller, and must get through so that the job can be drained.
        if kind == _PARCEL and self.size > MOST_SHARD_BYTES:
            raise ValueError(
                f"A shard buffers over {MOST_SHARD_BYTES >> 20} MiB, which a runner could not read "
                "back. Drain the job, and start it with a larger num_shards or with none. Or "
                "buffer less: end long segments with max_duration, and lower max_delay."
            )

    def _entry(self, kind: int, input: int, *contents: bytes) -> bytes:
        entry = b"".join((_ENTRY.pack(SHARD.version, self._serial, kind, input), *contents))
        self._serial += 1
        self._log_bytes += len(entry)
        return entry

    def _chunks(self) -> Iterator[list[bytes]]:
        chunk: list[bytes] = []
        size = 0
        for key, bags in self._bags.items():
            for number, bag in enumerate(bags):
                for value in bag.read():
                    chunk += _RECORD.pack(len(key), number, len(value)), key, value
                    if (size := size + len(value)) >= CHUNK_BYTES:
                        yield chunk
                        chunk, size = [], 0
        if chunk:
            yield chunk

    def _replay(self, log: list[bytes]) -> None:
        events = []
        for entry in log:
            SHARD.check(entry[0])
            _, _, kind, input = _ENTRY.unpack_from(entry)
            if kind == _SNAPSHOT:
                self._restore(entry)
            else:
                events.append((kind, input, entry))
        for key in self._bags:
            self.shard.add(key)
        for kind, input, entry in events:
            deque(self._apply(kind, input, entry[_ENTRY.size :]), maxlen=0)  # All that has left.
        self._serial, self._log_bytes = len(log), sum(map(len, log))
        # The release or the parameters that wrote the log may have set other timers.
        self.shard.timers.changed = set(self.shard.timers.streams)

    def _restore(self, chunk: bytes) -> None:
        at = _ENTRY.size
        while at < len(chunk):
            key_size, number, size = _RECORD.unpack_from(chunk, at)
            value = at + _RECORD.size + key_size
            self._bags[chunk[value - key_size : value]][number].add(chunk[value : value + size])
            at = value + size


def _memory_of(found: list[object]) -> int:
    """The bytes of all objects that can be reached from these, short of code."""
    seen: set[int] = set()
    total = 0
    while found:
        new = {id(each): each for each in found if id(each) not in seen}
        seen.update(new)
        data = [o for o in new.values() if not isinstance(o, (type, FunctionType, ModuleType))]
        total += sum(map(sys.getsizeof, data))
        found = gc.get_referents(*data)
    return total
