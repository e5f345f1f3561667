"""When each batch of a stream has its turn."""

import dataclasses
import enum
import heapq
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_dataflow.cutting.checked import Position
from beam_dataflow.sequences.queued import Queued
from beam_dataflow.sequences.rules import Rules
from beam_dataflow.streaming.timers import timer_after
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS, NEVER, SLACK


class Kind(enum.Enum):
    BATCH = enum.auto()
    MARKER = enum.auto()
    COPY = enum.auto()
    #: A batch that lies before the last one, and one that has its position but other data.
    LATE = enum.auto()
    CLASH = enum.auto()
    #: These two have no batch: the stream has gone idle, or the input has ended.
    IDLE = enum.auto()
    END = enum.auto()


class Turn(NamedTuple):
    kind: Kind
    #: The Beam timestamp of what comes of it.
    stamp: int
    batch: Queued | None = None


@dataclasses.dataclass(slots=True)
class Progress:
    """How far a stream has got."""

    #: Those of the last batch or marker that had its turn.
    position: Position = ()
    checksum: int = 0
    #: Where the last batch ended, and whether one that starts there must be the next.
    end: int = BEGINNING_OF_TIME
    is_seamless: bool = False
    #: The Beam timestamp after which the stream is idle.
    deadline: int = NEVER

    def plain(self) -> tuple[Any, ...]:
        return self.position, self.checksum, self.end, self.is_seamless, self.deadline

    def turn_of(self, batch: Queued, stamp: int) -> Turn:
        if batch.position < self.position:
            return Turn(Kind.LATE, stamp, batch)
        if batch.position == self.position:
            return Turn(Kind.COPY if batch.checksum == self.checksum else Kind.CLASH, stamp, batch)
        self.position, self.checksum = batch.position, batch.checksum
        return Turn(Kind.MARKER if batch.is_marker else Kind.BATCH, stamp, batch)


def turns_of(batches: Iterable[Queued]) -> list[Turn]:
    """For a whole stream of bounded input."""
    progress = Progress()
    turns = [progress.turn_of(batch, batch.stamp) for batch in sorted(batches)]
    return [*turns, Turn(Kind.END, turns[-1].stamp)]


class Order:
    """One live stream. ``slides`` says that its batches are in overlapping windows."""

    def __init__(self, rules: Rules, slides: bool) -> None:
        self._rules, self._slides = rules, slides
        self._waiting: list[Queued] = []
        self.progress = Progress()

    @property
    def due(self) -> int | None:
        """The timer for its next turn. None if nothing is left of the stream."""
        time = min(self._waiting[0].stamp if self._waiting else NEVER, self.progress.deadline)
        return None if time == NEVER else timer_after(time, self._rules.max_delay)

    def add(self, batch: Queued) -> None:
        heapq.heappush(self._waiting, batch)

    def turns(self, now: int) -> Iterator[Turn]:
        """Those that have come, given the timer that has fired, or else the beginning of time."""
        # A turn has the moment at which it fell due, whichever timer showed that. Until then the
        # stream's own timer has held the watermark.
        moment = BEGINNING_OF_TIME
        while (due := self.due) is not None:
            first = self._waiting[0] if self._waiting else None
            if first and first.position <= self.progress.position:
                yield self.progress.turn_of(heapq.heappop(self._waiting), max(moment, first.stamp))
            elif first and self._is_in_time(first) and (due <= now or self._follows_on(first)):
                moment = max(moment, first.stamp, moment if self._follows_on(first) else due)
                self._go_past(first)
                yield self.progress.turn_of(heapq.heappop(self._waiting), moment)
            elif due <= now:
                moment, self.progress = max(moment, due), Progress()
                yield Turn(Kind.IDLE, moment)
            else:
                return

    def _is_in_time(self, batch: Queued) -> bool:
        # A batcher that waited for the end of the input stamps its last batch with that.
        return batch.stamp <= self.progress.deadline or batch.stamp >= LAST_ALARM

    def _follows_on(self, batch: Queued) -> bool:
        return self.progress.is_seamless and abs(batch.start - self.progress.end) <= SLACK

    def _go_past(self, batch: Queued) -> None:
        progress = self.progress
        if not batch.is_marker or progress.deadline == NEVER:
            length = batch.own_end - batch.own_start
            progress.deadline = min(batch.stamp + length + self._rules.idle_time * MS, LAST_ALARM)
        if not batch.is_marker:
            # Any number of instants may share a time, and of batches that overlap, the one that
            # starts where another ended is not the next.
            overlaps = self._slides or batch.start < progress.end - SLACK
            progress.end, progress.is_seamless = batch.end, batch.start < batch.end and not overlaps
