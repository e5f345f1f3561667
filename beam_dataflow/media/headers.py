"""Finds the audio headers that would make libsndfile stop early without saying so."""

import dataclasses
import io
from typing import BinaryIO, Literal

_MOST_WAV_BYTES = 0xFFFF_FFFF
#: Tags and padding that some programs put after a WAV's last chunk are shorter than this.
_TRAILER_BYTES = 1024
#: MP3 bit rates span a factor of 56, so a file this many times larger is never underestimated.
_MP3_HEADROOM = 64

_ByteOrder = Literal["little", "big"]


@dataclasses.dataclass
class Repair:
    """How a file must be shown to the decoder.

    Attributes:
        size: The size to claim for the file.
        patches: Bytes to show in place of the file's own, by offset.
        warning: What is wrong with the file and cannot be mended.
        length_known: False if the decoder's count of samples will be a guess.
    """

    size: int
    patches: dict[int, bytes] = dataclasses.field(default_factory=dict)
    warning: str | None = None
    length_known: bool = True


def inspect_header(file: BinaryIO) -> Repair:
    """Reads a seekable file's header. It leaves the file at any position."""
    file.seek(0, io.SEEK_END)
    size = file.tell()
    head = read_at(file, 0, 12)
    if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:] == b"WAVE":
        return _inspect_wav(file, size, "big" if head[:4] == b"RIFX" else "little")
    if _is_mp3_without_length(file):
        # The decoder guesses the length from the file's size and first bit rate, and stops there.
        return Repair(size * _MP3_HEADROOM, length_known=False)
    return Repair(size)


def read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _inspect_wav(file: BinaryIO, size: int, order: _ByteOrder) -> Repair:
    offset, wide_sizes = 12, None
    while len(chunk := read_at(file, offset, 8)) == 8 and chunk[:4] != b"data":
        if chunk[:4] == b"ds64":
            wide_sizes = offset + 8
        length = int.from_bytes(chunk[4:], order)
        offset += 8 + length + length % 2
    if len(chunk) < 8:
        return Repair(size)

    whole_at, data_at, width = (wide_sizes, wide_sizes + 8, 8) if wide_sizes else (4, offset + 4, 4)
    declared = int.from_bytes(read_at(file, data_at, width), order)
    present = size - offset - 8
    # A writer that cannot seek back leaves 0, or a size just under 2 or 4 GiB.
    unset = any(0 <= mark - declared <= 0x10000 for mark in (0, 2**31, 2**32))
    if declared >= present:
        cut = declared > present and not unset
        return Repair(size, warning=_truncated(present, declared) if cut else None)
    if _is_chunk(file, offset + 8 + declared + declared % 2, size, order):
        return Repair(size)
    if not unset:
        extra = present - declared
        return Repair(size, warning=_unread(extra) if extra > _TRAILER_BYTES else None)

    most = _MOST_WAV_BYTES if width == 4 else size
    patches = {
        whole_at: min(size - 8, most).to_bytes(width, order),
        data_at: min(present, most).to_bytes(width, order),
    }
    return Repair(size, patches, _unread(present - most) if present > most else None)


def _truncated(present: int, declared: int) -> str:
    return f"it is truncated: {present:,} of {declared:,} bytes of audio are there"


def _unread(count: int) -> str:
    return (
        f"its last {count:,} bytes lie beyond the length in its header and were not read "
        "(ffmpeg -ignore_length 1 can recover them)"
    )


def _is_chunk(file: BinaryIO, offset: int, size: int, order: _ByteOrder) -> bool:
    chunk = read_at(file, offset, 8)
    return (
        len(chunk) == 8
        and all(32 <= byte < 127 for byte in chunk[:4])
        and offset + 8 + int.from_bytes(chunk[4:], order) <= size
    )


def _is_mp3_without_length(file: BinaryIO) -> bool:
    offset = 0
    while len(tag := read_at(file, offset, 10)) == 10 and tag[:3] == b"ID3":
        offset += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    frame = read_at(file, offset, 4096).lstrip(b"\0")[:64]
    if len(frame) < 64 or frame[0] != 0xFF or frame[1] < 0xE0:
        return False
    at = max(frame.find(b"Xing", 0, 44), frame.find(b"Info", 0, 44))
    return not (at > 0 and frame[at + 7] & 1 and any(frame[at + 8 : at + 12]))
