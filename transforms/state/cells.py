"""A stream's state in Beam: which bags it has, and the bytes in them.

Each state call is a round trip to the runner. So the header and the newest frames share one bag,
the *head*, which is only appended to: most frames cost one read and one append::

    head entry    u8 version, u16 serial, u32 size of the header (big-endian),
                  the header in Beam's primitives coding, and perhaps a run
    shelf entry   u8 version, u8 whether the cutter holds these rows, a run

The shelf entry is format 1. The head entry is format 3. Format 2 lacks the outlook's last two
fields, and format 1 also the stream's front and the times of its last batch.

Bags keep no order. The head entry with the highest serial has the current header.
"""

import struct
from collections.abc import Sequence

from beam_dataflow.cutting.cutter import Position, Room
from beam_dataflow.cutting.rows import Row, size_of
from beam_dataflow.streaming.backlog import Shelf
from beam_dataflow.streaming.lateness import Front
from beam_dataflow.streaming.outlook import NO_ROOM, Outlook
from beam_dataflow.streaming.releasing import Header
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.runs import decode_run, encode_run, encode_runs, primitives
from beam_dataflow.transforms.state.versions import HEAD, SHELF

#: Names are part of every savepoint: never change one.
STREAM_BAGS = ("head", "shelf0", "shelf1", "shelf2", "shelf3")
#: The head is read for every run, so it is emptied onto the shelves when it reaches either limit.
HEAD_BYTES = 48 * 1024
HEAD_ENTRIES = 32

_PREFIX = struct.Struct(">BHI")


class Cells:
    """The ``Store`` of one stream, on the bags that ``STREAM_BAGS`` names."""

    def __init__(self, bags: Sequence[Bag]) -> None:
        self._head, *self._shelves = bags
        self._entries = list(self._head.read())

    def read_header(self) -> Header | None:
        if not self._entries:
            return None
        entry = max(self._entries)
        return _decode_header(entry[_PREFIX.size : _end_of_header(entry)], HEAD.check(entry[0]))

    def inbox_has_room(self, rows: list[Row]) -> bool:
        if len(self._entries) >= HEAD_ENTRIES:
            return False
        return sum(map(len, self._entries)) + size_of(rows) <= HEAD_BYTES

    def write(self, header: Header, rows: list[Row]) -> None:
        encoded = _encode_header(header)
        prefix = _PREFIX.pack(HEAD.version, len(self._entries), len(encoded))
        entry = encode_run(rows, (prefix, encoded)) if rows else prefix + encoded
        self._head.add(entry)
        self._entries.append(entry)

    def take_inbox(self) -> list[Row]:
        rows = []
        for entry in self._entries:
            if (end := _end_of_header(entry)) < len(entry):
                rows += decode_run(entry, end)
        if self._entries:
            self._head.clear()
            self._entries.clear()
        return rows

    def put(self, shelf: int, rows: list[Row], held: bool = False) -> None:
        for run in encode_runs(rows):
            self._shelves[shelf].add(bytes((SHELF.version, held)) + run)

    def take(self, shelf: int) -> tuple[list[Row], list[Row]]:
        held: list[Row] = []
        others: list[Row] = []
        for entry in self._shelves[shelf].read():
            SHELF.check(entry[0])
            (held if entry[1] else others).extend(decode_run(entry, 2))
        self._shelves[shelf].clear()
        return held, others


def _end_of_header(entry: bytes) -> int:
    return _PREFIX.size + _PREFIX.unpack_from(entry)[2]


def _encode_header(header: Header) -> bytes:
    outlook = header.outlook
    return primitives.encode(
        (
            tuple(header.position),
            (header.floor, header.marker_floor, header.reach, header.latest, header.idle),
            (header.timer, header.last_probe),
            (outlook.horizon, outlook.due, tuple(outlook.room), outlook.missing),
            (outlook.start, outlook.end, outlook.last_start, outlook.timeout),
            [(shelf.count, shelf.bound, shelf.earliest) for shelf in header.shelves],
            (header.front.place, header.front.since, header.front.is_ahead),
            header.left,
        )
    )


def _decode_header(encoded: bytes, version: int) -> Header:
    position, progress, timers, outlook, span, shelves, *newer = primitives.decode(encoded)
    front, left = newer if version > 1 else ((), None)
    floor, marker_floor, reach, latest, idle = progress
    timer, last_probe = timers
    horizon, due, room, missing = outlook
    if version < 3:
        room = NO_ROOM  # The next frame then runs the cutter, which makes a whole outlook.
    return Header(
        position=Position(*position),
        floor=floor,
        marker_floor=marker_floor,
        reach=reach,
        left=left,
        front=Front(*front),
        latest=latest,
        idle=idle,
        timer=timer,
        last_probe=last_probe,
        outlook=Outlook(horizon, due, Room(*room), missing, *span),
        shelves=[Shelf(*shelf) for shelf in shelves],
    )
