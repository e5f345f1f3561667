"""The times for which streams set timers, and the timers that the streams of a shard share."""

import heapq
from collections.abc import Sequence

from beam_dataflow.cutting.grid import Grid
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS

#: A silent stream that the watermark has run ahead of catches up by so many windows at a time.
EMPTY_AT_ONCE = 32
_SECONDS = Grid(Settings(1000))


def timer_after(time: int, max_delay: int) -> int:
    """The timer that fires when the watermark has passed this time by ``max_delay``."""
    # Java runners keep milliseconds, so timers are set on whole ones.
    timer = time - time % MS + max_delay * MS
    # Prism would fire a timer at the beginning of time before any input has come.
    return min(max(timer, BEGINNING_OF_TIME + MS), LAST_ALARM)


def watermark_times(event_times: Sequence[int], settings: Settings, hops: int = 1) -> list[int]:
    """When to look at the watermark for frames that queue up behind the next batch.

    Python cannot read the watermark, and Flink fires a timer that a timer has set only in the next
    bundle. A backlog would thus leave at one batch a bundle. So frames set extra timers, one at
    the end of each hop or second that has any, and these show how far the watermark has got.
    """
    grid = Grid(settings) if settings.time_window > 0 else _SECONDS
    return [end - MS for end in grid.ends_of_hops(event_times, hops)]


class SharedTimers:
    """Which streams are due when. Those that are due at one time share a timer.

    The caller sets the timers in ``changed`` that are in ``streams``, clears the others, and
    empties ``changed``.
    """

    def __init__(self) -> None:
        #: The time at which each key is due, and the keys that are due at each time.
        self.of: dict[bytes, int] = {}
        self.streams: dict[int, set[bytes]] = {}
        self.changed: set[int] = set()
        #: A heap of those times, and of some that no stream needs any more.
        self._times: list[int] = []

    def move(self, key: bytes, after: int | None) -> None:
        streams, before = self.streams, self.of.get(key)
        if after == before:
            return
        if before is not None:
            streams[before].remove(key)
            if not streams[before]:
                del streams[before]
                self.changed.add(before)
        if after is None:
            del self.of[key]
            return
        self.of[key] = after
        if after in streams:
            streams[after].add(key)
        else:
            streams[after] = {key}
            self.changed.add(after)
            heapq.heappush(self._times, after)
            if len(self._times) > 2 * len(streams) + 64:
                self._times = sorted(streams)

    def is_due(self, now: int) -> bool:
        while self._times and self._times[0] not in self.streams:
            heapq.heappop(self._times)
        return bool(self._times) and self._times[0] <= now

    def take_due(self, now: int) -> list[bytes]:
        """The keys that are due, each of which the caller must move."""
        due: list[bytes] = []
        while self.is_due(now):
            due += sorted(self.streams[heapq.heappop(self._times)])
        return list(dict.fromkeys(due))
