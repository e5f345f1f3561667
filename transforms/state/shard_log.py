"""A shard's state in Beam: a log of its events, from which its memory can be built again.

The same events in the same order give the same state, so a replay with the outputs left out
rebuilds it. When the log has grown to several times the state's size, a snapshot replaces it.
Format 1, big-endian::

    head       u8 version, u64 num_shards, 16 bytes of token,
               and for each input i64 max_delay and i64 idle_time, under which the log was written
    log entry  u8 version, u64 serial, u8 kind, u8 input, and by kind:
      0 snapshot  records of u32 size of the key, u8 bag, u32 size of the value, the key, the value:
                  what a stream's own bags would hold without shards
      1 parcel    the parcel
      2 timer     i64 its time

Bags keep no order, so entries are numbered. A log is only as stable as the release rules that
replay it: a change to those needs a new version here, and the old rules for the old logs.
"""

import dataclasses
import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_dataflow.cutting.pairing import Inputs
from beam_dataflow.streaming.memory import MemoryStore, Meter
from beam_dataflow.streaming.nodes import WaitingRoom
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
#: A snapshot is cut into entries of about this size, far below what any runner takes in one.
CHUNK_BYTES = 4 * 2**20

_SNAPSHOT, _PARCEL, _TIMER = range(3)
_HEAD, _DELAYS = struct.Struct(">BQ16s"), struct.Struct(">qq")
_ENTRY, _RECORD, _TIME = struct.Struct(">BQBB"), struct.Struct(">IBI"), struct.Struct(">q")
#: About what a stream takes in a snapshot beside its rows.
_STREAM_BYTES = 300


class Head(NamedTuple):
    num_shards: int
    token: bytes
    #: The parameters that may change when a job is restored, for each input.
    delays: list[tuple[int, ...]]

    def encode(self) -> bytes:
        delays = [_DELAYS.pack(*each) for each in self.delays]
        return b"".join((_HEAD.pack(SHARD.version, self.num_shards, self.token), *delays))

    @staticmethod
    def decode(encoded: bytes) -> "Head":
        SHARD.check(encoded[0])
        _, num_shards, token = _HEAD.unpack_from(encoded)
        return Head(num_shards, token, list(_DELAYS.iter_unpack(encoded[_HEAD.size :])))


def delays_of(inputs: Inputs) -> list[tuple[int, ...]]:
    return [(each.max_delay, each.idle_time) if each else (0, 0) for each in inputs]


def with_delays(binding: Binding, delays: list[tuple[int, ...]]) -> Binding:
    inputs = [
        each and dataclasses.replace(each, max_delay=max_delay, idle_time=idle_time)
        for each, (max_delay, idle_time) in zip(binding.inputs, delays, strict=True)
    ]
    return dataclasses.replace(binding, inputs=inputs)


class LoggedShard:
    """A shard in memory that writes each of its events to a log."""

    def __init__(self, binding: Binding, log: Iterable[bytes]) -> None:
        self._binding, self._meter = binding, Meter()
        self._states: dict[bytes, Any] = {}
        self.shard = Shard(self._start, self._states.pop)
        self._serial = self._log_bytes = 0
        #: What the last snapshot had beyond its estimate: metas, and a node's waiting batches.
        self._unmetered = 0
        self._replay(sorted(log))

    @property
    def is_empty(self) -> bool:
        return not self._states

    @property
    def size(self) -> int:
        """About how large a snapshot would be."""
        rows = self._meter.size + self.shard.tail_bytes
        return rows + _STREAM_BYTES * len(self._states) + self._unmetered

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

    def _record(self, kind: int, input: int, event: bytes, log: Bag) -> Releases:
        if self.is_empty or self._log_bytes + len(event) > GROWTH * self.size + SLACK_BYTES:
            yield from self.shard.catch_up()
            self.snapshot(log)
        else:
            log.add(self._entry(kind, input, event))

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
            self._states[key] = State(stores, WaitingRoom() if self._binding.is_node else None)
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
