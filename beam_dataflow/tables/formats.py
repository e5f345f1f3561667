"""Reads CSV, TSV, JSON Lines and Parquet in pieces. A file's first bytes tell which it is."""

import contextlib
import gzip
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables import delimited
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.pieces import Piece
from beam_dataflow.tables.records import nested_fields

#: About so many cells are read at a time. A Parquet file is shared out in parts of this many rows.
PIECE_CELLS = 2**20
PART_ROWS = 2**20
#: The header is looked for in this many lines.
_HEAD_LINES = 100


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
    if not edges[1:]:
        return [None]
    return list(itertools.starmap(range, itertools.pairwise([*edges, metadata.num_row_groups])))


def pieces_of(file: BinaryIO, choice: Choice, part: range | None = None) -> Iterator[Piece]:
    """Gives at least one piece, which may have no rows. Raises ``TableError``."""
    size, plain = file.seek(0, io.SEEK_END), _unzipped(file)
    if _starts_with(plain, b"PAR1"):
        yield from _parquet(pq.ParquetFile(plain), part)
        return
    done = 0
    try:
        text = io.TextIOWrapper(plain, choice.encoding)
        lines = itertools.islice(text, choice.skip_rows, choice.skip_rows + _HEAD_LINES)
        head = [line.removeprefix("\ufeff") for line in lines]
        if re.match(r"\s*\[\s*\{", "".join(head)):
            raise TableError("It is one JSON array. Save it as JSON Lines, an object on each line.")
        if any(re.match(r'\s*\{\s*"', line) for line in head):
            pieces = _json_lines(itertools.chain(head, text), choice)
        else:
            pieces = delimited.pieces(head, text, choice, 2 * PIECE_CELLS)
        for piece in pieces:
            piece.share, done = (file.tell() - done) / size, file.tell()
            yield piece
    except UnicodeError as error:
        examples = " or ".join(named("encoding", f'"{each}"') for each in ("cp1252", "utf-16"))
        raise TableError(
            f"It is not {choice.encoding.upper()} text ({getattr(error, 'reason', error)}). Give "
            f"its encoding, such as {examples}."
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
        yield Piece(file.schema_arrow.empty_table(), np.arange(0))
        return
    rows = max(1, PIECE_CELLS // len(file.schema_arrow))
    for batch in file.iter_batches(rows, part, use_threads=False):
        lines = first + 1 + np.arange(len(batch))
        table = pa.Table.from_batches([batch])
        yield Piece(table, lines, with_nulls=with_nulls, share=len(batch) / total)
        first += len(batch)
    if first != stop:
        raise TableError("It is damaged: its rows are not as many as it states. Write it again.")


def _json_lines(lines: Iterable[str], choice: Choice) -> Iterator[Piece]:
    numbered = enumerate(lines, choice.skip_rows + 1)
    wanted = choice.columns
    records = ((number, _record(line, wanted)) for number, line in numbered if line.strip())
    head = list(itertools.islice(records, 10_000))
    names = list(dict.fromkeys(name for _, record in head for name in record or ()))
    rows, known = itertools.chain(head, records), set(names)
    size = max(1, PIECE_CELLS // 4 // max(1, len(names)))
    while True:
        some, faults = list(itertools.islice(rows, size)), {}
        for row, (_, record) in enumerate(some):
            if record is None:
                faults[row] = "It is not a JSON object. Put one on each line."
            elif new := record.keys() - known:
                faults[row] = (
                    f"It has {min(new)!r}, which the first rows lack. Give every row all fields."
                )
        columns = [[_text(record and record.get(name)) for _, record in some] for name in names]
        table = pa.table([pa.array(column, pa.string()) for column in columns], names=names)
        yield Piece(table, np.array([line for line, _ in some], int), faults, delimiter="")
        if len(some) < size:
            return


def _record(line: str, wanted: list[Any]) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line, parse_float=str), dict):
            return record | nested_fields(record, wanted)
    return None


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
