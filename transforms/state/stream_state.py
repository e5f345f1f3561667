"""A stream's state in Beam: which bags it has, and the bytes in them.

Each state call is a round trip to the runner. So the header and the newest frames share one bag,
the *head*, which is only appended to: most frames cost one read and one append::

    head entry      u8 version, u16 serial, u32 size of the header (big-endian),
                    the header in Beam's primitives coding, and perhaps frames for the inbox
    pending entry   u8 version, u8 the frames' ``Role``, the frames

The head entry is format 5, and the pending entry format 2. Bags keep no order, so the head entry
with the highest serial has the current header.
"""

import struct
from collections.abc import Sequence

from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.streaming.pending import Role
from beam_dataflow.streaming.stored import Header
from beam_dataflow.transforms.encoding.frame_bytes import (
    decode_frames,
    encode_frames,
    in_parts,
    primitives,
)
from beam_dataflow.transforms.encoding.versions import HEAD, PENDING
from beam_dataflow.transforms.state.bags import Bag

#: The head, and the bags of pending frames. Names are part of every savepoint: never change one.
STREAM_BAGS = ("head", "shelf0", "shelf1", "shelf2", "shelf3")
#: The head is read in every bundle, so its inbox is emptied when it reaches either limit.
HEAD_BYTES = 48 * 1024
HEAD_ENTRIES = 32

_PREFIX = struct.Struct(">BHI")


class StreamStore:
    """The ``Store`` of one stream, on the bags that ``STREAM_BAGS`` names."""

    def __init__(self, bags: Sequence[Bag]) -> None:
        self._head, *self._pending = bags
        self._entries = list(self._head.read())

    def read_header(self) -> Header | None:
        if not self._entries:
            return None
        entry = HEAD.current(max(self._entries))
        return Header.of(primitives.decode(entry[_PREFIX.size : _end_of_header(entry)]))

    def inbox_can_take(self, frames: CheckedFrames) -> bool:
        if len(self._entries) >= HEAD_ENTRIES:
            return False
        return sum(map(len, self._entries)) + frames.size() <= HEAD_BYTES

    def write(self, header: Header, frames: CheckedFrames) -> None:
        encoded = primitives.encode(header.plain())
        prefix = _PREFIX.pack(HEAD.version, len(self._entries), len(encoded))
        entry = encode_frames(frames, prefix, encoded) if frames else prefix + encoded
        self._head.add(entry)
        self._entries.append(entry)

    def take_inbox(self) -> CheckedFrames:
        ends = zip(self._entries, map(_end_of_header, self._entries), strict=True)
        parts = [decode_frames(entry, end) for entry, end in ends if end < len(entry)]
        if self._entries:
            self._head.clear()
            self._entries.clear()
        return CheckedFrames.concatenate(parts)

    def put(self, bag: int, frames: CheckedFrames, role: Role) -> None:
        for part in in_parts(frames, frames.size()):
            self._pending[bag].add(encode_frames(part, bytes((PENDING.version, role))))

    def take(self, bag: int) -> list[list[CheckedFrames]]:
        parts: list[list[CheckedFrames]] = [[] for _ in range(len(Role))]
        for entry in self._pending[bag].read():
            PENDING.check(entry[0])
            parts[entry[1]].append(decode_frames(entry, 2))
        self._pending[bag].clear()
        return parts


def _end_of_header(entry: bytes) -> int:
    return _PREFIX.size + _PREFIX.unpack_from(entry)[2]
