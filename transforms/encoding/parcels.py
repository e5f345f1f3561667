"""A parcel: the frames of several streams, on their way to one shard or group.

Format 1 is for any frames, and is little-endian::

    u8 version, u32 streams
    u32 size of each stream's key, then u32 number of each stream's frames
    the keys
    the frames of one stream after another, as ``frame_bytes`` writes them

Format 2 is for a shard, if all its frames are rows::

    u8 version, and in Beam's primitives coding a tuple for each field of the rows
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.rows import Row, row_of
from beam_dataflow.transforms.encoding.frame_bytes import (
    decode_frames,
    decode_layout,
    encode_frames,
    encode_layout,
    in_parts,
    primitives,
)
from beam_dataflow.transforms.encoding.versions import PARCEL

_PREFIX = struct.Struct("<BI")
_OF_FRAMES, _OF_ROWS = 1, 2
#: A stream takes more frames at once faster than its tail takes them as rows.
_MOST_AS_ROWS = 16


class Parcel(NamedTuple):
    frames: CheckedFrames
    #: Whose the frames are: so many of this stream, then so many of the next.
    keys: list[bytes]
    counts: list[int]

    def streams(self) -> Iterator[tuple[bytes, int, int]]:
        """Each key, with the slice of the frames that is its own."""
        stop = 0
        for number, count in enumerate(self.counts):
            first, stop = stop, stop + count
            yield self.keys[number], first, stop

    def encode(self, size: int) -> Iterator[bytes]:
        """Takes about how many bytes the frames have, and gives parts of a bounded size."""
        keys, counts, first = self.keys, self.counts, 0
        for frames in in_parts(self.frames, size):
            if frames is not self.frames:
                keys, counts = self._owners(first, first + len(frames))
                first += len(frames)
            sizes = struct.pack(f"<{2 * len(keys)}I", *map(len, keys), *counts)
            yield encode_frames(frames, _PREFIX.pack(_OF_FRAMES, len(keys)), sizes, *keys)

    def _owners(self, first: int, stop: int) -> tuple[list[bytes], list[int]]:
        """The keys and counts of a slice of the frames."""
        counts = {key: min(b, stop) - max(a, first) for key, a, b in self.streams()}
        keys = [key for key in self.keys if counts[key] > 0]
        return keys, [counts[key] for key in keys]

    @staticmethod
    def decode(encoded: bytes) -> "Parcel":
        PARCEL.check(encoded[0])
        _, count = _PREFIX.unpack_from(encoded)
        sizes = struct.unpack_from(f"<{2 * count}I", encoded, _PREFIX.size)
        at, counts = _PREFIX.size + 8 * count, list(sizes[count:])
        keys = [encoded[at : (at := at + size)] for size in sizes[:count]]
        return Parcel(decode_frames(encoded, at), keys, counts)


def encode_rows(rows: list[Row]) -> bytes:
    fields: list[Any] = list(zip(*rows, strict=True))
    fields[6] = tuple(map(encode_layout, fields[6]))
    return bytes((_OF_ROWS,)) + primitives.encode(fields)


def decode_for_shard(encoded: bytes) -> tuple[list[Row], dict[bytes, CheckedFrames]]:
    """Takes either format. Gives rows, and each stream's frames after its rows."""
    if encoded[0] == _OF_ROWS:
        fields = primitives.decode(encoded[1:])
        fields[6] = map(decode_layout, fields[6])
        return list(zip(*fields, strict=True)), {}
    parcel, rows, others = Parcel.decode(encoded), [], {}
    for key, at, stop in parcel.streams():
        are_few = stop - at <= _MOST_AS_ROWS
        while are_few and at < stop and (row := row_of(key, parcel.frames[at])):
            rows.append(row)
            at += 1
        if at < stop:
            others[key] = parcel.frames.slice(at, stop)
    return rows, others
