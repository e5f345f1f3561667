"""When each batch of a stream has its turn."""

import dataclasses
import enum
import heapq
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_dataflow.cutting.frame_columns import Position
from beam_dataflow.model_state.queued import Queued
from beam_dataflow.model_state.terms import ModelSettings
from beam_dataflow.streaming.lateness import Furthest
from beam_dataflow.streaming.timers import timer_after
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, LAST_STAMP, LEAP, MS, NEVER, SLACK


class TurnKind(enum.Enum):
    """The values are part of every savepoint: add new ones at the end."""

    BATCH = enum.auto()
    MARKER = enum.auto()
    COPY = enum.auto()
    #: A batch that lies before the last one, and one that has its position but other data.
    LATE = enum.auto()
    CLASH = enum.auto()
    #: A batch far ahead of its stream, which has gone on behind it.
    STRAY = enum.auto()
    #: These two have no batch: the stream has gone idle, or the input has ended.
    IDLE = enum.auto()
    END = enum.auto()


class Turn(NamedTuple):
    kind: TurnKind
    #: The Beam timestamp of what comes of it.
    stamp: int
    batch: Queued | None = None


@dataclasses.dataclass(slots=True)
class OrderState:
    """How far a stream has got."""

    #: Those of the last batch or marker that had its turn.
    position: Position = ()
    checksum: int = 0
    #: Where the last batch ended, and whether one that starts there must be the next.
    end: int = BEGINNING_OF_TIME
    is_seamless: bool = False
    #: The Beam timestamp after which the stream is idle.
    deadline: int = NEVER
    #: Of all batches that have come, whether or not they have had their turn.
    furthest: Furthest = dataclasses.field(default_factory=Furthest)

    def plain(self) -> tuple[Any, ...]:
        last = self.position, self.checksum, self.end, self.is_seamless
        return *last, self.deadline, self.furthest.plain()

    @staticmethod
    def of(plain: tuple[Any, ...]) -> "OrderState":
        position, checksum, end, is_seamless, deadline, furthest = plain
        return OrderState(position, checksum, end, is_seamless, deadline, Furthest(*furthest))

    def turn_of(self, batch: Queued, stamp: int) -> Turn:
        if batch.position < self.position:
            return Turn(TurnKind.LATE, stamp, batch)
        if batch.position == self.position:
            return Turn(
                TurnKind.COPY if batch.checksum == self.checksum else TurnKind.CLASH, stamp, batch
            )
        self.position, self.checksum = batch.position, batch.checksum
        return Turn(TurnKind.MARKER if batch.is_marker else TurnKind.BATCH, stamp, batch)


def turns_of(batches: Iterable[Queued]) -> list[Turn]:
    """For a whole stream of bounded input."""
    state = OrderState()
    turns = [state.turn_of(batch, batch.stamp) for batch in sorted(batches)]
    return [*turns, Turn(TurnKind.END, turns[-1].stamp)]


class Order:
    """One live stream. ``slides`` says that its batches may overlap in time.

    The first waiting batch has its turn when it follows on from the last one, or when the watermark
    has passed the stamp of any that waits: nothing can then come before that one any more.
    """

    def __init__(self, settings: ModelSettings, slides: bool) -> None:
        self._settings, self._slides = settings, slides
        self._waiting: list[Queued] = []
        #: A heap of their stamps. It still has those in the second heap, whose batches have gone.
        self._stamps: list[int] = []
        self._stamps_gone: list[int] = []
        self._strays: list[Turn] = []
        self.state = OrderState()

    @property
    def due(self) -> int | None:
        """The timer for its next turn. None if nothing is left of the stream."""
        time = min(self._stamps[0] if self._stamps else NEVER, self.state.deadline)
        return None if time == NEVER else timer_after(time, self._settings.max_delay)

    @property
    def size(self) -> int:
        """The bytes of the batches that wait."""
        return sum(len(batch.encoded) for batch in self._waiting)

    def screened(self, batch: Queued) -> Queued:
        """Takes note of a new batch. Gives it as it is to wait: stamped later, if it is doubted."""
        furthest = self.state.furthest
        if furthest.is_refuted_by(batch):
            self._drop_from(furthest.position, batch.stamp)
            furthest.position = ()
        is_doubted = furthest.doubts(batch)
        if batch.position > furthest.position:
            furthest.move_to(batch)
        if is_doubted:
            return batch._replace(
                stamp=min(batch.stamp + self._settings.idle_time * MS, LAST_ALARM)
            )
        return batch

    def add(self, batch: Queued) -> None:
        heapq.heappush(self._waiting, batch)
        heapq.heappush(self._stamps, batch.stamp)

    def turns(self, now: int) -> Iterator[Turn]:
        """Those that have come, given the timer that has fired, or else the beginning of time.

        The invariant: the model gets batches in the order of their positions, each once. And no
        turn is stamped before the watermark, since each has its batch's stamp or that of the batch
        which let it go, and the stream's timer has held the watermark before both.
        """
        yield from self._strays
        self._strays.clear()
        stamp = BEGINNING_OF_TIME  # That of the last batch that went to the model.
        while (due := self.due) is not None:
            first = self._waiting[0] if self._waiting else None
            if first and first.position <= self.state.position:
                # A copy, a clash or a late batch has nothing to wait for.
                yield self.state.turn_of(self._take_first(), max(stamp, first.stamp))
            elif first and self._comes_before_idleness() and self._follows_on(first):
                # No batch can be missing before it.
                stamp = max(stamp, first.stamp)
                yield self._go_on(stamp)
            elif due > now:
                return
            elif first and self._comes_before_idleness():
                # The watermark has passed a batch that waits, so none can come before the first.
                stamp = first.stamp
                yield self._go_on(stamp)
            else:
                # The stream went idle. Any batches that wait begin a new sequence.
                yield Turn(TurnKind.IDLE, self.state.deadline)
                self.state = OrderState(
                    furthest=self.state.furthest if self._waiting else Furthest()
                )

    def _go_on(self, stamp: int) -> Turn:
        batch = self._take_first()
        self._go_past(batch)
        return self.state.turn_of(batch, stamp)

    def _take_first(self) -> Queued:
        batch, stamps, gone = heapq.heappop(self._waiting), self._stamps, self._stamps_gone
        heapq.heappush(gone, batch.stamp)
        while gone and gone[0] == stamps[0]:
            heapq.heappop(gone)
            heapq.heappop(stamps)
        return batch

    def _drop_from(self, position: Position, stamp: int) -> None:
        """Sets aside the batches from a wrong position on, or forgets one that has had its turn."""
        waiting, self._waiting, self._stamps, self._stamps_gone = self._waiting, [], [], []
        for batch in waiting:
            if batch.position < position:
                self.add(batch)
            else:
                self._strays.append(Turn(TurnKind.STRAY, stamp, batch))
        if self.state.position >= position:
            self.state.position, self.state.is_seamless = (), False

    def _comes_before_idleness(self) -> bool:
        # A cutter that waited for the end of the input stamps its last batch with that.
        return not self.state.deadline < self._stamps[0] < LAST_STAMP

    def _follows_on(self, batch: Queued) -> bool:
        return self.state.is_seamless and abs(batch.start - self.state.end) <= SLACK

    def _go_past(self, batch: Queued) -> None:
        state, settings = self.state, self._settings
        idle = batch.stamp + settings.idle_time * MS
        if batch.flags & settings.reset_on or (batch.is_marker and state.deadline == NEVER):
            state.deadline = min(idle, LAST_ALARM)  # No sequence is open.
        elif not batch.is_marker:
            # Silence begins at the end of a source's frame, which is stamped at its start. An
            # earlier step stamps a batch at its end, but may hold the next for as long as its lag.
            length = batch.own_end - batch.own_start
            wait = max(length if length <= LEAP else 0, (settings.lag or 0) * MS)
            state.deadline = LAST_ALARM if settings.lag is None else min(idle + wait, LAST_ALARM)
        if not batch.is_marker:
            # Any number of instants may share a time, and of batches that overlap, the one that
            # starts where another ended is not the next.
            overlaps = self._slides or batch.start < state.end - SLACK
            state.end, state.is_seamless = batch.end, batch.start < batch.end and not overlaps
