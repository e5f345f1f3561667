"""The bytes of a run: some rows of one stream, as they are shuffled and stored.

Format 2, little-endian::

    u8 version, u32 rows, u32 size of the table
    table       Beam's primitives coding of (layouts, layout of each row, metas, origins, masks);
                the last four are None where they say nothing
    columns     i64 start, end, seq, rank and stamp of each row, column after column
    data        each row's bytes, in order

A single meta is that of every row. The pieces of a frame share theirs: a piece's origin ends with
the number of the row that has it. Format 1 has no masks, and no such number.
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, cycle, pairwise, repeat
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from apache_beam.coders import coders

from beam_dataflow.cutting.columns import FEWEST, Columns
from beam_dataflow.cutting.layouts import Layout, layout_of
from beam_dataflow.cutting.rows import ROW_BYTES, Fields, Origin, Row, as_rows, size_of
from beam_dataflow.transforms.state.versions import RUN

#: Runs are cut to about this size, far below what any runner takes in one element.
RUN_BYTES = 4 * 2**20

_PREFIX, _NUMBERS = struct.Struct("<BII"), struct.Struct("<5q")
#: In place of a layout: a marker, and the flags of a rejected frame.
_MARKER, _REMAINS = -1, -2
#: Below this size a copy is cheaper than a view.
_VIEW_BYTES = 8192

_BARE_TABLES: dict[bytes, "_Table"] = {}
primitives = coders.FastPrimitivesCoder().get_impl()


def dtype_to_plain(dtype: np.dtype) -> Any:
    """A dtype's short name if that tells all, as it does for all but records and extensions."""
    return dtype.str if np.dtype(dtype.str) == dtype else dtype


def encode_runs(rows: Sequence[Row]) -> Iterator[bytes]:
    """Encodes rows as runs of a bounded size. A larger row goes alone."""
    if len(rows) == 1 or size_of(rows) <= RUN_BYTES:
        yield encode_run(rows)
    else:
        yield from encode_runs(rows[: len(rows) // 2])
        yield from encode_runs(rows[len(rows) // 2 :])


def encode_run(rows: Sequence[Row], before: Sequence[bytes] = ()) -> bytes:
    """``before`` is put in front, which saves the caller a copy."""
    count, row = len(rows), rows[0]
    if count == 1 and row.layout and row.meta is row.origin is row.mask is None:
        table = _bare_table(row.layout)  # Where bundles are tiny, most runs are such.
        prefix = _PREFIX.pack(RUN.version, 1, len(table))
        return b"".join((*before, prefix, table, _NUMBERS.pack(*row[:5]), row.data))
    *numeric, layouts, datas, metas, origins, rejected, masks = zip(*rows, strict=True)
    is_uniform = layouts[0] is not None and layouts.count(layouts[0]) == count
    if is_uniform and _all_none(metas + origins + masks):
        table = _bare_table(layouts[0])
    else:
        known = list(filter(None, dict.fromkeys(layouts)))
        number_of = {layout: number for number, layout in enumerate(known)}
        numbers = [
            number_of[layout] if layout else _REMAINS if is_rejected else _MARKER
            for layout, is_rejected in zip(layouts, rejected, strict=True)
        ]
        metas, origins = _encode_origins(metas, origins) if any(origins) else (metas, None)
        table = _table(known, None if is_uniform else numbers, metas, origins, masks)
    columns = struct.pack(f"<{5 * count}q", *chain(*numeric))
    return b"".join((*before, _PREFIX.pack(RUN.version, count, len(table)), table, columns, *datas))


def decode_run(run: bytes, offset: int = 0) -> list[Row]:
    return as_rows(decode_fields(run, offset, as_views=True))


def decode_fields(run: bytes, offset: int, as_views: bool) -> Iterator[Fields]:
    count, table, offset = _open(run, offset)
    values = struct.unpack_from(f"<{5 * count}q", run, offset)
    offset += 40 * count
    if count == 1 and table.is_plain:
        meta = table.metas and table.metas[0]
        return iter([(*values, table.known[0], run[offset:], meta, None, False, None)])
    source = memoryview(run) if as_views and len(run) >= count * _VIEW_BYTES else run
    known, numbers, metas, origins, masks = table

    layouts: Sequence[Layout | None]
    if numbers is None:
        layouts, size = known * count, known[0].nbytes
        datas = [source[at : at + size] for at in range(offset, offset + count * size, size)]
    else:
        layouts = [known[number] if number >= 0 else None for number in numbers]
        edges = accumulate([layout.nbytes if layout else 0 for layout in layouts], initial=offset)
        datas = [source[start:end] for start, end in pairwise(edges)]
    return zip(
        *[values[at : at + count] for at in range(0, 5 * count, count)],
        layouts,
        datas,
        cycle(metas or [None]),
        [origin and Origin(*origin[:4]) for origin in origins] if origins else repeat(None),
        [number == _REMAINS for number in numbers] if numbers else repeat(False),
        [_decode_mask(mask) for mask in masks] if masks else repeat(None),
    )


def encode_columns(columns: Columns) -> Iterator[bytes]:
    """As ``encode_runs``, and in the same format."""
    step = max(1, RUN_BYTES // (columns.layout.nbytes + ROW_BYTES))
    for first in range(0, len(columns), step):
        part = columns.select(slice(first, first + step))
        table = _table([part.layout], None, part.metas, None, [])
        arrays = (
            np.ascontiguousarray(part.numbers, "<i8").data,
            np.ascontiguousarray(part.data).data,
        )
        yield b"".join((_PREFIX.pack(RUN.version, len(part), len(table)), table, *arrays))


def decode_runs(runs: Iterable[bytes]) -> tuple[list[Row], list[Columns]]:
    """Gives many small frames of one layout as columns, and all others as rows."""
    rows, columns = [], []
    for run in runs:
        _, count, _ = _PREFIX.unpack_from(run)
        if count >= FEWEST and len(run) < count * _VIEW_BYTES:
            _, table, offset = _open(run, 0)
            if table.is_plain:
                numbers = np.ndarray((5, count), "<i8", run, offset).astype(np.int64)
                layout, metas = table.known[0], list(table.metas or [None])
                data = np.ndarray((count, layout.nbytes), np.uint8, run, offset + 40 * count)
                columns.append(Columns(numbers, layout, data, metas * (count // len(metas))))
                continue
        rows += decode_run(run)
    return rows, columns


class _Table(NamedTuple):
    known: list[Layout]
    numbers: list[int] | None
    #: One for each row, or one for all.
    metas: Sequence[Any] | None
    origins: Sequence[Any] | None
    masks: Sequence[Any] | None

    @property
    def is_plain(self) -> bool:
        """Whether all rows are whole frames of one layout."""
        return not (self.numbers or self.origins or self.masks)


def _table(
    known: list[Layout], numbers: Any, metas: Sequence[Any], origins: Any, masks: Sequence[Any]
) -> bytes:
    if all(map(is_, metas, repeat(metas[0]))):
        metas = metas[:1]
    return primitives.encode(
        (
            list(map(_encode_layout, known)),
            numbers,
            None if _all_none(metas) else metas,
            origins,
            None if _all_none(masks) else list(map(_encode_mask, masks)),
        )
    )


@functools.lru_cache(maxsize=4096)
def _bare_table(layout: Layout) -> bytes:
    """The table of most runs. ``_open`` knows it again without decoding it."""
    return _table([layout], None, [None], None, [])


def _open(run: bytes, offset: int) -> tuple[int, _Table, int]:
    """A run's number of rows, its table, and where its columns start."""
    version, count, size = _PREFIX.unpack_from(run, offset)
    start = offset + _PREFIX.size
    encoded = run[start : start + size]
    if version == RUN.version and (table := _BARE_TABLES.get(encoded)):
        return count, table, start + size
    RUN.check(version)
    layouts, numbers, metas, origins, *newer = primitives.decode(encoded)
    if origins and version > 1 and metas and len(metas) > 1:
        metas = [metas[origin[-1] if origin else number] for number, origin in enumerate(origins)]
    masks = newer[0] if version > 1 else None
    table = _Table(list(map(_decode_layout, layouts)), numbers, metas, origins, masks)
    if table.is_plain and not metas and len(_BARE_TABLES) < 4096:
        _BARE_TABLES[encoded] = table
    return count, table, start + size


def _all_none(values: Sequence[Any]) -> bool:
    return all(map(is_, values, repeat(None)))


def _encode_origins(metas: Sequence[Any], origins: Sequence[Origin | None]) -> tuple[Any, Any]:
    owners: dict[int, int] = {}
    own_metas, plain = [], []
    for number, (meta, origin) in enumerate(zip(metas, origins, strict=True)):
        owner = owners.setdefault(id(meta), number) if origin else number
        own_metas.append(meta if owner == number else None)
        plain.append(origin and (*origin, owner))
    return own_metas, plain


def _encode_mask(mask: np.ndarray | None) -> Any:
    return None if mask is None else (mask.shape, mask.tobytes())


def _decode_mask(encoded: Any) -> np.ndarray | None:
    return None if encoded is None else np.ndarray(encoded[0], bool, encoded[1])


@functools.lru_cache(maxsize=4096)
def _encode_layout(layout: Layout) -> bytes:
    dtypes = tuple(map(dtype_to_plain, layout.dtypes))
    return primitives.encode((layout.names, dtypes, layout.shapes, layout.axis))


@functools.lru_cache(maxsize=4096)
def _decode_layout(encoded: bytes) -> Layout:
    names, dtypes, shapes, axis = primitives.decode(encoded)
    return layout_of(names, tuple(map(np.dtype, dtypes)), shapes, axis)
