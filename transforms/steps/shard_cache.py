"""Keeps shards in this process's memory between bundles. Losing one only costs a replay."""

import logging
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from beam_dataflow.transforms.state.shard_log import LoggedShard

MOST_BYTES = 2**30
#: A shard that has had no bundle for so long has probably moved to another worker.
MOST_SECONDS = 120
#: Replays are normal after a restore, so they are judged over this many requests for a shard.
RECENT_REQUESTS = 200

_LOGGER = logging.getLogger(__name__)


class _Entry(NamedTuple):
    #: That of the state which the shard mirrors.
    token: bytes
    shard: LoggedShard
    memory: int
    since: float


class ShardCache:
    """Has one entry at most for each name: a step and one of its shards."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The oldest first.
        self._entries: dict[Hashable, _Entry] = {}
        self._memory = 0
        self._misses: deque[bool] = deque(maxlen=RECENT_REQUESTS)
        self._warnings: set[str] = set()

    def take(self, name: Hashable, token: bytes) -> LoggedShard | None:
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

    def put(self, name: Hashable, token: bytes, shard: LoggedShard) -> None:
        entry = _Entry(token, shard, shard.memory, time.monotonic())
        with self._lock:
            self._pop(name)
            self._entries[name] = entry
            self._memory += entry.memory
            while self._entries:
                oldest = next(iter(self._entries))
                if entry.since - self._entries[oldest].since <= MOST_SECONDS:
                    if self._memory <= MOST_BYTES:
                        break
                    self._warn_once(
                        f"This worker's shards take over {MOST_BYTES >> 20} MiB, so some are read "
                        "from state again for each bundle, which is slow. Add workers, or end long "
                        "segments with max_duration."
                    )
                self._pop(oldest)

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
