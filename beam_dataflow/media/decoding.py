"""Decodes one audio file, block by block."""

import contextlib
import io
import re
from typing import Any, BinaryIO, Self

import numpy as np

from beam_dataflow.errors import AudioError
from beam_dataflow.media.headers import Repair, inspect_header, read_at

_VALUES_PER_DECODE = 2**15
#: In other codings, a seek can give other samples than a reading from the start, or skip damage.
_UNCODED = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
#: What libsndfile gives as the length of a file that does not state one.
_NO_LENGTH = 2**63 - 1
#: How libsndfile's log shows a truncated AIFF, AU, CAF, Wave64 or Ogg file.
_TRUNCATED = re.compile(
    r"(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)|lacks an end-of-stream"
)
#: Tags and an MP3's last frames may stay unread.
_TRAILER_BYTES = 4096


class AudioReader:
    """Reads float32 samples in order: ``(samples,)`` for mono, else ``(samples, channels)``.

    A file that breaks off is read as far as it goes. Look at ``warning`` and ``error`` once
    ``at_end`` is true.

    Args:
        file: A seekable binary file. The reader closes it.
        name: What messages call the file.
        start: The first sample to read. The samples equal those of a reading from 0, so a
            compressed file is decoded up to there.

    Attributes:
        length: The number of samples that the header announces, or None.
        position: The index of the next sample.
        warning: What is wrong with the file's contents, or None.
        error: Set if the storage failed in mid-file.

    Raises:
        AudioError: The file is not audio that libsndfile knows.
    """

    def __init__(self, file: BinaryIO, name: str, start: int = 0) -> None:
        self._file = file
        self._name = name
        self.error: AudioError | None = None
        try:
            self._repair = inspect_header(file)
            self._open()
        except Exception as error:  # An object store opens lazily, and has errors of its own.
            file.close()
            raise unreadable(name, error) from error
        self.sample_rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        known = self._repair.length_known and self._sound.frames != _NO_LENGTH
        self.length: int | None = self._sound.frames if known else None
        self.warning = self._repair.warning
        self.position = 0
        self._ready = self._blank(0)
        self._decoded = 0
        self._exhausted = False
        self._skip_to(start)

    @property
    def at_end(self) -> bool:
        """Whether every sample has been read."""
        self._fill(1)
        return not len(self._ready)

    def read(self, count: int) -> np.ndarray:
        """Returns a new array with the next ``count`` samples, or fewer at the end."""
        self._fill(count)
        block, self._ready = self._ready[:count].copy(), self._ready[count:]
        self.position += len(block)
        return block

    def close(self) -> None:
        self._sound.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        import soundfile

        self._view = _RepairedFile(self._file, self._repair)
        try:
            self._sound = soundfile.SoundFile(self._view)
        finally:
            if self._view.failure:
                raise self._view.failure
        # soundfile seeks after every read if it can, which garbles MP3 and fails on piped FLAC.
        self._sound.seekable = lambda: False

    def _skip_to(self, start: int) -> None:
        if start and self._sound.format != "FLAC" and self._sound.subtype.startswith(_UNCODED):
            self.position = self._decoded = self._sound.seek(min(start, self._sound.frames))
        while self.position < start and not self.at_end:
            self.read(min(start - self.position, _VALUES_PER_DECODE))

    def _blank(self, count: int) -> np.ndarray:
        return np.empty((count,) if self.channels == 1 else (count, self.channels), np.float32)

    def _fill(self, count: int) -> None:
        blocks, held = [self._ready], len(self._ready)
        while held < count and not self._exhausted:
            blocks.append(self._decode())
            held += len(blocks[-1])
        if len(blocks) > 1:
            self._ready = np.concatenate(blocks)

    def _decode(self) -> np.ndarray:
        block = self._blank(max(1, _VALUES_PER_DECODE // self.channels))
        fault = None
        try:
            count = len(self._sound.read(out=block))
            self._exhausted = not count
        except RuntimeError as error:
            fault = _cause(error)
            count, self._exhausted = 0, True
            with contextlib.suppress(RuntimeError):
                count = max(0, self._sound.tell() - self._decoded)
        self._decoded += count
        if isinstance(self._view.failure, Exception):
            self.error = unreadable(self._name, self._view.failure)
            self._exhausted = True
        elif self._view.failure:
            raise self._view.failure
        elif self._exhausted:
            self.warning = self.warning or self._diagnosis(fault)
        return block[:count]

    def _diagnosis(self, fault: str | None) -> str | None:
        reached = f"{self._decoded / self.sample_rate:,.2f} s"
        if self.length is not None and self._decoded < self.length:
            whole = f"{self.length / self.sample_rate:,.2f} s"
            return f"it is truncated or damaged: {reached} of {whole} could be decoded"
        if fault and self._decoded != self.length:
            return f"it is truncated or damaged ({fault}): {reached} could be decoded"
        # A WAV's sizes were judged by inspect_header, which knows the marks that pipes leave.
        if self._sound.format not in ("WAV", "WAVEX", "RF64"):
            for found in _TRUNCATED.finditer(self._sound.extra_info):
                if not found[1] or int(found[1]) > int(found[2]):
                    return f"it is truncated after {reached}"
        if self._sound.format in ("MP3", "OGG") and (unread := self._unread_bytes()):
            return (
                f"decoding ended after {reached}, {unread:,} bytes before its end "
                "(if it was joined from several files, give those, or convert it with ffmpeg)"
            )
        return None if self._decoded else "it holds no samples"

    def _unread_bytes(self) -> int:
        self._file.seek(0, io.SEEK_END)
        size = self._file.tell()
        unread = size - self._view.tell()
        if unread <= _TRAILER_BYTES or b"APETAGEX" in read_at(self._file, size - 256, 256):
            return 0
        return unread


def unreadable(name: str, error: BaseException) -> AudioError:
    """Words the failure to open or read a file."""
    remedy = (
        "Convert it to WAV, FLAC, Ogg or MP3, or leave it out."
        if hasattr(error, "error_string")
        else "Check the path and its permissions."
    )
    return AudioError(f"cannot read {name}: {_cause(error)}. {remedy}")


def _cause(error: BaseException) -> str:
    text = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
    if "possibly a pipe" in text:  # libsndfile's words for any MP3 that it cannot start on.
        text = "Format not recognised"
    return text.removeprefix("Error : ").rstrip(".")


class _RepairedFile:
    """The file as the decoder sees it.

    An exception cannot cross libsndfile, which would take it for the end of the file. So it is
    kept in ``failure``.
    """

    def __init__(self, file: BinaryIO, repair: Repair) -> None:
        self._file = file
        self._repair = repair
        self._position = 0
        self.failure: BaseException | None = None
        file.seek(0, io.SEEK_END)
        self._size = file.tell()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._repair.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        if start > self._size:  # The MP3 decoder looks for a tag at the claimed end.
            data = bytes(max(0, min(len(buffer), self._repair.size - start)))
        else:
            try:
                data = read_at(self._file, start, len(buffer))
            except BaseException as failure:
                self.failure = failure
                return 0
        buffer[0 : len(data)] = data
        self._position += len(data)
        for offset, patch in self._repair.patches.items():
            low, high = max(offset, start), min(offset + len(patch), self._position)
            if low < high:
                buffer[low - start : high - start] = patch[low - offset : high - offset]
        return len(data)
