"""Many streams under one set of timers."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from beam_dataflow.cutting.rows import ROW_BYTES, Fields, Row, as_rows
from beam_dataflow.streaming.tails import Tail

#: Some rows of many streams: their keys, how many rows each has, and all rows in that order.
Parcel = tuple[Sequence[bytes], Sequence[int], Iterator[Fields]]
#: What streams release, each with its key. It is lazy, so that rows are freed as batches leave.
Releases = Iterator[tuple[bytes, Any]]


class Shard:
    """Hands rows and timers to its streams. The same calls in the same order give the same state.

    Once it has used up a call's releases, the caller sets the timers in ``changed`` that are in
    ``timers``, clears the others, and empties ``changed``.

    Args:
        start: Gives a ``Stream`` or a ``Node`` for a key.
        forget: Is told of each key that has no state any more.
    """

    def __init__(self, start: Callable[[bytes], Any], forget: Callable[[bytes], object]) -> None:
        self._start, self._forget = start, forget
        self._streams: dict[bytes, Any] = {}
        #: For each input, by key.
        self._tails: dict[int, dict[bytes, Tail]] = defaultdict(dict)
        #: The size of the rows in them.
        self.tail_bytes = 0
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

    def receive(self, parcel: Parcel, input: int) -> Releases:
        tails, (keys, counts, fields) = self._tails[input], parcel
        for key, count in zip(keys, counts, strict=True):
            part = [next(fields)] if count == 1 else list(islice(fields, count))
            if (tail := tails.get(key)) and tail.add(part):
                self.tail_bytes += count * (tail.layout.nbytes + ROW_BYTES)
                continue
            stream, rows = self._streams.get(key) or self.add(key), as_rows(part)
            if tail and rows[-1].start > tail.start:
                rows = self._rows_of(tails.pop(key)) + rows
            yield from self._catch_up(key)
            yield key, self._give(key, rows, input)
            if stream.timer is not None and (tail := stream.tail_after(rows[-1], input)):
                tails[key] = tail

    def catch_up(self) -> Releases:
        """Gives every stream its tails, so that their own state is complete."""
        for key in list(self._streams):
            yield from self._catch_up(key)

    def is_due(self, now: int) -> bool:
        while self._times and self._times[0] not in self.timers:
            heapq.heappop(self._times)
        return bool(self._times) and self._times[0] <= now

    def wake(self, now: int) -> Releases:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        due: list[bytes] = []
        while self.is_due(now):
            due += sorted(self.timers[heapq.heappop(self._times)])
        for key in dict.fromkeys(due):
            yield from self._catch_up(key)
            stream = self._streams[key]
            before = stream.timer
            yield key, stream.wake(now)
            self._move(key, before, stream.timer)

    def _catch_up(self, key: bytes) -> Releases:
        """A tail releases no batch, but storing it may find copies among the earlier rows."""
        for input, tails in self._tails.items():
            if (tail := tails.pop(key, None)) and tail.fields:
                yield key, self._give(key, self._rows_of(tail), input)

    def _rows_of(self, tail: Tail) -> list[Row]:
        rows = tail.rows()
        self.tail_bytes -= len(rows) * (tail.layout.nbytes + ROW_BYTES)
        return rows

    def _give(self, key: bytes, rows: list[Row], input: int) -> Any:
        stream = self._streams[key]
        before = stream.timer
        release = stream.receive(rows, input)
        if stream.timer != before or before is None:
            self._move(key, before, stream.timer)
        return release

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
