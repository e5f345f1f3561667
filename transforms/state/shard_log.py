"""A shard's state in Beam: a log of its events, from which its memory can be built again.

The same events in the same order give the same state, so a replay with the outputs left out
rebuilds it. When the log has grown to several times the state's size, a snapshot replaces it.
Format 4, big-endian::

    contents of an entry  u8 kind, u8 input, and by kind:
      0 snapshot  records of u32 size of the key, u8 bag, u32 size of the value, the key, the value:
                  what a stream's own bags would hold without shards. Parcels with the rows of
                  its open batch may follow.
      1 parcel    the parcel
      2 timer     i64 its time

A log is only as stable as the release rules that replay it, and their parameters. The shard's head
names both.
"""

import struct
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from beam_dataflow.cutting.rows import Row
from beam_dataflow.streaming.shards import Releases, Shard
from beam_dataflow.transforms.encoding.frame_bytes import primitives
from beam_dataflow.transforms.encoding.parcels import decode_for_shard, encode_rows
from beam_dataflow.transforms.state.bags import MemoryBag, Meter
from beam_dataflow.transforms.state.log import CHUNK_BYTES, Log
from beam_dataflow.transforms.state.opening import Opener

#: The bags that hold the head, and the recent and the old entries of the log.
SHARD_BAGS = ("head", "shelf0", "shelf1")
#: A snapshot replaces a log that is this many times as large as the state, plus the slack.
GROWTH = 3
SLACK_BYTES = 64 * 2**10
#: A runner may return the whole log in one message, and protobuf stops at 2 GiB.
MOST_SHARD_BYTES = 512 * 2**20

#: What the Python objects of a stream take in memory, and those of a row, beside their data.
_STREAM_MEMORY, _ROW_MEMORY = 3000, 280

_SNAPSHOT, _PARCEL, _TIMER = range(3)
_ENTRY, _RECORD, _TIME = struct.Struct(">BB"), struct.Struct(">IBI"), struct.Struct(">q")


def longest_log(size: int, growth: int, slack: int = 0) -> int:
    """The bytes that a log may have, if it holds a state of this size."""
    return min(growth * size + slack, size + MOST_SHARD_BYTES)


def has_room(size: int, has_flags: bool) -> bool:
    """Whether a shard of this size takes a frame or batch. A flag may well make it smaller."""
    return size <= MOST_SHARD_BYTES * (1 + has_flags)


def why_full(remedy: str) -> str:
    return (
        f"does not fit: its shard holds over {MOST_SHARD_BYTES >> 20} MiB. If the job is stuck on "
        "this, resume or update it with the pipeline option --no_shard_limit, and drain it. Then "
        f"start it afresh with a larger num_shards, or {remedy}."
    )


class LoggedShard:
    """A shard whose streams have their bags in memory. It writes each of its events to a log."""

    def __init__(self, opener: Opener, log: Log) -> None:
        self._opener, self._log, self._meter = opener, log, Meter()
        self._bags: dict[bytes, list[MemoryBag]] = defaultdict(self._new_bags)
        self._shard: Shard[Any] = Shard(lambda key: opener.open(self._bags[key]), self._bags.pop)
        self.timers = self._shard.timers

    @property
    def is_empty(self) -> bool:
        return not self._bags

    @property
    def size(self) -> int:
        """About how many bytes its streams buffer."""
        return self._meter.size + self._shard.tail_bytes

    @property
    def streams(self) -> int:
        return len(self._bags)

    @property
    def memory(self) -> int:
        return self.size + _STREAM_MEMORY * len(self._opener.inputs) * self.streams

    def receive(self, parcel: bytes, input: int) -> Releases[Any]:
        yield from self._apply(_PARCEL, input, parcel)
        yield from self._record(_PARCEL, input, parcel)

    def wake(self, now: int) -> Releases[Any]:
        yield from self._shard.wake(now)
        yield from self._record(_TIMER, 0, _TIME.pack(now))

    def snapshot(self) -> None:
        deque(self._shard.settle(), maxlen=0)
        self._log.replace([_ENTRY.pack(_SNAPSHOT, 0), *chunk] for chunk in self._chunks())
        rows: list[Row] = []
        size = 0
        for own in self._shard.open_rows():
            rows += own
            if (size := size + len(own) * len(own[0][8])) >= CHUNK_BYTES:
                self._log.add(_ENTRY.pack(_PARCEL, 0), encode_rows(rows))
                rows, size = [], 0
        if rows:
            self._log.add(_ENTRY.pack(_PARCEL, 0), encode_rows(rows))

    def hand_over(self) -> None:
        """Leaves a snapshot alone. Under other rules, replaying its rows might release a batch."""
        for key in list(self._bags):
            deque(self._shard.flush_tails(key), maxlen=0)
        self.snapshot()

    def replay(self, entries: Iterable[bytes]) -> None:
        """Takes the entries that it has not seen. All that they release has left already."""
        entries = deque(entries)
        if entries and entries[0][0] == _SNAPSHOT:
            while entries and entries[0][0] == _SNAPSHOT:
                self._restore(entries.popleft())
            for key in self._bags:
                self._shard.add(key)
        for entry in entries:
            kind, input = _ENTRY.unpack_from(entry)
            deque(self._apply(kind, input, entry[_ENTRY.size :]), maxlen=0)
        self.timers.changed.clear()

    def _apply(self, kind: int, input: int, event: bytes) -> Releases[Any]:
        if kind == _TIMER:
            return self._shard.wake(*_TIME.unpack(event))
        rows, others = decode_for_shard(event)
        # The rows of one block share their meta.
        metas = {id(row[7]): row[7] for row in rows if row[7] is not None}
        overhead = _ROW_MEMORY + (sum(map(_memory_of, metas.values())) // len(rows) if metas else 0)
        return self._shard.receive(rows, others, input, overhead)

    def _new_bags(self) -> list[MemoryBag]:
        return [MemoryBag(self._meter) for _ in self._opener.bag_names]

    def _record(self, kind: int, input: int, event: bytes) -> Releases[Any]:
        longest = longest_log(self.size, GROWTH, SLACK_BYTES)
        if self.is_empty or self._log.size + len(event) > longest:
            yield from self._shard.settle()
            self.snapshot()
        else:
            self._log.add(_ENTRY.pack(kind, input), event)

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

    def _restore(self, chunk: bytes) -> None:
        at = _ENTRY.size
        while at < len(chunk):
            key_size, number, size = _RECORD.unpack_from(chunk, at)
            value = at + _RECORD.size + key_size
            self._bags[chunk[value - key_size : value]][number].add(chunk[value : value + size])
            at = value + size


def _memory_of(meta: Any) -> int:
    """About how many bytes a decoded meta takes. It may refer to itself."""
    total, parts = 0, [meta]
    seen: set[int] = set()
    while parts:
        part = parts.pop()
        if isinstance(part, str | bytes | int | float | None):
            total += sys.getsizeof(part)
        elif not isinstance(part, dict | list | tuple):
            total += int(primitives.estimate_size(part))
        elif id(part) not in seen:
            seen.add(id(part))
            total += sys.getsizeof(part)
            parts += (*part, *part.values()) if isinstance(part, dict) else part
    return total
