"""Uncompressed sound, through libsndfile.

It can start at any sample, and knows forms that FFmpeg misreads or refuses, such as big-endian WAV,
AIFF from a pipe, and some rare codings.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.media import trailers
from beam_dataflow.media.storage import Storage

_VALUES_IN_A_BLOCK = 2**16
#: The bytes of a sample, in the codings that have no blocks.
_WIDTHS = {"PCM_S8": 1, "PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3}
_WIDTHS |= {"PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_COMMON_CODINGS = ("IMA_ADPCM", "MS_ADPCM", "GSM610")
#: The formats that recorders write, whose samples lie in one piece, with their usual byte order.
_BYTE_ORDERS = dict.fromkeys(("WAV", "WAVEX", "RF64", "W64", "NIST"), "LITTLE")
_BYTE_ORDERS |= dict.fromkeys(("AIFF", "AU", "CAF"), "BIG")
#: How libsndfile's log shows the size in the header, and the size that is there.
_SIZES = re.compile(r"(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)")


class PlainSound:
    """A ``Sound``. Raises ``LibsndfileError`` if libsndfile does not know the file.

    Args:
        raw: For a file without a header, the arguments with which ``SoundFile`` reads it.

    Attributes:
        is_stale: Whether more samples follow than the header states, as when a recorder crashed.
    """

    def __init__(self, storage: Storage, **raw: Any) -> None:
        import soundfile

        self._storage = storage
        storage.seek(0)
        self._file: Any = soundfile.SoundFile(storage, **raw)
        self.sample_rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self._length, self._position, self._log = self._file.frames, 0, self._file.extra_info
        self._width = _WIDTHS.get(self._file.subtype, 0) * self.channels
        self.seconds: float | None = self._length / self.sample_rate
        self.is_stale = False

    @property
    def is_for_ffmpeg(self) -> bool:
        """Whether FFmpeg reads more of it, or knows better where its channels belong."""
        format, coding = self._file.format, self._file.subtype
        if coding.startswith("MPEG") or format in ("FLAC", "OGG"):
            return True
        if format in ("AIFF", "CAF"):
            return self.channels > 2 and not self.is_stale
        return coding in _COMMON_CODINGS and self._storage.at(0, 4) != b"RIFX"

    def measure(self) -> None:
        """Finds where the samples really end. Call it at once, for a file that has a header."""
        if is_truncated := self._is_truncated():
            self._storage.lose(f"it is truncated after {self.seconds:,.2f} s")
        elif self._file.format in _BYTE_ORDERS and (extent := self._stated_extent()):
            start, stated = extent
            end = self._real_end(start, stated)
            self.is_stale = end > stated
            if end != stated and self._width:
                self._read_as_raw(start, end)
            elif self.is_stale:
                block = _number("Block Align +: ", self._log) or 1
                self._storage.narrow(0, end - (end - start) % block)
        if not self._width:  # The last block is filled up, or is partly made up.
            self._length -= is_truncated * (_number(r"Samples/Block +: ", self._log) or 160)
            self._length = min(self._length, _number("frames +: ", self._log) or self._length)

    def seek(self, sample: int) -> int:
        if self._width and sample and self._file.seekable():
            self._position = self._file.seek(min(sample, self._length))
        return self._position

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        import soundfile

        count = max(1, _VALUES_IN_A_BLOCK // self.channels)
        # To convert samples, libsndfile would ask for them in small pieces, which is slow.
        dtype = "int16" if self._file.subtype == "PCM_16" else "float32"
        for at in range(self._position, self._length, count):
            try:
                block = self._file.read(min(count, self._length - at), dtype, always_2d=True)
            except soundfile.LibsndfileError:
                self._storage.lose(f"it is damaged after {at / self.sample_rate:,.2f} s")
                return
            yield 0, block * np.float32(2**-15) if dtype == "int16" else block
        if self.is_stale and not self._width:
            self._storage.lose(f"its header ends it after {self.seconds:,.2f} s, but more follows")

    def close(self) -> None:
        self._file.close()

    def _is_truncated(self) -> bool:
        if self._file.format == "NIST":
            header = self._storage.at(0, 1024).decode("latin-1")
            return _number("sample_count -i ", header) > self._length
        whole = self._storage.size
        sizes = [(int(stated), int(there)) for stated, there in _SIZES.findall(self._log)]
        sizes.append((_number("Riff size : ", self._log), whole))
        # A writer that cannot seek back leaves a size just under 2 or 4 GiB, or an absurd one.
        # A careless one counts the header too.
        return any(
            there < stated < 2**48
            and -stated % 2**31 > 2**24 + 2**16
            and stated not in (whole, whole - 8)
            for stated, there in sizes
        )

    def _stated_extent(self) -> tuple[int, int] | None:
        """The bytes that libsndfile takes for the samples, if that can be told."""
        if self._width:
            return self._storage.tell(), self._storage.tell() + self._length * self._width
        if found := re.search(r"(data|SSND) : (\d+)\n", self._log):
            name, size = found[1].encode(), int(found[2]) % 2**32
            is_big = name == b"SSND" or self._file.endian == "BIG"
            header = name + size.to_bytes(4, "big" if is_big else "little")
            if (at := self._storage.at(0, 2**16).find(header)) >= 0:
                return at + len(header), at + len(header) + size
        return None

    def _real_end(self, start: int, stated: int) -> int:
        storage = self._storage
        if storage.size - stated < max(1, self._width):
            # libsndfile takes all that is there if the header has no usable size.
            is_guess = "should be" in self._log or "closed properly" in self._log
            return min(stated, trailers.start_of_trailer(storage, start)) if is_guess else stated
        if (second := trailers.second_file(storage, stated)) is not None:
            storage.lose(trailers.JOINED)
            storage.narrow(0, second)
        is_silent = stated == start and not any(storage.at(start, 16))
        if trailers.is_trailer(storage, stated) and not is_silent:
            return stated
        return trailers.start_of_trailer(storage, stated)

    def _read_as_raw(self, start: int, end: int) -> None:
        import soundfile

        file = self._file
        order = _BYTE_ORDERS[file.format] if file.endian == "FILE" else file.endian
        arguments = self.sample_rate, self.channels, file.subtype, order, "RAW"
        file.close()
        self._storage.narrow(start, end)
        self._storage.seek(0)
        self._file = soundfile.SoundFile(self._storage, "r", *arguments)
        self._length = self._file.frames
        self.seconds = self._length / self.sample_rate


def _number(after: str, text: str) -> int:
    return int(found[1]) if (found := re.search(after + r"(\d+)", text)) else 0
