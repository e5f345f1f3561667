"""A parcel: the frames of several streams, on their way to one shard or group.

Format 1, little-endian::

    u8 version, u32 streams
    u32 size of each stream's key, then u32 number of each stream's frames
    the keys
    the frames of one stream after another, as ``frame_bytes`` writes them
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from beam_dataflow.cutting.checked import CheckedFrames
from beam_dataflow.transforms.state.frame_bytes import decode_frames, encode_frames, in_parts
from beam_dataflow.transforms.state.versions import PARCEL

_PREFIX = struct.Struct("<BI")


class Parcel(NamedTuple):
    frames: CheckedFrames
    #: Whose the frames are: so many of this stream, then so many of the next.
    keys: list[bytes]
    counts: list[int]

    def streams(self) -> Iterator[tuple[bytes, int, int]]:
        """Each key, with the slice of the frames that is its own."""
        edges = list(accumulate(self.counts, initial=0))
        return zip(self.keys, edges, edges[1:], strict=False)

    def encode(self, size: int) -> Iterator[bytes]:
        """Takes about how many bytes the frames have, and gives parts of a bounded size."""
        stops, first = list(accumulate(self.counts)), 0
        for frames in in_parts(self.frames, size):
            stop = first + len(frames)
            low, high = bisect_right(stops, first), bisect_left(stops, stop)
            keys = self.keys[low : high + 1]
            counts = [b - a for a, b in pairwise([first, *stops[low:high], stop])]
            sizes = struct.pack(f"<{2 * len(keys)}I", *map(len, keys), *counts)
            yield encode_frames(frames, _PREFIX.pack(PARCEL.version, len(keys)), sizes, *keys)
            first = stop

    @staticmethod
    def decode(encoded: bytes) -> "Parcel":
        PARCEL.check(encoded[0])
        _, count = _PREFIX.unpack_from(encoded)
        sizes = struct.unpack_from(f"<{2 * count}I", encoded, _PREFIX.size)
        at, counts = _PREFIX.size + 8 * count, list(sizes[count:])
        keys = [encoded[at : (at := at + size)] for size in sizes[:count]]
        return Parcel(decode_frames(encoded, at), keys, counts)
