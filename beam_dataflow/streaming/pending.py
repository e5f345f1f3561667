"""A stream's pending frames, stored so that reading those which are due next stays cheap.

Beam's portable state can only append to a bag or read all of it. So the frames lie in a few bags,
by ranges of the stream's order. Bag 0 has the batch that leaves next. A later bag is read only
when all before it are used up, and what is not needed then is spread over the empty ones in
growing portions. A backlog of n batches thus moves each frame about n^(1/3) times, where a single
bag would move it n times.
"""

import dataclasses
import enum
import math
from typing import Protocol

from beam_dataflow.cutting.cutter import Held
from beam_dataflow.cutting.frame_columns import (
    NO_FRAMES,
    CheckedFrames,
    IntColumn,
    Position,
    just_after,
)
from beam_dataflow.cutting.splitting import position_of_piece
from beam_dataflow.settings import Settings
from beam_dataflow.times import NEVER

BAGS = 4
#: A portion of fewer frames than this is not worth a read of its own.
SMALLEST_PORTION = 32
_LEAST_GROWTH = 4


def event_times(frames: CheckedFrames, settings: Settings) -> IntColumn:
    """For each frame, the time that the watermark must pass before none can come before it."""
    return frames.starts if settings.by_clock else frames.stamps


@dataclasses.dataclass(slots=True)
class BagSummary:
    count: int = 0
    #: Its frames come before this position. The last bag takes any.
    bound: Position = ()
    #: The earliest of its frames' event times.
    earliest: int = NEVER


class Role(enum.IntEnum):
    """What stored frames are to the cutter. The numbers are part of every savepoint."""

    UNCUT = 0
    IN_OPEN_BATCH = 1
    BEFORE_OPEN_BATCH = 2


class Bags(Protocol):
    def put(self, bag: int, frames: CheckedFrames, role: Role) -> None: ...

    def take(self, bag: int) -> list[list[CheckedFrames]]:
        """Empties a bag. Returns the frames of each role, in parts that have no order."""


class Pending:
    """Moves frames in and out of the bags, and keeps their summaries up to date."""

    def __init__(self, bags: Bags, summaries: list[BagSummary], settings: Settings) -> None:
        self._bags, self._summaries, self._settings = bags, summaries, settings

    def earliest(self, first_bag: int = 1) -> int:
        """The earliest event time of any frame behind the next batch or, from bag 0, of all."""
        return min([summary.earliest for summary in self._summaries[first_bag:]])

    def put_next(self, frames: CheckedFrames) -> None:
        """Stores frames of the batch that leaves next."""
        self._put(0, frames)

    def hold(self, held: Held) -> None:
        self._put(0, held.frames, Role.IN_OPEN_BATCH)
        self._put(0, held.before, Role.BEFORE_OPEN_BATCH)

    def take_next(self) -> tuple[Held, CheckedFrames]:
        """Removes what the cutter holds, in order, and the other frames of the next batch."""
        return self._take(0)

    def put_later(self, frames: CheckedFrames) -> None:
        """Stores ordered frames that come after the next batch, each in its range."""
        for number, summary in enumerate(self._summaries[1:-1], 1):
            if summary.count and frames:
                frames = self._put_up_to_bound(number, frames)
        self._put(BAGS - 1, frames)

    def take_later(self) -> CheckedFrames:
        """Removes the frames of the nearest bag after bag 0. All that stay come after them."""
        return self._take(min(self._first_used(), BAGS - 1))[1]

    def spread(self, frames: CheckedFrames, batch_size: int) -> None:
        """Stores ordered frames that come after the next batch and before all others."""
        stop = self._first_used()
        if stop == 1 or not frames:
            self.put_later(frames)
            return
        smallest = max(batch_size, SMALLEST_PORTION)
        ratio = max(len(frames) / smallest, 1)
        used = max(1, min(stop - 1, math.ceil(math.log(ratio, _LEAST_GROWTH))))
        for power, number in enumerate(range(stop - used, stop), 1):
            size = len(frames) if power == used else int(smallest * ratio ** (power / used))
            if frames:
                last = frames.position(min(size, len(frames)) - 1)
                self._summaries[number].bound = just_after(last)
                frames = self._put_up_to_bound(number, frames)

    def _first_used(self) -> int:
        return next((n for n in range(1, BAGS) if self._summaries[n].count), BAGS)

    def _put_up_to_bound(self, number: int, frames: CheckedFrames) -> CheckedFrames:
        """Returns the rest."""
        count = frames.count_before(self._summaries[number].bound)
        self._put(number, frames.slice(0, count))
        return frames.slice(count)

    def _put(self, number: int, frames: CheckedFrames, role: Role = Role.UNCUT) -> None:
        if frames.payloads:
            summary = self._summaries[number]
            summary.count += len(frames)
            if role is not Role.BEFORE_OPEN_BATCH:
                summary.earliest = min(summary.earliest, min(event_times(frames, self._settings)))
            self._bags.put(number, frames, role)

    def _take(self, number: int) -> tuple[Held, CheckedFrames]:
        if not self._summaries[number].count:
            return Held(), NO_FRAMES
        self._summaries[number] = BagSummary()
        uncut, *held = self._bags.take(number)
        return Held(*map(_as_they_were, held)), CheckedFrames.concatenate(uncut)


def _as_they_were(parts: list[CheckedFrames]) -> CheckedFrames:
    frames = CheckedFrames.concatenate(parts)
    return CheckedFrames.of(sorted(frames, key=position_of_piece)) if len(parts) > 1 else frames
