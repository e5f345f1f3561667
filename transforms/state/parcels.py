"""The bytes of a parcel: the rows of many streams, on their way to one shard.

Format 1, little-endian::

    u8 version, u32 streams
    u32 size of each stream's key, then u32 number of each stream's rows
    the keys
    one run, with the rows of one stream after another
"""

import struct
from collections.abc import Iterator

from beam_dataflow.cutting.rows import Row, size_of
from beam_dataflow.streaming.shards import Parcel
from beam_dataflow.transforms.state import runs
from beam_dataflow.transforms.state.versions import PARCEL

_PREFIX = struct.Struct("<BI")


def encode_parcels(keys: list[bytes], counts: list[int], rows: list[Row]) -> Iterator[bytes]:
    """Encodes a ``Parcel`` in parts of a bounded size. A larger row goes alone."""
    if len(rows) == 1 or size_of(rows) <= runs.RUN_BYTES:
        sizes = struct.pack(f"<{2 * len(keys)}I", *map(len, keys), *counts)
        yield runs.encode_run(rows, (_PREFIX.pack(PARCEL.version, len(keys)), sizes, *keys))
        return
    if len(keys) == 1:
        keys, counts = keys * 2, [len(rows) // 2, len(rows) - len(rows) // 2]
    half = len(keys) // 2
    yield from encode_parcels(keys[:half], counts[:half], rows[: sum(counts[:half])])
    yield from encode_parcels(keys[half:], counts[half:], rows[sum(counts[:half]) :])


def decode_parcel(parcel: bytes) -> Parcel:
    PARCEL.check(parcel[0])
    _, count = _PREFIX.unpack_from(parcel)
    sizes = struct.unpack_from(f"<{2 * count}I", parcel, _PREFIX.size)
    keys, at = [], _PREFIX.size + 8 * count
    for size in sizes[:count]:
        keys.append(parcel[at : (at := at + size)])
    # A view would keep the whole parcel in memory for as long as one stream keeps one row.
    return keys, sizes[count:], runs.decode_fields(parcel, at, as_views=False)
