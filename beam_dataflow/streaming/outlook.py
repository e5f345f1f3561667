"""A small summary of the batch that is to leave next.

Reading a stream's stored frames for each new one would be quadratic. The outlook tells, from the
new frames alone, that nothing can leave yet. It decides nothing else: where it is unsure, the
cutter runs, so a mistake here could delay a batch but never change one.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable

from beam_dataflow.cutting.cutter import Room, gap_deadline
from beam_dataflow.cutting.rows import Place, Row, stamp_of, start_of
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, NEVER, SLACK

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
    #: The place after the row that closes the batch, or None while the batch is open.
    horizon: Place | None = None
    #: The batch leaves when the watermark has passed this time.
    due: int = NEVER
    room: Room = NO_ROOM
    #: At least this much time must be filled in before the closed batch is unbroken.
    missing: int = NEVER
    #: The start of the batch's first frame, and the end of its last.
    start: int = NEVER
    end: int = NEVER

    def ahead(self, rows: list[Row]) -> int:
        """How many of these ordered rows come before the horizon."""
        return len(rows) if self.horizon is None else bisect_left(rows, self.horizon)

    def absorb(self, rows: list[Row], settings: Settings) -> bool:
        """Takes account of new, ordered rows. False means that only the cutter can tell."""
        count = self.ahead(rows)
        if count < len(rows):
            self.due = min(self.due, *moments(rows[count:], settings))
            rows = rows[:count]
        if not rows:
            return True
        self.start = min(self.start, rows[0].start)
        since, until, nbytes, items = self.room
        for row in reversed(rows):  # The last is the likeliest to close the batch.
            layout = row.layout
            if row.rank or layout is None or row.start < since or row.end >= until:
                return False
            nbytes -= layout.nbytes
            items -= layout.items
        self.room = tuple.__new__(Room, (since, until, nbytes, items))
        if self.horizon is not None:
            self.missing -= coverage(rows, settings)
        if nbytes < 0 or items < 0 or self.missing <= 0:
            return False
        return not settings.max_gap or self._extend(rows, settings)

    def _extend(self, rows: list[Row], settings: Settings) -> bool:
        """With ``max_gap``, each new last frame moves the batch's deadline."""
        assert settings.max_gap is not None
        for row in rows:
            if row.end < self.end and not settings.batch_size:
                continue
            if self.horizon is not None or row.start - self.end > settings.max_gap * MS:
                return False
            deadline = gap_deadline(row, settings)
            # Of two frames that end together, such as copies, either may turn out to be the last.
            is_last = row.end > self.end and not settings.timeout
            self.end = max(self.end, row.end)
            self.due = deadline if is_last else min(deadline, self.due)
        return True
