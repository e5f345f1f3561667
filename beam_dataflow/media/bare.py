"""The packets of a stream that has no container: MP3, AAC, AC-3 or FLAC.

Such files may be joined with ``cat``, so each part is opened by itself. Only FLAC numbers its
samples. In the others a sample's time is the count of those before it, so reading ends at the first
damage.
"""

import contextlib
import re
from collections.abc import Generator, Iterator
from typing import Any

from beam_dataflow.media.demuxing import DAMAGED, LOST, NO_TIMES, TRUNCATED, open_input
from beam_dataflow.media.storage import Storage, Undecodable
from beam_dataflow.media.trailers import end_of_tags

#: How each packet begins.
SYNC = {"mp3": b"\xff", "aac": b"\xff", "ac3": b"\x0b\x77", "eac3": b"\x0b\x77"}
#: Up to so many bytes at the end are an unknown tag, or part of a packet.
_TRAILER_BYTES = 4096
#: An MP3's bit rates, in MPEG-2 and in MPEG-1.
_KILOBITS = (
    (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
)


def bare_packets(storage: Storage, opened: Any, track: Any) -> Iterator[Any]:
    format = opened.format.name
    part = _flac_part if format == "flac" else _counted_part
    # FFmpeg's parser counts the positions of AAC's packets, which hides any bytes between them.
    options = {"fflags": "+noparse"} if format == "aac" else {}
    with contextlib.ExitStack() as closing:
        if options:
            opened = closing.enter_context(open_input(storage, format, **options))
            track = opened.streams.audio[0]
        while True:
            rest = yield from part(storage, opened, track)
            if rest is None or rest >= storage.size:
                return
            closing.close()
            storage.narrow(rest, storage.size)
            try:
                opened = closing.enter_context(open_input(storage, format, **options))
            except Undecodable:
                if storage.size > _TRAILER_BYTES:
                    storage.lose(f"its last {storage.size:,} bytes are neither sound nor a tag")
                return
            track = opened.streams.audio[0]


def _flac_part(storage: Storage, opened: Any, track: Any) -> Generator[Any, None, int | None]:
    """Returns where the next part begins, if there is one."""
    reached = 0
    for packet in opened.demux(track):
        if not packet.size:
            continue
        is_misplaced = not reached and packet.pts and not _starts_late(storage)
        reached = (packet.pts or reached) + (packet.duration or 0)
        if is_misplaced:
            storage.lose(DAMAGED.format(0))
        yield LOST if is_misplaced else packet
    if reached < (track.duration or 0):
        storage.lose(TRUNCATED.format(float(reached * track.time_base)))
        return None
    return storage.stop


def _counted_part(storage: Storage, opened: Any, track: Any) -> Generator[Any, None, int | None]:
    """Returns where the next part begins, if there is one."""
    sync, (stated, end) = SYNC[opened.format.name], _xing_header(storage)
    packets = (packet for packet in opened.demux(track) if packet.size)
    count, held = 0, None
    for packet in packets:
        # FFmpeg passes over bytes that are no packet, or puts them in front of the next.
        is_next = end in (None, packet.pos) or (not count and packet.pos < end)
        if is_next and bytes(packet).startswith(sync):
            if held:
                yield held
            count, held, end = count + 1, packet, packet.pos + packet.size
        elif end is not None:  # A stream may have been cut from another at any byte.
            break
    if end is None:
        return None
    rest = end_of_tags(storage, end)
    is_last = storage.size - rest <= _TRAILER_BYTES and next(packets, None) is None
    # Some encoders count the header's own packet.
    if count < stated - 1 or (rest == end and not is_last):
        seconds = float((held.pts or 0) * track.time_base) if held else 0
        storage.lose((TRUNCATED if is_last else NO_TIMES).format(seconds))
        return None  # The damage may begin within the packet that is held.
    # A recording of a stream ends at any byte, and a decoder would make up the rest of its packet.
    if held and not held.is_corrupt and held.size >= _mp3_size(bytes(held)):
        yield held
    return None if is_last else rest


def _starts_late(storage: Storage) -> bool:
    """Whether a FLAC's first frame has a number above 0, as when it was cut from another file."""
    at, is_last = end_of_tags(storage, 0) + 4, False
    while not is_last and (head := storage.at(at, 4)):
        at, is_last = at + 4 + int.from_bytes(head[1:]), head[0] >= 128
    return bool(re.match(rb"\xff[\xf8\xf9]..[^\0]", storage.at(at, 5), re.DOTALL))


def _xing_header(storage: Storage) -> tuple[int, int | None]:
    """The count of packets that an MP3's first packet states, and the byte at which that ends."""
    head = storage.at(start := end_of_tags(storage, 0), 64)
    found = re.match(rb"\xff.{12,37}(?:Xing|Info)\0\0\0(.)(.{4})", head, re.DOTALL)
    if not found or not found[1][0] & 1 or not (size := _mp3_size(head)):
        return 0, None
    return int.from_bytes(found[2]), start + size


def _mp3_size(packet: bytes) -> int:
    """The size that a packet states, or 0 if it states none or is of another format."""
    head = int.from_bytes(packet[:3])
    version, layer, speed, rate = head >> 11 & 3, head >> 9 & 3, head >> 4 & 15, head >> 2 & 3
    if head >> 13 != 0x7FF or layer != 1 or not 0 < speed < 15 or rate == 3:
        return 0
    # MPEG-2 halves both the samples in a packet and the rate. MPEG-2.5 halves the rate again.
    kilobits = _KILOBITS[version == 3][speed - 1] * (1 if version else 2)
    return 144_000 * kilobits // (44_100, 48_000, 32_000)[rate] + (head >> 1 & 1)
