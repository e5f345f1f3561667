"""Keeps shards in this process's memory between bundles. Losing one only costs a replay."""

import logging
import threading
import time

from beam_dataflow.transforms.state.shard_log import LoggedShard

MOST_BYTES = 2**30
#: A shard that has had no bundle for so long has probably moved to another worker.
MOST_SECONDS = 120

_LOGGER = logging.getLogger(__name__)


class ShardCache:
    """A shard is filed under the token of the state that it mirrors, and leaves when it is used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: Each shard, its size and when it came, the oldest first.
        self._entries: dict[bytes, tuple[LoggedShard, int, float]] = {}
        self._size = 0
        self._has_warned = False

    def take(self, token: bytes) -> LoggedShard | None:
        with self._lock:
            return self._pop(token) if token in self._entries else None

    def put(self, token: bytes, shard: LoggedShard) -> None:
        now = time.monotonic()
        with self._lock:
            if token in self._entries:
                self._pop(token)
            self._entries[token] = shard, shard.size, now
            self._size += shard.size
            # The newest stays whatever its size: each of its bundles would load it anyway.
            while (oldest := next(iter(self._entries))) != token:
                _, _, since = self._entries[oldest]
                if now - since < MOST_SECONDS:
                    if self._size <= MOST_BYTES:
                        break
                    self._warn()
                self._pop(oldest)

    def _pop(self, token: bytes) -> LoggedShard:
        shard, size, _ = self._entries.pop(token)
        self._size -= size
        return shard

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _LOGGER.warning(
                "This worker's shards buffer over %d MiB, so some are read from state again for "
                "each bundle, which is slow. Add workers, or end long segments with max_duration.",
                MOST_BYTES >> 20,
            )


#: Runners make copies of a step as they please, so the cache belongs to the process.
CACHE = ShardCache()
