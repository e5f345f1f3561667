"""The fast path of a shard: frames that plainly continue their stream are only put on a list."""

import dataclasses
from typing import Any

from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.rows import Fields, Row, as_rows


@dataclasses.dataclass(slots=True)
class Tail:
    """Rows that a stream has not been given yet, since they cannot release anything."""

    layout: Layout
    #: The times of the last frame.
    start: int
    end: int
    #: A frame must follow within ``gap``, end before ``until``, and be stamped in ``stamps``.
    gap: int
    until: int
    stamps: tuple[int, int]
    #: How many more frames fit.
    room: int
    #: The rows' fields, one after another. A tuple for each would keep the garbage collector busy.
    fields: list[Any] = dataclasses.field(default_factory=list)

    def add(self, rows: list[Fields]) -> bool:
        """Takes the rows, if all of them fit."""
        last_start, last_end, (earliest, latest) = self.start, self.end, self.stamps
        for start, end, _, rank, stamp, layout, _, _, _, _, _ in rows:
            if rank or layout is not self.layout or start <= last_start or end >= self.until:
                return False
            if not (0 <= start - last_end <= self.gap and earliest <= stamp < latest):
                return False
            last_start, last_end = start, end
        if len(rows) > self.room:
            return False
        self.start, self.end = last_start, last_end
        self.room -= len(rows)
        for row in rows:
            self.fields += row
        return True

    def rows(self) -> list[Row]:
        fields = [iter(self.fields)] * len(Row._fields)
        return as_rows(zip(*fields, strict=True))
