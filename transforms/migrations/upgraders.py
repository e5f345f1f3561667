"""Upgraders. Each writes a fixed version, so none changes when a format is raised again."""

import json
import struct
from typing import Any

from apache_beam.coders import coders

_primitives = coders.FastPrimitivesCoder().get_impl()
_FRAMES, _HEAD, _DELAYS = struct.Struct("<BII"), struct.Struct(">BHI"), struct.Struct(">qq")
_NEVER = 2**63 - 1
_ORDER, _SEQUENCE, _RUN = 0, 2, 4


def frame_to_2(encoded: bytes) -> bytes:
    """In format 1, a batch lacks its window's end, and whether it is exact and a result."""
    fields = _primitives.decode(encoded[1:])
    return b"\2" + _primitives.encode((*fields, None, True, False) if fields[6:] else fields)


def checked_frames_to_3(encoded: bytes) -> bytes:
    """Formats 1 and 2 have whole columns, and a table of lists that are None if they say nothing.

    ``numbers`` has each frame's layout, or -1 for a marker and -2 for what is left of a rejected
    frame. A single meta is that of every frame. In format 2, an origin ends with the index of the
    frame that has its meta. Format 1 has no such index, and no masks.
    """
    _, count, size = _FRAMES.unpack_from(encoded)
    end = _FRAMES.size + size
    layouts, numbers, metas, origins, *more = _primitives.decode(encoded[_FRAMES.size : end])
    [masks] = more or [None]
    metas, groups = metas or [None], []
    for index in range(count):
        number, origin = numbers[index] if numbers else 0, origins and origins[index]
        owner = origin[4] if origin and origin[4:] else index
        layout, meta = layouts[number] if number >= 0 else None, owner if metas[1:] else 0
        mask = masks and masks[index]
        groups.append((1, layout, meta, origin and origin[:4], mask, number == -2))
    table = _primitives.encode((metas, groups, [count] * 5))
    return _FRAMES.pack(3, count, len(table)) + table + encoded[end:]


def head_to_4(entry: bytes) -> bytes:
    """Format 3 lacks the last window that was given, format 2 also the next batch's last two
    fields, and format 1 also the furthest frame and the times of the last batch.

    Each of those is a tuple's end, which has a default.
    """
    fields = _header_of(entry)
    if entry[0] == 1:
        fields += [(), None]
    if entry[0] < 3:
        # No frame fits these limits. The next then runs the cutter, which fills in the rest.
        bound, due, _, missing = fields[3]
        fields[3] = bound, due, (_NEVER, _NEVER, 0, 0), missing
    return _with_header(entry, 4, fields)


def head_to_5(entry: bytes) -> bytes:
    """Format 4 lacks the furthest frame's own stamp, and the trusted lead: take that frame's.

    Its last window that was given is a pair, of which only the start is needed.
    """
    fields = _header_of(entry)
    if fields[0][3:] and (given := fields[0][3]):
        fields[0] = *fields[0][:3], given[0]
    if fields[6] and (position := fields[6][0]):
        since = fields[6][1]
        fields[6] = *fields[6], since, (position[0] - since) // 1000
    return _with_header(entry, 5, fields)


def _header_of(entry: bytes) -> list[Any]:
    _, _, size = _HEAD.unpack_from(entry)
    return list(_primitives.decode(entry[_HEAD.size : _HEAD.size + size]))


def _with_header(entry: bytes, version: int, fields: list[Any]) -> bytes:
    _, serial, size = _HEAD.unpack_from(entry)
    header = _primitives.encode(tuple(fields))
    return _HEAD.pack(version, serial, len(header)) + header + entry[_HEAD.size + size :]


def node_index_to_2(encoded: bytes) -> bytes:
    """Format 1 lacks the frames that were seen."""
    return b"\2" + _primitives.encode((*_primitives.decode(encoded[1:]), {}))


def node_index_to_3(encoded: bytes) -> bytes:
    """Format 2 lacks its batches' digests and the times that have had a pair, and parks nothing."""
    passed, timer, listed, seen = _primitives.decode(encoded[1:])
    listed = [(number, (*fields, b"")) for number, fields in listed]
    return b"\3" + _primitives.encode((passed, timer, listed, seen, [], None))


def sequences_to_2(entry: bytes) -> bytes:
    """In format 1, a sequence lacks the end of its last frames and whether it is exact, and a
    stream's progress lacks its furthest batch. No state has a mark, and no entry names its bundle.
    """
    changes = []
    for name, encoded in _primitives.decode(entry[9:]):
        if encoded is not None and name[1] == _SEQUENCE:
            last, *others = _primitives.decode(encoded)
            encoded = _primitives.encode(((*last, last[0]), *others, True, 0))
        elif encoded is not None and name[1] == _ORDER:
            time, progress = _primitives.decode(encoded)
            encoded = _primitives.encode((time, (*progress, ())))
        elif name[1] == _RUN:
            name = *name[:-1], 0, name[-1]
        changes.append((name, encoded))
    return b"\2" + entry[1:9] + bytes(8) + _primitives.encode(changes)


def shard_entry_to_4(entry: bytes) -> bytes:
    """In formats 1 to 3, an entry of the log does not name its bundle."""
    return b"\4" + entry[1:9] + bytes(8) + entry[9:]


def shard_parameters(version: int, stored: bytes, todays: bytes) -> bytes:
    """Those of a shard's head. Formats 2 and 3 have only the list of inputs.

    Format 1 has only i64 ``max_delay`` and i64 ``idle_time`` for each input, so the others are
    taken to be today's.
    """
    if version > 3:
        return stored
    if version > 1:
        inputs = json.loads(stored)
    else:
        pairs = zip(json.loads(todays)["inputs"], _DELAYS.iter_unpack(stored), strict=True)
        inputs = [
            each and each | {"max_delay": delay, "idle_time": idle, "lag": 0}
            for each, (delay, idle) in pairs
        ]
    return json.dumps({"inputs": inputs, "lag": 0}).encode()
