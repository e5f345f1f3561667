"""Uncompressed sound, through libsndfile.

It can start at any sample, and knows forms that FFmpeg misreads or refuses, such as big-endian WAV,
AIFF from a pipe, and some rare codings.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.media.storage import Storage

_VALUES_IN_A_BLOCK = 2**16
_UNCODED = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_COMMON_CODINGS = ("IMA_ADPCM", "MS_ADPCM", "GSM610")
#: Tags and padding that some programs put after the last chunk are shorter than this.
_TRAILER_BYTES = 1024
#: How libsndfile's log shows the size in the header, and the size that is there.
_SIZES = re.compile(r"(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)")


class PlainSound:
    """A ``Sound``. Raises ``LibsndfileError`` if libsndfile does not know the file."""

    def __init__(self, storage: Storage) -> None:
        import soundfile

        self._storage = storage
        storage.seek(0)
        self._file: Any = soundfile.SoundFile(storage)
        self.sample_rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self._length, self._position = self._file.frames, 0
        self._is_uncoded, self._log = self._file.subtype.startswith(_UNCODED), self._file.extra_info
        self.seconds: float | None = self._length / self.sample_rate
        self.warnings: list[str] = []
        #: Whether the header has no samples though some follow, as when a recorder has crashed.
        self.lacks_length = not self._length and self._unread() > 0
        if is_truncated := self._is_truncated():
            self.warnings.append(f"it is truncated after {self.seconds:,.2f} s")
        if not self._is_uncoded:  # The last block is filled up, or is partly made up.
            self._length -= is_truncated * (_number(r"Samples/Block +: ", self._log) or 160)
            self._length = min(self._length, _number("frames +: ", self._log) or self._length)

    @property
    def is_for_ffmpeg(self) -> bool:
        """Whether FFmpeg reads more of it, or knows better where its channels belong."""
        format, coding = self._file.format, self._file.subtype
        if self.lacks_length or coding.startswith("MPEG") or format in ("FLAC", "OGG"):
            return True
        if format in ("AIFF", "CAF"):
            return self.channels > 2
        return coding in _COMMON_CODINGS and self._storage.at(0, 4) != b"RIFX"

    def seek(self, sample: int) -> int:
        if self._is_uncoded and sample and self._file.seekable():
            self._position = self._file.seek(min(sample, self._length))
        return self._position

    def blocks(self) -> Iterator[np.ndarray]:
        import soundfile

        count = max(1, _VALUES_IN_A_BLOCK // self.channels)
        # To convert samples, libsndfile would ask for them in small pieces, which is slow.
        dtype = "int16" if self._file.subtype == "PCM_16" else "float32"
        for at in range(self._position, self._length, count):
            try:
                block = self._file.read(min(count, self._length - at), dtype, always_2d=True)
                yield block * np.float32(2**-15) if dtype == "int16" else block
            except soundfile.LibsndfileError:
                self.warnings.append(f"it is damaged after {at / self.sample_rate:,.2f} s")
                return
        if more := self._storage.second_file(self._storage.tell()):
            self.warnings.append(more)
        elif (unread := self._unread()) > _TRAILER_BYTES and self._is_uncoded:
            self.warnings.append(
                f"its last {unread:,} bytes lie beyond the length in its header and were not read "
                "(ffmpeg -ignore_length 1 can recover them)"
            )

    def close(self) -> None:
        self._file.close()

    def _is_truncated(self) -> bool:
        if self._file.format == "NIST":
            header = self._storage.at(0, 1024).decode("latin-1")
            return _number("sample_count -i ", header) > self._length
        sizes = [(int(stated), int(there)) for stated, there in _SIZES.findall(self._log)]
        sizes.append((_number("Riff size : ", self._log), self._storage.size))
        # A writer that cannot seek back leaves a size just under 2 or 4 GiB, or an absurd one.
        return any(
            there < stated < 2**48 and -stated % 2**31 > 2**24 + 2**16 for stated, there in sizes
        )

    def _unread(self) -> int:
        """The bytes that follow the samples read so far, unless they are a chunk of their own."""
        at = self._storage.tell()
        rest = self._storage.size - at
        if chunk := re.match(rb"\0{0,7}[ -~]{4}(.{4})", self._storage.at(at, 16), re.DOTALL):
            return rest * all(int.from_bytes(chunk[1], o) > rest for o in ("little", "big"))
        return rest


def _number(after: str, text: str) -> int:
    return int(found[1]) if (found := re.search(after + r"(\d+)", text)) else 0
