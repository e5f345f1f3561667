"""The frames that a stream has stored, kept so that reading those due next stays cheap.

Beam's portable state can only append to a bag or read all of it. So the frames lie on a few
shelves, one bag each, in ranges of the stream's order. Shelf 0 has the batch that leaves next. A
later shelf is read only when all before it are used up, and what is not needed then is dealt onto
the empty ones in growing portions. A backlog of n batches thus moves each frame about n^(1/3)
times, where a single bag would move it n times.
"""

import dataclasses
import math
from bisect import bisect_left
from typing import Protocol

from beam_dataflow.cutting.rows import Place, Row, just_after
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.outlook import moments
from beam_dataflow.times import NEVER

SHELVES = 4
#: A portion of fewer rows than this is not worth a read of its own.
SMALLEST_PORTION = 32
_LEAST_GROWTH = 4


@dataclasses.dataclass(slots=True)
class Shelf:
    """What is known about a shelf without reading it."""

    count: int = 0
    #: Its rows come before this place. The last shelf takes any.
    bound: Place = ()
    #: The earliest of its rows' moments.
    earliest: int = NEVER


class Bags(Protocol):
    """The storage behind the shelves."""

    def put(self, shelf: int, rows: list[Row], held: bool = False) -> None:
        """Appends rows. ``held`` marks those that the cutter has taken already."""

    def take(self, shelf: int) -> tuple[list[Row], list[Row]]:
        """Empties a shelf. Returns the held rows and the others, in no order."""


class Backlog:
    """Moves rows on and off the shelves, and keeps ``shelves`` up to date."""

    def __init__(self, bags: Bags, shelves: list[Shelf], settings: Settings) -> None:
        self._bags, self._shelves, self._settings = bags, shelves, settings

    @property
    def earliest(self) -> int:
        """The earliest moment of any row behind the next batch."""
        return min([shelf.earliest for shelf in self._shelves[1:]])

    def put_next(self, rows: list[Row], held: bool = False) -> None:
        """Stores rows of the batch that leaves next."""
        self._put(0, rows, held)

    def take_next(self) -> tuple[list[Row], list[Row]]:
        """Removes the rows that the cutter holds, and those of the batch that leaves next."""
        return self._take(0) if self._shelves[0].count else ([], [])

    def put_later(self, rows: list[Row]) -> None:
        """Stores ordered rows that come after the next batch, each in its range."""
        for number, shelf in enumerate(self._shelves[1:-1], 1):
            if shelf.count and rows:
                count = bisect_left(rows, shelf.bound)
                self._put(number, rows[:count])
                rows = rows[count:]
        self._put(SHELVES - 1, rows)

    def take_later(self) -> list[Row]:
        """Removes the nearest shelf's rows. All that stay come after them."""
        for number in range(1, SHELVES):
            if self._shelves[number].count:
                return self._take(number)[1]
        return []

    def deal(self, rows: list[Row], batch_size: int) -> None:
        """Stores ordered rows that come after the next batch and before all others."""
        empty = 1
        while empty < SHELVES and not self._shelves[empty].count:
            empty += 1
        if empty == 1 or not rows:
            self.put_later(rows)
            return
        unit = max(batch_size, SMALLEST_PORTION)
        spread = max(len(rows) / unit, 1)
        used = max(1, min(empty - 1, math.ceil(math.log(spread, _LEAST_GROWTH))))
        for power, number in enumerate(range(empty - used, empty), 1):
            size = len(rows) if power == used else int(unit * spread ** (power / used))
            if rows:
                bound = just_after(rows[min(size, len(rows)) - 1].place)
                count = bisect_left(rows, bound)
                self._shelves[number].bound = bound
                self._put(number, rows[:count])
                rows = rows[count:]

    def _put(self, number: int, rows: list[Row], held: bool = False) -> None:
        if rows:
            shelf = self._shelves[number]
            shelf.count += len(rows)
            shelf.earliest = min(shelf.earliest, *moments(rows, self._settings))
            self._bags.put(number, rows, held)

    def _take(self, number: int) -> tuple[list[Row], list[Row]]:
        self._shelves[number] = Shelf()
        return self._bags.take(number)
