"""Reads one file of a table into blocks, and notes what a user should know about it."""

import dataclasses
import itertools
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE
from beam_dataflow.tables import arrays
from beam_dataflow.tables.choice import Choice, folded
from beam_dataflow.tables.columns import Found, find
from beam_dataflow.tables.conversion import Converter
from beam_dataflow.tables.formats import pieces_of
from beam_dataflow.tables.header import may_be_a_row
from beam_dataflow.tables.numerals import Numerals, is_number
from beam_dataflow.tables.pieces import Piece

_MOST_UNIT_LINES = 3
#: So many rows under the header are looked at, to tell lines of units.
_TOP_ROWS = 100
_LIKE_A_TIME = re.compile(r"^\s*\d|\d.*\d\d")
#: How a partitioned dataset names the folder of rows that have no value.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WRONG_HEADER = (
    " If its header is further down, give skip_rows. If it has none, give header=False and the "
    "numbers of the columns."
)


class Portion(NamedTuple):
    """What came of a piece."""

    blocks: list[tuple[Any, FrameBlock]]
    #: By a row's line: why it cannot be read.
    faults: dict[int, str]
    piece: Piece


class TableFile:
    """A file, or a part of one. Building it reads the first piece, and may raise ``TableError``.

    Attributes:
        warnings: By their topic. Reading adds to them.
    """

    def __init__(
        self,
        file: BinaryIO,
        path: str,
        choice: Choice,
        first: Found | None = None,
        part: range | None = None,
    ) -> None:
        self._path, self._choice = path, choice
        self._pieces = pieces_of(file, choice, part)
        piece = self._widened(next(self._pieces))
        self._piece = piece.without_first(_lines_of_units(piece, choice))
        self._converter = Converter(choice, self._piece, first)
        self.found, self.warnings = self._converter.found, self._converter.warnings
        self.has_rows = len(self._piece.table) > 0
        self._last_times: dict[Any, np.datetime64] = {}
        names = piece.table.column_names
        if piece.delimiter and choice.header and may_be_a_row(names, choice):
            self.warnings["header"] = (
                f"Its first line, {piece.delimiter.join(names)!r:.100}, is read as the header, "
                "since pandas numbers columns that way. If it is a row, give header=False."
            )
        own, theirs = self.found.value_names, (first or self.found).value_names
        if choice.values is None and list(map(folded, own)) != list(map(folded, theirs)):
            self.warnings["other columns"] = (
                f"It has the columns {own}, but the first file has {theirs}. Give values=[...], so "
                "that one place holds one quantity."
            )

    def portions(self) -> Iterator[Portion]:
        pieces = itertools.chain([self._piece], map(self._widened, self._pieces))
        # A part of a Parquet file goes on from the rows before it.
        is_typed = self._piece.delimiter is None
        seq = int(self._piece.lines[0]) - 1 if is_typed and self.has_rows else 0
        for piece in pieces:
            while self._converter.ends_in_repeated_hour(piece) and (more := next(pieces, None)):
                piece += more
            blocks, faults = self._converter.blocks(piece, seq)
            seq += len(piece.table)
            blocks = [(self._path if key is BARE else key, block) for key, block in blocks]
            self._check_order(blocks)
            yield Portion(blocks, {int(piece.lines[row]): f for row, f in faults.items()}, piece)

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

    def _check_order(self, blocks: list[tuple[Any, FrameBlock]]) -> None:
        for key, block in blocks if "order" not in self.warnings else ():
            times = block.start_times
            last, self._last_times[key] = self._last_times.get(key, times[0]), times[-1]
            if times[0] < last or (times[1:] < times[:-1]).any():
                times = np.r_[last, times]
                at = np.argmax(times[1:] < times[:-1])
                self.warnings["order"] = (
                    f"Its time steps back from {time_text(times[at])} to "
                    f"{time_text(times[at + 1])}. Rows are batched by their times, so if a clock "
                    "started again, split the file there."
                )
                return


def time_text(time: np.datetime64) -> str:
    return str(time.astype("M8[us]")).replace("T", " ").rstrip("0").rstrip(".")


def _lines_of_units(piece: Piece, choice: Choice) -> int:
    """How many of the first rows have no time or number in any cell that is read."""
    if not (piece.delimiter and choice.header):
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
