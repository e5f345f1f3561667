"""The bytes of a parcel: the rows of many streams, on their way to one shard.

Format 1, little-endian::

    u8 version, u32 streams
    u32 size of each stream's key, then u32 number of each stream's rows
    the keys
    one run, with the rows of one stream after another
"""

import struct
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise

from beam_dataflow.cutting.rows import size_of
from beam_dataflow.streaming.shards import Parts
from beam_dataflow.transforms.state import runs
from beam_dataflow.transforms.state.versions import PARCEL

_PREFIX = struct.Struct("<BI")


def encode_parcels(parts: Parts) -> Iterator[bytes]:
    """Encodes rows as parcels of a bounded size. A larger row goes alone."""
    keys, lists = zip(*parts, strict=True)
    rows = list(chain.from_iterable(lists))
    if len(rows) == 1 or size_of(rows) <= runs.RUN_BYTES:
        sizes = struct.pack(f"<{2 * len(keys)}I", *map(len, keys), *map(len, lists))
        yield runs.encode_run(rows, (_PREFIX.pack(PARCEL.version, len(keys)), sizes, *keys))
        return
    if len(parts) == 1:
        parts = [(keys[0], rows[: len(rows) // 2]), (keys[0], rows[len(rows) // 2 :])]
    yield from encode_parcels(parts[: len(parts) // 2])
    yield from encode_parcels(parts[len(parts) // 2 :])


def decode_parcel(parcel: bytes) -> Parts:
    PARCEL.check(parcel[0])
    _, count = _PREFIX.unpack_from(parcel)
    sizes = struct.unpack_from(f"<{2 * count}I", parcel, _PREFIX.size)
    edges = list(accumulate(sizes[:count], initial=_PREFIX.size + 8 * count))
    # A view would keep the whole parcel in memory for as long as one stream keeps one row.
    rows = runs.decode_run(parcel, edges[-1], as_views=False)
    if count == 1:
        return [(parcel[edges[0] : edges[1]], rows)]
    keys = [parcel[start:end] for start, end in pairwise(edges)]
    lists = [rows[start:end] for start, end in pairwise(accumulate(sizes[count:], initial=0))]
    return list(zip(keys, lists, strict=True))
