"""A shard's state in Beam: a log of its events, from which its memory can be built again.

The same events in the same order give the same state, so a replay with the outputs left out
rebuilds it. When the log has grown to several times the state's size, a snapshot replaces it.
Formats 1 and 2, big-endian::

    log entry  u8 version, u64 serial, u8 kind, u8 input, and by kind:
      0 snapshot  records of u32 size of the key, u8 bag, u32 size of the value, the key, the value:
                  what a stream's own bags would hold without shards
      1 parcel    the parcel
      2 timer     i64 its time

Bags keep no order, so entries are numbered. A log is only as stable as the release rules that
replay it, and their parameters. The shard's head names both.
"""

import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from beam_dataflow.streaming.memory import MemoryRoom, MemoryStore, Meter, memory_of
from beam_dataflow.streaming.shards import Releases, Shard
from beam_dataflow.transforms.state.bags import Bag, ListBag, refill
from beam_dataflow.transforms.state.bindings import Binding, State
from beam_dataflow.transforms.state.parcels import decode_parcel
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

_SNAPSHOT, _PARCEL, _TIMER = range(3)
_ENTRY, _RECORD, _TIME = struct.Struct(">BQBB"), struct.Struct(">IBI"), struct.Struct(">q")
#: About what a stream takes in a snapshot beside its rows.
_STREAM_BYTES = 300


class LoggedShard:
    """A shard in memory that writes each of its events to a log."""

    def __init__(self, binding: Binding, log: Iterable[bytes]) -> None:
        self._binding, self._meter = binding, Meter()
        self._states: dict[bytes, Any] = {}
        self.shard = Shard(self._start, self._states.pop)
        self._serial = self._log_bytes = 0
        #: What the last snapshot had beyond its estimate: metas, and restored batches that wait.
        self._unmetered = 0
        #: The memory that it took when it was last measured, and its size at that time.
        self._measured = 0, 0
        self._replay(sorted(log))

    @property
    def is_empty(self) -> bool:
        return not self._states

    @property
    def size(self) -> int:
        """About how large a snapshot would be."""
        rows = self._meter.size + self.shard.tail_bytes
        return rows + _STREAM_BYTES * len(self._states) + self._unmetered

    @property
    def memory(self) -> int:
        """About how many bytes its objects take. For tiny frames that is many times its size."""
        size = max(self.size - self._unmetered, 1)
        if size > 2 * self._measured[1]:
            self._measured = memory_of(self.shard), size
        memory, then = self._measured
        return memory * size // then

    def receive(self, parcel: bytes, input: int, log: Bag) -> Releases:
        yield from self.shard.receive(decode_parcel(parcel), input)
        yield from self._record(_PARCEL, input, parcel, log)

    def wake(self, now: int, log: Bag) -> Releases:
        yield from self.shard.wake(now)
        yield from self._record(_TIMER, 0, _TIME.pack(now), log)

    def snapshot(self, log: Bag) -> None:
        deque(self.shard.catch_up(), maxlen=0)
        self._serial = self._log_bytes = self._unmetered = 0
        refill(log, [self._entry(_SNAPSHOT, 0, *chunk) for chunk in self._chunks()])
        self._unmetered = max(0, self._log_bytes - self.size)
        self._measured = 0, 0

    def _record(self, kind: int, input: int, event: bytes, log: Bag) -> Releases:
        longest = min(GROWTH * self.size + SLACK_BYTES, MOST_LOG_BYTES)
        if self.is_empty or self._log_bytes + len(event) > longest:
            yield from self.shard.catch_up()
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

    def _start(self, key: bytes) -> Any:
        return self._binding.start(self._state(key))

    def _state(self, key: bytes) -> Any:
        if key not in self._states:
            stores = [MemoryStore(self._meter) for _ in self._binding.inputs]
            room = MemoryRoom(self._meter) if self._binding.is_node else None
            self._states[key] = State(stores, room)
        return self._states[key]

    def _bags(self) -> list[ListBag]:
        return [ListBag() for _ in self._binding.bags]

    def _chunks(self) -> Iterator[list[bytes]]:
        chunk: list[bytes] = []
        size = 0
        for key, state in self._states.items():
            stored = self._binding.on_bags(bags := self._bags())
            for store, cells in zip(state.stores, stored.stores, strict=True):
                store.copy_to(cells)
            if state.room:
                state.room.copy_to(stored.room)
            for number, bag in enumerate(bags):
                for value in bag:
                    chunk += _RECORD.pack(len(key), number, len(value)), key, value
                    if (size := size + len(value)) >= CHUNK_BYTES:
                        yield chunk
                        chunk, size = [], 0
        if chunk:
            yield chunk

    def _replay(self, log: list[bytes]) -> None:
        chunks, events = [], []
        for entry in log:
            SHARD.check(entry[0])
            _, _, kind, input = _ENTRY.unpack_from(entry)
            if kind == _SNAPSHOT:
                chunks.append(entry)
            else:
                events.append((kind, input, entry))
        self._restore(chunks)
        self._unmetered = max(0, sum(map(len, chunks)) - self.size)
        for kind, input, entry in events:
            if kind == _PARCEL:
                releases = self.shard.receive(decode_parcel(entry[_ENTRY.size :]), input)
            else:
                releases = self.shard.wake(*_TIME.unpack_from(entry, _ENTRY.size))
            deque(releases, maxlen=0)
        self._serial, self._log_bytes = len(log), sum(map(len, log))
        self.shard.changed.clear()  # The runner has these timers already.

    def _restore(self, chunks: list[bytes]) -> None:
        streams: dict[bytes, list[ListBag]] = defaultdict(self._bags)
        for chunk in chunks:
            at = _ENTRY.size
            while at < len(chunk):
                key_size, number, size = _RECORD.unpack_from(chunk, at)
                value = at + _RECORD.size + key_size
                streams[chunk[value - key_size : value]][number].add(chunk[value : value + size])
                at = value + size
        for key, bags in streams.items():
            state, stored = self._state(key), self._binding.on_bags(bags)
            for store, cells in zip(state.stores, stored.stores, strict=True):
                store.move_from(cells)
            if stored.room:
                stored.room.copy_to(state.room)
            self.shard.add(key)
