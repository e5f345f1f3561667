"""Many streams under one set of timers."""

import heapq
from collections.abc import Callable
from typing import Any

from beam_dataflow.cutting.rows import Row
from beam_dataflow.streaming.releasing import NOTHING

#: Streams' keys, each with some of its rows.
Parts = list[tuple[bytes, list[Row]]]


class Shard:
    """Hands rows and timers to its streams. The same calls in the same order give the same state.

    Each call returns the streams' releases, with their keys. After it, the caller sets the timers
    in ``changed`` that are in ``timers``, clears the others, and empties ``changed``.

    Args:
        start: Gives a ``Stream`` or a ``Node`` for a key.
        forget: Is told of each key that has no state any more.
    """

    def __init__(self, start: Callable[[bytes], Any], forget: Callable[[bytes], object]) -> None:
        self._start, self._forget = start, forget
        self._streams: dict[bytes, Any] = {}
        #: The streams that are due at each time. They share one timer.
        self.timers: dict[int, set[bytes]] = {}
        self.changed: set[int] = set()
        #: A heap of those times, and of some that no stream needs any more.
        self._times: list[int] = []

    def add(self, key: bytes) -> Any:
        stream = self._streams[key] = self._start(key)
        if stream.timer is not None:
            self._move(key, None, stream.timer)
        return stream

    def receive(self, parts: Parts, input: int) -> list[tuple[bytes, Any]]:
        releases, streams = [], self._streams
        for key, rows in parts:
            stream = streams.get(key) or self.add(key)
            before = stream.timer
            release = stream.receive(rows, input)
            if release is not NOTHING:
                releases.append((key, release))
            if (after := stream.timer) != before or after is None:
                self._move(key, before, after)
        return releases

    def wake(self, now: int) -> list[tuple[bytes, Any]]:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        due: list[bytes] = []
        while self._times and self._times[0] <= now:
            if (time := heapq.heappop(self._times)) in self.timers:
                due += sorted(self.timers.pop(time))
                self.changed.add(time)
        releases = []
        for key in due:
            stream = self._streams[key]
            releases.append((key, stream.wake(now)))
            self._move(key, None, stream.timer)
        return releases

    def _move(self, key: bytes, before: int | None, after: int | None) -> None:
        timers = self.timers
        if before is not None:
            timers[before].remove(key)
            if not timers[before]:
                del timers[before]
                self.changed.add(before)
        if after is None:
            del self._streams[key]
            self._forget(key)
        elif after in timers:
            timers[after].add(key)
        else:
            timers[after] = {key}
            self.changed.add(after)
            heapq.heappush(self._times, after)
            if len(self._times) > 2 * len(timers) + 64:
                self._times = sorted(timers)
