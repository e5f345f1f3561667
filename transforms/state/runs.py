"""The bytes of a run: some rows of one stream, as they are shuffled and stored.

Format 2, little-endian::

    u8 version, u32 rows, u32 size of the table
    table       Beam's primitives coding of (layouts, layout of each row, metas, origins, masks);
                the last four are None where they say nothing
    columns     i64 start, end, seq, rank and stamp of each row, column after column
    data        each row's bytes, in order

The pieces of a frame share its meta. So a piece's origin ends with the number of the row that has
its meta, and the other pieces have None. Format 1 has no masks, and no such number.
"""

import functools
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise, repeat
from operator import is_
from typing import Any

import numpy as np
from apache_beam.coders import coders

from beam_dataflow.cutting.layouts import Layout, layout_of
from beam_dataflow.cutting.rows import Origin, Row, new_row, size_of
from beam_dataflow.transforms.state.versions import RUN

#: Runs are cut to about this size, far below what any runner takes in one element.
RUN_BYTES = 4 * 2**20

_PREFIX = struct.Struct("<BII")
#: In place of a layout: a marker, and the flags of a rejected frame.
_MARKER, _REMAINS = -1, -2
#: Below this size a copy is cheaper than a view.
_VIEW_BYTES = 8192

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
    count = len(rows)
    *numeric, layouts, datas, metas, origins, rejected, masks = zip(*rows, strict=True)
    if layouts[0] is not None and layouts.count(layouts[0]) == count:
        known, numbers = [layouts[0]], None
    else:
        known = list(filter(None, dict.fromkeys(layouts)))
        number_of = {layout: number for number, layout in enumerate(known)}
        numbers = [
            number_of[layout] if layout else _REMAINS if is_rejected else _MARKER
            for layout, is_rejected in zip(layouts, rejected, strict=True)
        ]
    metas, origins = _encode_origins(metas, origins) if any(origins) else (metas, None)
    table = primitives.encode(
        (
            list(map(_encode_layout, known)),
            numbers,
            None if _all_none(metas) else metas,
            origins,
            None if _all_none(masks) else list(map(_encode_mask, masks)),
        )
    )
    columns = struct.pack(f"<{5 * count}q", *chain(*numeric))
    return b"".join((*before, _PREFIX.pack(RUN.version, count, len(table)), table, columns, *datas))


def decode_run(run: bytes, offset: int = 0, as_views: bool = True) -> list[Row]:
    version = RUN.check(run[offset])
    _, count, table_size = _PREFIX.unpack_from(run, offset)
    offset += _PREFIX.size + table_size
    table = primitives.decode(run[offset - table_size : offset])
    encoded, numbers, metas, origins = table[:4]
    masks = table[4] if version > 1 else None
    if origins and version > 1:
        owners = [origin[-1] if origin else number for number, origin in enumerate(origins)]
        metas = metas and [metas[owner] for owner in owners]
    known = list(map(_decode_layout, encoded))
    values = struct.unpack_from(f"<{5 * count}q", run, offset)
    offset += 40 * count
    source = memoryview(run) if as_views and len(run) >= count * _VIEW_BYTES else run

    layouts: Sequence[Layout | None]
    if numbers is None:
        layouts, size = known * count, known[0].nbytes
        datas = [source[at : at + size] for at in range(offset, offset + count * size, size)]
    else:
        layouts = [known[number] if number >= 0 else None for number in numbers]
        edges = accumulate([layout.nbytes if layout else 0 for layout in layouts], initial=offset)
        datas = [source[start:end] for start, end in pairwise(edges)]
    fields = zip(  # noqa: B905
        *[values[at : at + count] for at in range(0, 5 * count, count)],
        layouts,
        datas,
        metas or repeat(None),
        [origin and Origin(*origin[:4]) for origin in origins] if origins else repeat(None),
        [number == _REMAINS for number in numbers] if numbers else repeat(False),
        [_decode_mask(mask) for mask in masks] if masks else repeat(None),
    )
    return list(map(new_row, repeat(Row), fields))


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
