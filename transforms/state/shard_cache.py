"""Keeps shards in this process's memory between bundles. Losing one only costs a replay.

A token makes that safe. Each bundle that changes a shard writes a new token into its state, and
files its copy under that token once it has finished. If the state has another token, some other
process has had the shard, or a bundle has failed. The shard's log then shows what the copy lacks.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from beam_dataflow.cutting.outcomes import SHARD_CATCH_UPS, SHARD_REPLAYS, Counts
from beam_dataflow.streaming.timers import SharedTimers
from beam_dataflow.transforms.encoding.versions import SHARD, Format
from beam_dataflow.transforms.state.bags import Bag, refill
from beam_dataflow.transforms.state.log import Log
from beam_dataflow.transforms.state.shard_head import Head, changed
from beam_dataflow.warning import Warner

MOST_BYTES = 2**30
#: A shard that has had no bundle for so long has probably moved to another worker.
MOST_SECONDS = 120
#: Replays are normal after a restore, so they are judged over this many requests for a shard.
RECENT_REQUESTS = 200


class Cached(Protocol):
    """A shard in memory."""

    @property
    def memory(self) -> int: ...

    @property
    def size(self) -> int:
        """The bytes that count towards its limit."""

    @property
    def streams(self) -> int: ...

    @property
    def is_empty(self) -> bool: ...

    @property
    def timers(self) -> SharedTimers: ...


class _Entry(NamedTuple):
    #: That of the state which the shard mirrors.
    token: bytes
    shard: Cached
    log: Log
    memory: int
    until: float


class ShardCache:
    """Has one entry at most for each name: a step and one of its shards."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The oldest first.
        self._entries: dict[Hashable, _Entry] = {}
        self._memory = 0
        self._misses: deque[bool] = deque(maxlen=RECENT_REQUESTS)
        self._warner = Warner()

    def take(self, name: Hashable, token: bytes) -> _Entry | None:
        """Removes a copy. ``token`` is that of the state."""
        with self._lock:
            entry = self._pop(name)
            self._misses.append(not entry or entry.token != token)
            if self._misses[-1] and 2 * sum(self._misses) > RECENT_REQUESTS:
                self._warner.once(
                    "Most bundles find that another process has had their shard, so each process "
                    "repeats the others' work. To keep a key in one process, leave out "
                    "--load_balance_bundles on Flink, or give Dataflow "
                    "--experiments=no_use_multiple_sdk_containers."
                )
            return entry

    def put(
        self, name: Hashable, token: bytes, shard: Cached, log: Log, more_seconds: float = 0
    ) -> None:
        now = time.monotonic()
        entry = _Entry(token, shard, log, shard.memory, now + MOST_SECONDS + more_seconds)
        with self._lock:
            self._pop(name)
            for moved in [each for each, old in self._entries.items() if old.until < now]:
                self._pop(moved)
            self._entries[name] = entry
            self._memory += entry.memory
            while self._memory > MOST_BYTES:
                self._warner.once(
                    f"This worker's shards take over {MOST_BYTES >> 20} MiB, so some are read "
                    "from state again for each bundle, which is slow. Add workers, or end long "
                    "segments with max_duration."
                )
                self._pop(next(iter(self._entries)))

    def _pop(self, name: Hashable) -> _Entry | None:
        if entry := self._entries.pop(name, None):
            self._memory -= entry.memory
        return entry


#: Runners make copies of a step as they please, so the cache belongs to the process.
CACHE = ShardCache()


class Lease:
    """One bundle's hold on a shard.

    Args:
        name: That of its step, and its key.
        bags: Its head, and the recent and the old entries of its log.

    Attributes:
        head: None while the shard has no state.
        copy: What this process has in memory, or None.
    """

    def __init__(
        self, name: Hashable, bags: Sequence[Bag], format: Format, num_shards: int
    ) -> None:
        self._name, self._bag, self._num_shards = name, bags[0], num_shards
        self._is_renewed = False
        self.head = head = next(map(Head.decode, list(self._bag.read())), None)
        if head and head.num_shards != num_shards:
            raise changed(f"with num_shards={head.num_shards}", f"num_shards={num_shards}")
        entry = CACHE.take(name, head.token) if head else None
        self.copy: Any = entry and entry.shard
        self.is_behind = bool(head and not (entry and entry.token == head.token))
        self.log = entry.log if entry else Log(format)
        self.log.open(*bags[1:])

    def catch_up(self, counts: Counts, parameters: bytes = b"") -> tuple[list[bytes], bool]:
        """As ``Log.catch_up``. Call it if the copy is behind."""
        entries, goes_on = self.log.catch_up()
        counts[SHARD_CATCH_UPS if goes_on else SHARD_REPLAYS] += 1
        self.renew(parameters)  # Entries may have moved, which no other copy knows.
        return entries, goes_on

    def renew(self, parameters: bytes = b"") -> None:
        """Call it when the shard has changed."""
        if not self._is_renewed:
            self.head = Head(SHARD.version, self._num_shards, os.urandom(16), parameters)
            self._is_renewed = True
            refill(self._bag, [self.head.encode()])

    def clear(self) -> None:
        """Call it when the shard has become empty."""
        self._bag.clear()
        self.head, self._is_renewed = None, False

    def give_back(self, shard: Cached, more_seconds: float = 0) -> None:
        """Call it when the bundle has finished."""
        self.log.close()
        if self.head:
            CACHE.put(self._name, self.head.token, shard, self.log, more_seconds)
