"""A parcel: the frames of several streams, on their way to one shard or group.

Format 1, little-endian::

    u8 version, u32 streams
    u32 size of each stream's key, then u32 number of each stream's frames
    the keys
    the frames of one stream after another, as ``frame_bytes`` writes them
"""

import struct
from collections.abc import Iterator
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
            yield encode_frames(frames, _PREFIX.pack(PARCEL.version, len(keys)), sizes, *keys)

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
