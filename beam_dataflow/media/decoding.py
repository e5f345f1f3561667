"""Reads the sound of one file, block by block, at the rate that is asked for."""

import contextlib
from collections.abc import Iterator
from typing import BinaryIO, Protocol, Self

import numpy as np

from beam_dataflow.media.coded import CodedSound
from beam_dataflow.media.containers import Container
from beam_dataflow.media.plain import PlainSound
from beam_dataflow.media.storage import NoTrack, Storage, Undecodable

#: How MP3, FLAC and Ogg begin. libsndfile would take them too, but loses parts of some.
_COMPRESSED = (b"ID3", b"\xff", b"fLaC", b"OggS")
_SKIP_SAMPLES = 2**16


class Sound(Protocol):
    """A decoder's view of a file."""

    sample_rate: int
    channels: int
    #: By the header, or a guess.
    seconds: float | None
    #: What is wrong with the contents. It is complete once ``blocks`` has ended.
    warnings: list[str]

    def seek(self, sample: int) -> int:
        """Goes to this sample or an earlier one, and says which."""

    def blocks(self) -> Iterator[np.ndarray]:
        """Gives float32 ``(samples, channels)``."""

    def close(self) -> None: ...


class AudioReader:
    """Reads float32 samples in order: ``(samples,)`` for mono, else ``(samples, channels)``.

    A file that breaks off is read as far as it goes. Look at ``warnings`` and ``storage`` once
    ``at_end`` is true.

    Args:
        file: A seekable binary file. The reader closes it.
        name: Its extension counts only if the contents do not tell the format.
        start: The first sample to read. The samples equal those of a reading from 0, so a file
            that is compressed or resampled is decoded up to there.
        sample_rate: The rate to convert to, or None for the file's own.
        mono: Whether to average the channels.

    Attributes:
        position: The index of the next sample.

    Raises:
        Undecodable: The file has no sound that the decoders know. The storage raises its own.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        start: int = 0,
        sample_rate: int | None = None,
        mono: bool = False,
    ) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(file.close)
            self.storage = Storage(file)
            with self.storage.checked():
                self._sound = sound = _sound_of(self.storage, name)
                closing.callback(sound.close)
            self.sample_rate = sample_rate or sound.sample_rate
            self.channels = 1 if mono else sound.channels
            self.seconds, self.warnings = sound.seconds, sound.warnings
            self.position = sound.seek(start) if self.sample_rate == sound.sample_rate else 0
            self._blocks = self.storage.guarded(self._converted())
            self._ready = np.empty((0, self.channels), np.float32)
            while self.position < start and not self.at_end:
                self.read(min(start - self.position, _SKIP_SAMPLES))
            self.close = closing.pop_all().close

    @property
    def at_end(self) -> bool:
        """Whether every sample has been read."""
        self._fill(1)
        return not len(self._ready)

    def read(self, count: int) -> np.ndarray:
        """Returns a new array with the next ``count`` samples, or fewer at the end."""
        self._fill(count)
        block, self._ready = self._ready[:count], self._ready[count:]
        self.position += len(block)
        return (block[:, 0] if self.channels == 1 else block).copy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fill(self, count: int) -> None:
        blocks, held = [self._ready], len(self._ready)
        while held < count and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            held += len(block)
        if len(blocks) > 1:
            self._ready = np.concatenate(blocks)

    def _converted(self) -> Iterator[np.ndarray]:
        blocks, rate = self._sound.blocks(), self._sound.sample_rate
        if self.channels < self._sound.channels:
            blocks = (block.mean(axis=1, keepdims=True) for block in blocks)
        if rate == self.sample_rate:
            yield from blocks
        else:
            import soxr

            stream = soxr.ResampleStream(rate, self.sample_rate, self.channels, "float32")
            yield from map(stream.resample_chunk, self._finite(blocks))
            yield stream.resample_chunk(self._ready[:0], last=True)

    def _finite(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """The resampler would spread one NaN or infinity over hundreds of samples."""
        count = 0
        for block in blocks:
            is_finite = np.isfinite(block)
            bad = block.size - int(np.count_nonzero(is_finite))
            count += bad
            yield np.where(is_finite, block, np.float32(0)) if bad else block
        if count:
            self.warnings.append(f"{count:,} NaN or infinite sample(s) were resampled as silence")


def _sound_of(storage: Storage, name: str) -> Sound:
    import soundfile

    plain = None
    if not storage.at(0, 4).startswith(_COMPRESSED):
        with contextlib.suppress(soundfile.LibsndfileError):
            plain = PlainSound(storage)
    if plain and not plain.is_for_ffmpeg:
        return plain
    options = {"ignore_length": "1"} if plain and plain.lacks_length else {}
    try:
        sound = CodedSound(Container(storage, None, **options))
    except Undecodable as error:
        if plain:
            return PlainSound(storage)
        # These need no header, so their first frame may lie further in than FFmpeg looks.
        format = name.lower().rpartition(".")[2]
        if isinstance(error, NoTrack) or format not in ("aac", "flac", "mp3"):
            raise
        return CodedSound(Container(storage, format))
    finally:
        if plain:
            plain.close()
    sound.warnings += plain.warnings if plain else []
    return sound
