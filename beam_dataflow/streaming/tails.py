"""The fast path of a shard: frames that plainly continue their stream are only put on a list."""

import dataclasses
from itertools import repeat
from typing import Any

from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.rows import Row, new_row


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

    def add(self, row: Row) -> bool:
        """Takes the row, if it is one that fits."""
        start, end, _, rank, stamp, layout, _, _, _, _, _ = row
        if rank or layout is not self.layout or not self.room or start <= self.start:
            return False
        earliest, latest = self.stamps
        if not (
            0 <= start - self.end <= self.gap and end < self.until and earliest <= stamp < latest
        ):
            return False
        self.start, self.end = start, end
        self.room -= 1
        self.fields += row
        return True

    def rows(self) -> list[Row]:
        fields = [iter(self.fields)] * len(Row._fields)
        return list(map(new_row, repeat(Row), zip(*fields, strict=True)))
