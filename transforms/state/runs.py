"""The bytes of a run: some rows of one stream, as they are shuffled and stored.

Format 1, little-endian::

    u8 version, u32 rows, u32 size of the table
    table       Beam's primitives coding of (layouts, layout of each row, metas, origins);
                the last three are None where they say nothing
    columns     i64 start, end, seq, rank and stamp of each row, column after column
    data        each row's bytes, in order
"""

import functools
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, repeat
from operator import is_, itemgetter
from typing import Any

import numpy as np
from apache_beam.coders import coders

from beam_dataflow.cutting.layouts import Layout, layout_of
from beam_dataflow.cutting.rows import Row, new_row

VERSION = 1
#: Runs are cut to about this size, far below what any runner takes in one element.
RUN_BYTES = 4 * 2**20
#: What a row costs beside its data.
ROW_BYTES = 64

_PREFIX = struct.Struct("<BII")
#: In place of a layout: a marker, and the flags of a rejected frame.
_MARKER, _REMAINS = -1, -2
#: Below this size a copy is cheaper than a view.
_VIEW_BYTES = 8192

_data_of = itemgetter(6)
primitives = coders.FastPrimitivesCoder().get_impl()


def check_version(found: int, what: str) -> None:
    if found != VERSION:
        raise ValueError(
            f"{what} has format version {found}, and this release of beam-dataflow reads version "
            f"{VERSION}. Use the release that wrote it, or a later one."
        )


def dtype_to_plain(dtype: np.dtype) -> Any:
    """A dtype's short name if that tells all, as it does for all but records and extensions."""
    return dtype.str if np.dtype(dtype.str) == dtype else dtype


def size_of(rows: Sequence[Row]) -> int:
    """About how many bytes the rows take when encoded."""
    return sum(map(len, filter(None, map(_data_of, rows)))) + ROW_BYTES * len(rows)


def encode_runs(rows: Sequence[Row]) -> Iterator[bytes]:
    """Encodes rows as runs of a bounded size. A larger row goes alone."""
    if len(rows) == 1 or size_of(rows) <= RUN_BYTES:
        yield encode_run(rows)
    else:
        yield from encode_runs(rows[: len(rows) // 2])
        yield from encode_runs(rows[len(rows) // 2 :])


def encode_run(rows: Sequence[Row]) -> bytes:
    count = len(rows)
    starts, ends, seqs, ranks, stamps, layouts, datas, metas, origins = zip(*rows, strict=True)
    if layouts[0] is not None and layouts.count(layouts[0]) == count:
        known, numbers = [layouts[0]], None
    else:
        known = list(filter(None, dict.fromkeys(layouts)))
        number_of = {layout: number for number, layout in enumerate(known)}
        numbers = [
            number_of[layout] if layout else _REMAINS if data is None else _MARKER
            for layout, data in zip(layouts, datas, strict=True)
        ]
        datas = tuple(filter(None, datas))
    table = primitives.encode(
        (
            list(map(_encode_layout, known)),
            numbers,
            None if all(map(is_, metas, repeat(None))) else metas,
            origins if any(origins) else None,
        )
    )
    columns = struct.pack(f"<{5 * count}q", *starts, *ends, *seqs, *ranks, *stamps)
    return b"".join((_PREFIX.pack(VERSION, count, len(table)), table, columns, *datas))


def decode_run(run: bytes, offset: int = 0) -> list[Row]:
    check_version(run[offset], "A run of frames")
    _, count, table_size = _PREFIX.unpack_from(run, offset)
    offset += _PREFIX.size + table_size
    encoded, numbers, metas, origins = primitives.decode(run[offset - table_size : offset])
    known = list(map(_decode_layout, encoded))
    values = struct.unpack_from(f"<{5 * count}q", run, offset)
    offset += 40 * count
    source = run if len(run) < count * _VIEW_BYTES else memoryview(run)

    layouts: Sequence[Layout | None]
    datas: list[Any]
    if numbers is None:
        layouts, size = known * count, known[0].nbytes
        datas = [source[at : at + size] for at in range(offset, offset + count * size, size)]
    else:
        layouts = [known[number] if number >= 0 else None for number in numbers]
        edges = accumulate([layout.nbytes if layout else 0 for layout in layouts], initial=offset)
        datas = [
            None if number == _REMAINS else source[start:end]
            for number, (start, end) in zip(numbers, pairwise(edges), strict=True)
        ]
    columns = [values[at : at + count] for at in range(0, 5 * count, count)]
    fields = zip(*columns, layouts, datas, metas or repeat(None), origins or repeat(None))  # noqa: B905
    return list(map(new_row, repeat(Row), fields))


@functools.lru_cache(maxsize=4096)
def _encode_layout(layout: Layout) -> bytes:
    dtypes = tuple(map(dtype_to_plain, layout.dtypes))
    return primitives.encode((layout.names, dtypes, layout.shapes, layout.axis))


@functools.lru_cache(maxsize=4096)
def _decode_layout(encoded: bytes) -> Layout:
    names, dtypes, shapes, axis = primitives.decode(encoded)
    return layout_of(names, tuple(map(np.dtype, dtypes)), shapes, axis)
