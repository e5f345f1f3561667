"""Some rows of a table, as its file has them."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pyarrow as pa

#: By a row's index: why it cannot be read.
Faults = dict[int, str]


@dataclasses.dataclass
class Piece:
    #: In a text file every cell is text, and null if the row ends before it.
    table: pa.Table
    #: Each row's line, or in a typed table its number from 1.
    lines: np.ndarray
    faults: Faults = dataclasses.field(default_factory=dict)
    #: None for a typed table, and empty for JSON Lines.
    delimiter: str | None = None
    #: Columns of integers that have an empty cell in some piece.
    with_nulls: Collection[str] = ()
    #: How much of the file it is, from 0 to 1.
    share: float = 0

    def without_first(self, count: int) -> "Piece":
        faults = {row - count: fault for row, fault in self.faults.items() if row >= count}
        table, lines = self.table.slice(count), self.lines[count:]
        return dataclasses.replace(self, table=table, lines=lines, faults=faults)

    def __add__(self, other: "Piece") -> "Piece":
        return dataclasses.replace(
            self,
            table=pa.concat_tables([self.table, other.table]),
            lines=np.concatenate([self.lines, other.lines]),
            faults=self.faults | {len(self.lines) + n: f for n, f in other.faults.items()},
            share=self.share + other.share,
        )
