"""Keeps shards in this process's memory between bundles. Losing one only costs a replay.

A token makes that safe. A bundle takes the shard of the state's token out of the cache, or else
rebuilds it from its log. It writes a new token, and files the shard under that once it has
finished. After a failed bundle, a restore or a move, the state's token finds nothing.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from beam_dataflow.cutting.outcomes import SHARD_REPLAYS, Counts
from beam_dataflow.transforms.state.bags import Bag, refill
from beam_dataflow.transforms.state.shard_head import Head, changed
from beam_dataflow.transforms.state.versions import SHARD

MOST_BYTES = 2**30
#: A shard that has had no bundle for so long has probably moved to another worker.
MOST_SECONDS = 120
#: Replays are normal after a restore, so they are judged over this many requests for a shard.
RECENT_REQUESTS = 200

_LOGGER = logging.getLogger(__name__)


class Cached(Protocol):
    @property
    def memory(self) -> int: ...


class _Entry(NamedTuple):
    #: That of the state which the shard mirrors.
    token: bytes
    shard: Cached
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
        self._warnings: set[str] = set()

    def take(self, name: Hashable, token: bytes) -> Any:
        """Removes a shard, and gives it if it mirrors the state that has this token."""
        with self._lock:
            entry = self._pop(name)
            shard = entry.shard if entry and entry.token == token else None
            self._misses.append(shard is None)
            if shard is None and 2 * sum(self._misses) > RECENT_REQUESTS:
                self._warn_once(
                    "Most bundles have to rebuild their shard from state, which is about ten times "
                    "as slow. Keep each key in one Python process: on Flink, leave out "
                    "--load_balance_bundles. The counter shard_replays shows how often it happens."
                )
            return shard

    def put(self, name: Hashable, token: bytes, shard: Cached, more_seconds: float = 0) -> None:
        now = time.monotonic()
        entry = _Entry(token, shard, shard.memory, now + MOST_SECONDS + more_seconds)
        with self._lock:
            self._pop(name)
            for moved in [each for each, old in self._entries.items() if old.until < now]:
                self._pop(moved)
            self._entries[name] = entry
            self._memory += entry.memory
            while self._memory > MOST_BYTES:
                self._warn_once(
                    f"This worker's shards take over {MOST_BYTES >> 20} MiB, so some are read "
                    "from state again for each bundle, which is slow. Add workers, or end long "
                    "segments with max_duration."
                )
                self._pop(next(iter(self._entries)))

    def _pop(self, name: Hashable) -> _Entry | None:
        if entry := self._entries.pop(name, None):
            self._memory -= entry.memory
        return entry

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _LOGGER.warning(message)


#: Runners make copies of a step as they please, so the cache belongs to the process.
CACHE = ShardCache()


class Lease:
    """One bundle's hold on a shard. ``name`` is that of its step, and its key."""

    def __init__(self, name: Hashable, head_bag: Bag, num_shards: int, counts: Counts) -> None:
        self._name, self._bag, self._num_shards = name, head_bag, num_shards
        self._is_renewed = False
        #: None while the shard has no state.
        self.head = next(map(Head.decode, list(head_bag.read())), None)
        #: What this process has in memory, if that mirrors the state.
        self.cached: Any = None
        if self.head:
            if self.head.num_shards != num_shards:
                raise changed(f"with num_shards={self.head.num_shards}", f"num_shards={num_shards}")
            self.cached = CACHE.take(name, self.head.token)
            if self.cached is None:
                counts[SHARD_REPLAYS] += 1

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
        if self.head:
            CACHE.put(self._name, self.head.token, shard, more_seconds)
