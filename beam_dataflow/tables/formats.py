"""Reads CSV, TSV, JSON Lines and Parquet in pieces. A file's first bytes tell which it is."""

import contextlib
import csv
import dataclasses
import gzip
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from beam_dataflow.errors import TableError
from beam_dataflow.tables.choice import Choice, folded
from beam_dataflow.tables.numerals import is_number

#: About so many cells are read at a time. A Parquet file is shared out in parts of this many rows.
PIECE_CELLS = 2**20
PART_ROWS = 2**20
_DELIMITERS = ",;\t|"
#: The header is looked for in this many lines.
_TITLE_LINES = 100


@dataclasses.dataclass
class Piece:
    table: pa.Table
    #: How many rows of the file come before it.
    first: int
    #: Each row's line, or in Parquet its number from 1.
    lines: Sequence[int]
    #: By their line: the faults of rows that are not in the table.
    faults: dict[int, str] = dataclasses.field(default_factory=dict)
    #: As for ``Converter``.
    delimiter: str | None = None
    with_nulls: Collection[str] = ()
    #: How much of the file it is, from 0 to 1.
    share: float = 0


def parts_of(file: BinaryIO) -> list[range | None]:
    """What workers can read apart: some of a Parquet file's row groups, or None for it all."""
    if file.read(4) != b"PAR1":
        return [None]
    metadata, edges, rows = pq.read_metadata(file), [0], 0
    for group in range(metadata.num_row_groups):
        if rows >= PART_ROWS:
            edges.append(group)
            rows = 0
        rows += metadata.row_group(group).num_rows
    return list(itertools.starmap(range, itertools.pairwise([*edges, metadata.num_row_groups])))


def pieces_of(file: BinaryIO, choice: Choice | None, part: range | None = None) -> Iterator[Piece]:
    """Gives at least one piece, which may have no rows. Raises ``TableError``."""
    size, plain = file.seek(0, io.SEEK_END), _unzipped(file)
    if _starts_with(plain, b"PAR1"):
        yield from _parquet(pq.ParquetFile(plain), part)
        return
    done = 0
    try:
        text = io.TextIOWrapper(plain, "utf-8-sig", newline="")
        head = list(itertools.islice(text, _TITLE_LINES))
        if re.match(r"\s*\[\s*\{", "".join(head)):
            raise TableError("It is one JSON array. Save it as JSON Lines, an object on each line.")
        is_json = any(re.match(r'\s*\{\s*"', line) for line in head)
        lines = itertools.chain(head, text)
        for piece in _json_lines(lines) if is_json else _delimited(head, lines, choice):
            piece.share, done = (file.tell() - done) / size, file.tell()
            yield piece
    except UnicodeDecodeError as error:
        raise TableError(
            f"It is not UTF-8 text ({error.reason}). Save it as CSV in UTF-8."
        ) from None


def _starts_with(file: BinaryIO, magic: bytes) -> bool:
    file.seek(0)
    found = file.read(len(magic))
    file.seek(0)
    return found == magic


def _unzipped(file: BinaryIO) -> Any:
    return gzip.GzipFile(fileobj=file, mode="rb") if _starts_with(file, b"\x1f\x8b") else file


def _parquet(file: pq.ParquetFile, part: range | None) -> Iterator[Piece]:
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    with_nulls = {c.path_in_schema for c in chunks if c.statistics and c.statistics.null_count}
    part = range(len(groups)) if part is None else part
    first, total = sum(group.num_rows for group in groups[: part.start]), file.metadata.num_rows
    stop = first + sum(groups[number].num_rows for number in part)
    if first == stop:
        yield Piece(file.schema_arrow.empty_table(), first, [])
        return
    rows = max(1, PIECE_CELLS // len(file.schema_arrow))
    for batch in file.iter_batches(rows, part, use_threads=False):
        lines = range(first + 1, first + 1 + len(batch))
        table = pa.Table.from_batches([batch])
        yield Piece(table, first, lines, with_nulls=with_nulls, share=len(batch) / total)
        first += len(batch)
    if first != stop:
        raise TableError("It is damaged: its rows are not as many as it states. Write it again.")


def _delimited(head: list[str], lines: Iterator[str], choice: Choice | None) -> Iterator[Piece]:
    skipped, delimiter, names = _header(head, choice)
    reader = csv.reader(
        itertools.islice(lines, skipped, None), delimiter=delimiter, skipinitialspace=True
    )

    def rows() -> Iterator[tuple[int, list[str] | str]]:
        width, last, opening = len(names), 0, names[0].lstrip("# ")
        try:
            for cells in reader:
                line, last = skipped + last + 1, reader.line_num
                if not "".join(cells).strip():
                    continue
                if opening and opening in cells[0] and _names(cells) == names:
                    continue  # The header comes again where files were joined.
                if last + skipped > line and _swallows_rows(cells, delimiter, width):
                    yield line, f"A quote is open up to line {last + skipped}. Close it."
                elif len(cells) == width or (
                    len(cells) > width and not "".join(cells[width:]).strip()
                ):
                    yield line, cells[:width]
                elif not cells[0].startswith("#"):
                    yield line, f"It has {len(cells)} cells, and the header {width}. Correct it."
        except csv.Error as error:
            raise TableError(f"Line {skipped + last + 1} cannot be read: {error}.") from None

    return _text_pieces(names, rows(), delimiter)


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    inner = [line for cell in cells for line in cell.splitlines()[1:]]
    return any(line.count(delimiter) == width - 1 for line in inner)


def _header(head: list[str], choice: Choice | None) -> tuple[int, str, list[str]]:
    """The line after the header, the delimiter and the names. A title may stand above it."""
    readings = [
        (
            number,
            delimiter,
            _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])),
        )
        for number, line in enumerate(head, 1)
        for delimiter in _DELIMITERS
        if line.strip() and len(line) < csv.field_size_limit()
    ]
    time = folded(choice.time) if choice else None
    named = [each for each in readings if time and time in map(folded, each[2])]
    # If the time column is missing, this finds the names for the message.
    wordy = [each for each in readings if not any(map(is_number, each[2]))]
    best = max(named or wordy or readings, key=lambda each: len(each[2]), default=None)
    if not best or not best[2]:
        raise TableError("It is empty. Leave it out.")
    return best


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip("\ufeff \t") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return [names[0].removeprefix("# "), *names[1:]] if names else []


def _json_lines(lines: Iterable[str]) -> Iterator[Piece]:
    records = ((number, _record(line)) for number, line in enumerate(lines, 1) if line.strip())
    head = list(itertools.islice(records, 10_000))
    names = list(dict.fromkeys(name for _, each in head if isinstance(each, dict) for name in each))
    known = set(names)

    def cells(record: dict[str, Any] | str) -> list[str] | str:
        if isinstance(record, str):
            return record
        if new := record.keys() - known:
            return f"It has {min(new)!r}, which the first rows lack. Give every row all fields."
        values = map(record.get, names)
        return ["" if v is None else v if isinstance(v, str) else json.dumps(v) for v in values]

    rows = ((line, cells(record)) for line, record in itertools.chain(head, records))
    return _text_pieces(names, rows, "")


def _record(line: str) -> dict[str, Any] | str:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line, parse_float=str), dict):
            return record
    return "It is not a JSON object. Put one on each line."


def _text_pieces(
    names: list[str], rows: Iterator[tuple[int, Any]], delimiter: str
) -> Iterator[Piece]:
    """A row is its line, and its cells or else its fault."""
    first, size = 0, max(1, PIECE_CELLS // 4 // max(1, len(names)))
    while True:
        some = list(itertools.islice(rows, size))
        good = [row for row in some if type(row[1]) is list]
        lines, cells = zip(*good, strict=True) if good else ((), ())
        columns = zip(*cells, strict=True) if cells else [()] * len(names)
        table = pa.table([pa.array(column, pa.string()) for column in columns], names=names)
        faults = {line: fault for line, fault in some if type(fault) is str}
        yield Piece(table, first, lines, faults, delimiter)
        first += len(good)
        if len(some) < size:
            return
