"""Reads the sound of one file, block by block, at the rate that is asked for."""

import contextlib
import itertools
import operator
import os
from collections.abc import Iterator
from typing import BinaryIO, Protocol, Self

import numpy as np

from beam_dataflow.media import telephony
from beam_dataflow.media.coded import CodedSound
from beam_dataflow.media.containers import Container
from beam_dataflow.media.plain import PlainSound
from beam_dataflow.media.resampling import resampled
from beam_dataflow.media.storage import NoTrack, Storage, Undecodable

#: How MP3, FLAC and Ogg begin. libsndfile would take them too, but loses parts of some.
_COMPRESSED = (b"ID3", b"\xff", b"fLaC", b"OggS")
#: Samples do not begin so by chance, as they may begin like an MP3.
_HEADERS = (b"RIFF", b"FORM", b".snd", b"NIST", b"fLaC", b"OggS")
_SKIP_SAMPLES = 2**16


class Sound(Protocol):
    """A decoder's view of a file."""

    sample_rate: int
    channels: int
    #: By the header, or a guess.
    seconds: float | None

    def seek(self, sample: int) -> int:
        """Goes to this sample or an earlier one, and says which."""

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Gives how many samples are missing so far, and then float32 ``(samples, channels)``."""

    def close(self) -> None: ...


class AudioReader:
    """Reads float32 samples in order: ``(samples,)`` for mono, else ``(samples, channels)``.

    A sample's index tells its time in the file, so ``position`` jumps where the sound has a gap.
    Look at ``storage`` once ``at_end`` is true: a loss may have ended the reading.

    Args:
        file: A seekable binary file. The reader closes it.
        name: Its extension counts only if the contents do not tell the format.
        start: The first sample to read. The samples equal those of a reading from 0, so a file
            that is compressed or resampled is decoded up to there.
        sample_rate: The rate to convert to, or None for the file's own.
        mono: Whether to average the channels.
        allow_partial: Whether to read what can be read of a file that has a loss.

    Attributes:
        position: The index of the next sample.

    Raises:
        Undecodable: The file has no sound that the decoders know. The storage raises its own.
        Incomplete: A loss shows before the first sample.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        start: int = 0,
        sample_rate: int | None = None,
        mono: bool = False,
        *,
        allow_partial: bool = False,
    ) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(file.close)
            self.storage = Storage(file, allow_partial=allow_partial)
            with self.storage.checked():
                self._sound = sound = _sound_of(self.storage, name)
                closing.callback(sound.close)
            self.sample_rate = sample_rate or sound.sample_rate
            self.channels = 1 if mono else sound.channels
            self.seconds = sound.seconds
            self.position = sound.seek(start) if self.sample_rate == sound.sample_rate else 0
            self._blocks = self.storage.guarded(self._converted(self.position))
            #: The samples from ``position`` on, and the block that follows them after a gap.
            self._ready = np.empty((0, self.channels), np.float32)
            self._after_gap: tuple[int, np.ndarray] | None = None
            self._fill(1)
            while self.position < start and not self.at_end:
                self.read(min(start - self.position, _SKIP_SAMPLES))
            self.close = closing.pop_all().close

    @property
    def at_end(self) -> bool:
        """Whether every sample has been read."""
        return not len(self._ready)

    def read(self, count: int) -> np.ndarray:
        """Returns a new array with the next ``count`` samples, or fewer at a gap or the end."""
        self._fill(count)
        block, self._ready = self._ready[:count], self._ready[count:]
        self.position += len(block)
        self._fill(1)
        return (block[:, 0] if self.channels == 1 else block).copy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fill(self, count: int) -> None:
        blocks, held = [self._ready], len(self._ready)
        while held < count and (placed := self._after_gap or next(self._blocks, None)):
            at, block = placed
            if held and at > self.position + held:
                self._after_gap = placed
                break
            self.position, self._after_gap = self.position if held else max(self.position, at), None
            blocks.append(block)
            held += len(block)
        if len(blocks) > 1:
            self._ready = np.concatenate(blocks)

    def _converted(self, position: int) -> Iterator[tuple[int, np.ndarray]]:
        """Gives each block with the index of its first sample."""
        rate, heard = self._sound.sample_rate, position

        def mixed(run: Iterator[tuple[int, np.ndarray]]) -> Iterator[np.ndarray]:
            nonlocal heard
            for _, block in run:
                heard += len(block)
                yield block.mean(axis=1, keepdims=True) if block.shape[1] > self.channels else block

        for missing, run in itertools.groupby(self._sound.blocks(), operator.itemgetter(0)):
            position, blocks = round((heard + missing) * self.sample_rate / rate), mixed(run)
            if rate != self.sample_rate:
                blocks = resampled(blocks, rate, self.sample_rate, self.channels)
            for block in filter(len, blocks):
                yield position, block
                position += len(block)


def _sound_of(storage: Storage, name: str) -> Sound:
    import soundfile

    head, extension = storage.at(0, 4), os.path.splitext(name)[1].lower()
    if extension in telephony.UNCODED and head not in _HEADERS:
        coding, rate = telephony.UNCODED[extension]
        raw = {"format": "RAW", "subtype": coding, "endian": "LITTLE"}
        return PlainSound(storage, samplerate=rate, channels=1, **raw)
    if extension in telephony.CODED and head not in _HEADERS:
        return CodedSound(Container(storage, telephony.CODED[extension]))
    plain = None
    if not head.startswith(_COMPRESSED):
        with contextlib.suppress(soundfile.LibsndfileError):
            plain = PlainSound(storage)
    if plain is None:
        try:
            return CodedSound(Container(storage))
        except Undecodable as error:
            # These need no header, so their first frame may lie further in than FFmpeg looks.
            if isinstance(error, NoTrack) or extension not in (".aac", ".flac", ".mp3"):
                raise
            return CodedSound(Container(storage, extension[1:]))
    with contextlib.ExitStack() as closing:
        closing.callback(plain.close)
        plain.measure()
        if plain.is_for_ffmpeg:
            position, options = storage.tell(), {"ignore_length": "1"} if plain.is_stale else {}
            with contextlib.suppress(Undecodable):
                return CodedSound(Container(storage, None, **options))
            storage.seek(position)
        closing.pop_all()
        return plain
