"""Reads one file of a table into blocks."""

import dataclasses
import itertools
import re
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.block_columns import part_of
from beam_dataflow.elements import BARE
from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables import arrays
from beam_dataflow.tables.choice import Choice, folded
from beam_dataflow.tables.columns import ChosenColumns, find
from beam_dataflow.tables.conversion import Converter
from beam_dataflow.tables.formats import pieces_of
from beam_dataflow.tables.numerals import Numerals, is_number
from beam_dataflow.tables.pieces import Piece
from beam_dataflow.tables.restarts import NO_DATE, Restart, first_restart
from beam_dataflow.tables.table_parameters import UNORDERED

_MOST_UNIT_LINES = 3
#: So many rows under the header are looked at, to tell lines of units.
_TOP_ROWS = 100
_LIKE_A_TIME = re.compile(r"^\s*\d|\d.*\d\d")
#: How a partitioned dataset names the folder of rows that have no value.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_COUNTED = (
    f"With {named('sample_rate')} every file begins at the same time. Read each file by itself or, "
    f"if they are of one time, give {UNORDERED}."
)
_WRONG_HEADER = (
    f" If its header is further down, give {named('skip_rows')}. If it has none, give "
    f"{named('header', 'False')} and the numbers of the columns. If they are not parted rightly, "
    f"give its {named('delimiter')}."
)


class Portion(NamedTuple):
    """What came of a piece."""

    blocks: list[tuple[Any, FrameBlock]]
    #: By a row's line: why it cannot be read.
    faults: dict[int, str]
    piece: Piece
    #: The number of its first row in the file, from 0.
    first_row: int

    @property
    def unit(self) -> str:
        return "row" if self.piece.delimiter is None else "line"

    def lines_of(self, block: FrameBlock) -> np.ndarray:
        """For one of its blocks, unless a column gave the seqs."""
        return self.piece.lines[block.seqs - self.first_row]

    def before(self, line: int) -> "Portion":
        counts = [int(self.lines_of(block).searchsorted(line)) for _, block in self.blocks]
        blocks = [
            (key, part_of(block, slice(0, count)))
            for (key, block), count in zip(self.blocks, counts, strict=True)
            if count
        ]
        faults = {at: fault for at, fault in self.faults.items() if at < line}
        return self._replace(blocks=blocks, faults=faults)


class TableFile:
    """A file, or a part of one. Building it reads the first piece, and may raise ``TableError``."""

    def __init__(
        self,
        file: BinaryIO,
        path: str,
        choice: Choice,
        first: ChosenColumns | None = None,
        part: range | None = None,
    ) -> None:
        self._path, self._choice = path, choice
        self._pieces = pieces_of(file, choice, part)
        piece = self._widened(next(self._pieces))
        self._piece = piece.without_first(_lines_of_units(piece, choice))
        self._converter = Converter(choice, self._piece, first)
        self.found, self.has_rows = self._converter.found, len(self._piece.table) > 0
        self._lacks_dates = choice.checks_order and self._converter.lacks_dates

    @property
    def doubt(self) -> str | None:
        """See ``Contents``."""
        choice = self._choice
        if choice.sample_rate is not None and choice.seq is None and not choice.unordered:
            return _COUNTED
        return NO_DATE if self._lacks_dates else None

    def portions(self) -> Iterator[Portion]:
        """Reads the rest of the file, so it or ``restart`` can be called once."""
        pieces = itertools.chain([self._piece], map(self._widened, self._pieces))
        # A part of a Parquet file goes on from the rows before it.
        is_typed = self._piece.delimiter is None
        seq = int(self._piece.lines[0]) - 1 if is_typed and self.has_rows else 0
        for piece in pieces:
            while self._converter.ends_in_repeated_hour(piece) and (more := next(pieces, None)):
                piece += more
            blocks, faults = self._converter.blocks(piece, seq)
            blocks = [(self._path if key is BARE else key, block) for key, block in blocks]
            by_line = {int(piece.lines[row]): fault for row, fault in faults.items()}
            yield Portion(blocks, by_line, piece, seq)
            seq += len(piece.table)

    def restart(self) -> Restart | None:
        self._converter.skip_values()
        runs = (
            (key, block.start_times.view(np.int64), portion.lines_of(block))
            for portion in self.portions()
            for key, block in portion.blocks
        )
        return first_restart(runs, self._lacks_dates)

    def _widened(self, piece: Piece) -> Piece:
        """Adds the columns that are asked for, and that a struct or a folder's name holds."""
        table = arrays.with_nested(piece.table, self._choice)
        wanted = self._choice.missing_from(table.column_names)
        folders = [
            name.split("=", 1) for name in re.split(r"[/\\]", self._path)[:-1] if "=" in name
        ]
        for name, value in {folded(urllib.parse.unquote(n)): v for n, v in folders}.items():
            if name in wanted:
                cell = "" if value == _NO_PARTITION else urllib.parse.unquote(value)
                table = table.append_column(name, pa.repeat(cell, len(table)))
        return dataclasses.replace(piece, table=table)


def up_to_restart(
    portions: Iterator[Portion], find_restart: Callable[[], Restart | None]
) -> Iterator[Portion]:
    """Gives the rows before a file's restart, if it has one, and then raises ``TableError``.

    Only the whole file shows whether a step back is a restart, and no row after one may leave. So
    at the first step, ``find_restart`` reads the file by itself. A file in order is read once.
    """
    last_times: dict[Any, np.datetime64] = {}

    def steps_back(key: Any, block: FrameBlock) -> bool:
        times = block.start_times
        last, last_times[key] = last_times.get(key, times[0]), times[-1]
        return bool(times[0] < last or (times[1:] < times[:-1]).any())

    has_looked, restart = False, None
    for portion in portions:
        if not has_looked and any(itertools.starmap(steps_back, portion.blocks)):
            has_looked, restart = True, find_restart()
        if restart and restart.line in portion.piece.lines:
            yield portion.before(restart.line)
            raise TableError(f"In {portion.unit} {restart.line}: {restart.cause}")
        yield portion


def time_text(time: np.datetime64) -> str:
    return str(time.astype("M8[us]")).replace("T", " ").rstrip("0").rstrip(".")


def _lines_of_units(piece: Piece, choice: Choice) -> int:
    """How many of the first rows have no time or number in any cell that is read."""
    if not (piece.delimiter and choice.has_header):
        return 0
    found = find(choice, piece.table.column_names, _WRONG_HEADER)
    top = piece.table.slice(0, _TOP_ROWS)

    def texts(places: list[int]) -> list[list[str]]:
        return [top.column(at).fill_null("").to_pylist() for at in places]

    values = texts(found.values or found.others)
    # A line of units may have numbers in columns that the rows leave empty.
    numeric = [each for each in values if any(map(is_number, each[_MOST_UNIT_LINES:]))]
    numeric = numeric or [each for each in values if any(map(is_number, each))]
    times, is_empty = texts(found.time), Numerals(".", choice.na_values).is_empty

    def is_row(row: int) -> bool:
        cells = [column[row] for column in numeric]
        if any(map(is_number, cells)):
            return True
        if not times:  # Without stamps, a row of empty cells takes up its time.
            return all(map(is_empty, cells))
        return any(is_number(each[row]) or _LIKE_A_TIME.search(each[row]) for each in times)

    most = min(len(top), _MOST_UNIT_LINES)
    return next(filter(is_row, range(most)), most)
