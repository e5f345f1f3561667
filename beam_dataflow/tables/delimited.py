"""Splits CSV and its kin into cells.

pyarrow splits the text, a chunk at a time. The few records that are not plain rows are then
looked at one by one: blank ones, comments, a header that comes again, and those of another width.
"""

import csv
import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.header import TableHeader, header_of, names_in, split
from beam_dataflow.tables.pieces import Piece
from beam_dataflow.tables.table_parameters import WHITESPACE

#: A cell may have spaces in quotes, or after the sign of a comment.
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"|(?:^# +)?[^ \t]+')


def pieces(head: list[str], rest: TextIO, choice: Choice, size: int) -> Iterator[Piece]:
    """Takes a file's first lines and the rest of it. A piece has about ``size`` characters."""
    spelled = _with_tabs if choice.delimiter == WHITESPACE else str
    head = list(map(spelled, head))
    header = header_of(head, choice)
    text, line = "".join(head[header.lines :]), choice.skip_rows + header.lines + 1
    while True:
        more = rest.read(size) + rest.readline()
        is_last = len(more) < size
        chunk = _Chunk(text + spelled(more), header, is_last)
        yield chunk.piece(line, choice)
        if is_last:
            return
        text, line = chunk.left_over, line + chunk.edges[-1]
        if "\n" in text.strip() and len(text) > csv.field_size_limit():
            raise TableError(f"Line {line} opens a quote that is not closed. Close it.")


def _with_tabs(text: str) -> str:
    """Puts one tab between the cells that spaces and tabs part."""
    return "\n".join("\t".join(_SPACED_CELL.findall(line)) for line in text.split("\n"))


class _Chunk:
    """Whole lines of a file, split into *records*: one line, or more if a quote spans them.

    pyarrow gives the records of the usual width as a table, and the others as text. It gives no
    line numbers, so those come from counting the line breaks inside each record. The invariant:
    record n is the lines from ``edges[n]`` up to ``edges[n + 1]``, and each line of the chunk is
    in just one such record, or else in ``left_over``.

    Attributes:
        edges: The line at which each record starts, from 0, and that at which the last has ended.
        left_over: Its last record, if that may go on in the next chunk.
    """

    def __init__(self, text: str, header: TableHeader, is_last: bool) -> None:
        self._header, has_quotes = header, '"' in text
        if has_quotes:
            text = _without_spaces_before_quotes(text, header.delimiter)
        self._text = text if text.endswith("\n") else text + "\n"
        self._lines: list[str] = []

        self._table, misfits = _split(self._text, header)
        self._count = len(self._table) + len(misfits)
        self._record_of_row = np.delete(np.arange(self._count), list(misfits))

        heights = np.ones(self._count, int)
        for record, raw in misfits.items():
            heights[record] += raw.count("\n")
        if has_quotes:  # Only then can a cell have a line break.
            for column in self._table.columns:
                heights[self._record_of_row] += pc.count_substring(column, "\n").to_numpy()
        self.edges, self.left_over = np.r_[0, heights.cumsum()], ""

        if has_quotes:
            # A quote that is still open has taken in the last line's end, which is no new line.
            self.edges[-1] = self._text.count("\n")
            if not is_last:
                self.left_over = self._raw(self._count - 1) + "\n"
                self.edges = self.edges[:-1]

    def piece(self, first_line: int, choice: Choice) -> Piece:
        """Its rows in order. Plain records keep pyarrow's cells, and odd ones are split anew."""
        names, whole = self._header.names, len(self.edges) - 1
        is_plain = np.zeros(self._count, bool)
        is_plain[self._record_of_row] = self._look_plain()
        is_plain[:whole] &= np.diff(self.edges) == 1
        is_plain[whole:] = False  # It is left over.

        table, records = self._table, self._record_of_row
        missing = [pa.nulls(len(table), pa.string())] * (len(names) - table.num_columns)
        table = pa.table([*table.columns, *missing][: len(names)], names=names)
        if not (kept := is_plain[records]).all():
            table, records = table.filter(kept), records[kept]

        rows, faults = self._odd_rows(
            np.flatnonzero(~is_plain[:whole]).tolist(), first_line, choice
        )
        if rows:
            columns = [pa.array(each, pa.string()) for each in zip(*rows.values(), strict=True)]
            records = np.r_[records, list(rows)]
            order = np.argsort(records)
            table = pa.concat_tables([table, pa.table(columns, names=names)]).take(order)
            records = records[order]
        by_row = {int(records.searchsorted(record)): fault for record, fault in faults.items()}
        return Piece(table, first_line + self.edges[records], by_row, self._header.delimiter)

    def _odd_rows(
        self, records: list[int], first_line: int, choice: Choice
    ) -> tuple[dict[int, list[str | None]], dict[int, str]]:
        """By record: the cells of those that are rows at all, and what is wrong with some."""
        rows, faults, width = {}, {}, len(self._header.names)
        for record in records:
            line, raw = first_line + self.edges[record], self._raw(record)
            try:
                cells = split(raw, self._header.delimiter)
            except csv.Error as error:
                message = f"Line {line} cannot be read: {error}. Check its quotes."
                raise TableError(message) from None
            if self._is_row(raw, cells, choice):
                rows[record] = [*cells, *[None] * width][:width]
                if fault := self._fault(cells, line + raw.count("\n")):
                    faults[record] = fault
        return rows, faults

    def _look_plain(self) -> np.ndarray:
        """Which rows of the table have a first cell of their own, and none too many."""
        names, columns = self._header.names, self._table.columns
        first = pc.utf8_trim(columns[0], "\ufeff# \t")
        odd = pc.is_in(first, pa.array(["", names[0].lstrip("# "), f'"{names[0]}"']))
        for column in columns[len(names) :]:
            odd = pc.or_(odd, pc.not_equal(column, ""))
        return ~odd.to_numpy()

    def _raw(self, record: int) -> str:
        self._lines = self._lines or self._text.split("\n")
        return "\n".join(self._lines[self.edges[record] : self.edges[record + 1]])

    def _is_row(self, raw: str, cells: list[str], choice: Choice) -> bool:
        header = self._header
        if not "".join(cells).strip():
            # Without stamps, a row of empty cells takes up its time.
            return choice.time is None and bool(raw.strip(" "))
        if cells[0].startswith("#") and len(cells) not in (len(header.names), header.usual_width):
            return False
        # The header comes again where files were joined.
        again = split(raw.lstrip("\ufeff"), header.delimiter) if raw[0] == "\ufeff" else cells
        return not (choice.has_header and names_in(again) == names_in(header.names))

    def _fault(self, cells: list[str], last_line: int) -> str | None:
        header, width = self._header, len(self._header.names)
        inner = [line for cell in cells for line in cell.split("\n")[1:]]
        if any(line.count(header.delimiter) + 1 in (width, header.usual_width) for line in inner):
            return f"A quote is open up to line {last_line}. Close it."
        if "".join(cells[width:]).strip():
            return (
                f"It has {len(cells)} cells, and the table {width} columns. Correct it or, if the "
                f"table starts further down, give {named('skip_rows')}."
            )
        return None


def _without_spaces_before_quotes(text: str, delimiter: str) -> str:
    """To pyarrow, a quote after a space is a letter, where people mean it to open a cell."""
    if delimiter == " ":
        return text
    mark = re.escape(delimiter)
    # Two quotes with more after them are one quote inside a cell, and keep their spaces.
    return re.sub(f'{mark} +"(?!"[^{mark}\n])', f'{delimiter}"', text)


def _split(text: str, header: TableHeader) -> tuple[pa.Table, dict[int, str]]:
    """The records of the usual width, and the text of the others by their index."""
    misfits = {}

    def keep(row: Any) -> str:
        misfits[row.number - 1] = row.text
        return "skip"

    data, names = text.encode(errors="replace"), list(map(str, range(header.usual_width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=keep,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return table, misfits
