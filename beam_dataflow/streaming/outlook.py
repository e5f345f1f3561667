"""A small summary of the batch that is to leave next.

Reading a stream's stored frames for each new one would be quadratic. The outlook tells, from the
new frames alone, that nothing can leave yet. It decides nothing else: where it is unsure, the
cutter runs, so a mistake here could delay a batch but never change one.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable

from beam_dataflow.cutting.cutter import Room, gap_deadline, timeout_of
from beam_dataflow.cutting.rows import Place, Row, stamp_of, start_of
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, NEVER, SLACK

NO_ROOM = Room(NEVER, NEVER, 0, 0)


def moments(rows: Iterable[Row], settings: Settings) -> Iterable[int]:
    """For each row, the time that the watermark must pass before the rows up to it are final."""
    return map(start_of if settings.by_clock else stamp_of, rows)


def coverage(rows: Iterable[Row], settings: Settings) -> int:
    """The most time that these rows can bridge in an unbroken stretch."""
    overlap = (settings.max_overlap or 0) * MS
    return sum([max(row.end - row.start - overlap, 0) + SLACK for row in rows])


@dataclasses.dataclass(slots=True)
class Outlook:
    #: Rows from this place on come after the batch. None while the batch is open.
    horizon: Place | None = None
    #: The batch cannot leave before the watermark has passed this time.
    due: int = NEVER
    room: Room = NO_ROOM
    #: At least this much time must be filled in before the closed batch is unbroken.
    missing: int = NEVER
    #: The start of the batch's first frame, and the end and start of its last.
    start: int = NEVER
    end: int = NEVER
    last_start: int = BEGINNING_OF_TIME
    #: The Beam time at which a count's ``timeout`` closes the batch.
    timeout: int = NEVER

    def ahead(self, rows: list[Row]) -> int:
        """How many of these ordered rows come before the horizon."""
        return len(rows) if self.horizon is None else bisect_left(rows, self.horizon)

    def is_paused(self, settings: Settings) -> bool:
        """Whether it is ``max_gap`` that closes the batch."""
        return self.horizon is not None and _is_pause(self.horizon[0] - self.end, settings)

    def narrows_its_pause(self, rows: list[Row], settings: Settings) -> bool:
        if self.room == NO_ROOM or not self.is_paused(settings):
            return False
        return any(row.end > self.end for row in rows[: self.ahead(rows)])

    def reopen(self) -> None:
        self.horizon, self.missing = None, NEVER

    def absorb(self, rows: list[Row], settings: Settings) -> bool:
        """Takes account of new, ordered rows. False means that only the cutter can tell."""
        count = self.ahead(rows)
        due = min(moments(rows[count:], settings), default=NEVER)
        since, until, nbytes, items = self.room
        joining = rows[:count]
        if joining and joining[0].start < since:
            if not self._may_start_earlier(joining, settings):
                self.due = min(self.due, due)
                return False
            # The batch's limit in time counts from its first frame.
            until -= since - joining[0].start if until != NEVER else 0
            since, self.timeout = joining[0].start, timeout_of(joining[0], settings)
            due = min(due, self.timeout)
        fits = until == self.room.until or self.end < until
        for number, row in enumerate(joining):
            if not fits:
                break
            if self.horizon is None and _is_pause(row.start - self.end, settings):
                self.horizon, joining = row.place, joining[:number]
                due = min(due, *moments(rows[number:], settings))
                break
            fits = not row.rank and row.layout is not None and row.end < until
            if row.layout and fits:
                nbytes, items = nbytes - row.layout.nbytes, items - row.layout.items
                fits = self._take(row, settings)
        self.due = min(self.due, due)
        if not joining:
            return fits
        self.start, self.room = min(self.start, joining[0].start), Room(since, until, nbytes, items)
        if self.missing != NEVER:
            self.missing -= coverage(joining, settings)
        return fits and nbytes >= 0 and items >= 0 and self.missing > 0

    def _may_start_earlier(self, rows: list[Row], settings: Settings) -> bool:
        """Whether rows before the batch's first frame would simply become its first."""
        if settings.by_clock or self.room == NO_ROOM:
            return False
        earlier = [row for row in rows if row.start < self.room.since]
        starts = [*(row.start for row in earlier[1:]), self.room.since]
        gaps = [start - row.end for row, start in zip(earlier, starts, strict=True)]
        return min(gaps) >= -SLACK - (settings.max_overlap or 0) * MS and not _is_pause(
            max(gaps), settings
        )

    def _take(self, row: Row, settings: Settings) -> bool:
        """With ``max_gap``, each new last frame moves the batch's deadline."""
        deadline = min(gap_deadline(row, settings), self.timeout)
        if row.end > self.end and row.start >= self.last_start:
            self.due = (
                deadline if self.horizon is None and settings.max_gap else min(self.due, deadline)
            )
            is_plain = row.start >= self.end - SLACK - (settings.max_overlap or 0) * MS
            self.last_start, self.end = row.start, row.end
            return is_plain or bool(settings.batch_size)
        if row.end == self.end:
            # Of two frames that end together, such as copies, either may turn out to be the last.
            self.due = min(self.due, deadline)
        return not settings.max_gap or (row.start <= self.last_start and row.end <= self.end)


def _is_pause(gap: int, settings: Settings) -> bool:
    return settings.max_gap is not None and gap > settings.max_gap * MS + SLACK
