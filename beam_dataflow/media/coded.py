"""Compressed sound, and the sound of videos, through FFmpeg's libraries."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.media.containers import Container
from beam_dataflow.media.gaps import Gaps
from beam_dataflow.media.storage import NoTrack, Undecodable

#: FFmpeg's names for the speakers, in the order of a WAV's channels.
_SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR".split()  # noqa: SIM905
_OPUS_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
#: Their times only count samples, and FFmpeg takes all of those to be of the file's first rate.
_TIMED_BY_SAMPLES = ("aac", "ac3", "eac3", "flac", "mp3", "ogg")
#: A gap is filled with so many samples at a time, so that a long one takes no more memory.
_SILENCE_SAMPLES = 2**14


class CodedSound:
    """A ``Sound``. If its rate or channels change on the way, they are converted to the first.

    A gap becomes silence, so that a sample's index tells its time in the file.
    """

    def __init__(self, container: Container) -> None:
        self._container = container
        self.warnings, self.seconds = container.warnings, container.seconds
        try:
            if (track := container.track("audio")) is None:
                raise NoTrack("it has no sound")
            frames = container.frames(track)
            first, codec = list(itertools.islice(frames, 1)), track.codec_context
            if not first and (self.warnings or not codec.sample_rate or not codec.channels):
                raise Undecodable("none of its sound could be decoded")
        except BaseException:
            container.close()
            raise
        self._frames, self._track = itertools.chain(first, frames), track
        self._tick, sample = float(track.time_base), first[0] if first else codec
        self._layout = _in_wav_order(sample.layout)
        self.channels: int = sample.layout.nb_channels
        self.sample_rate: int = sample.sample_rate
        self._first_rate = self.sample_rate
        if container.format == "ogg" and codec.name == "opus":
            # Opus is decoded at 48 kHz, but its header has the rate of the recording.
            recorded = int.from_bytes(codec.extradata[12:16], "little") or 48_000
            self.sample_rate = next((r for r in _OPUS_RATES if r >= recorded), 48_000)

    def seek(self, sample: int) -> int:
        """A seek could give other samples than a reading from the start."""
        return 0

    def blocks(self) -> Iterator[np.ndarray]:
        position, length = 0, self._stated_length()
        for block, after in itertools.pairwise(itertools.chain(self._converted(), [None])):
            assert block is not None
            if after is None and 0 < length - position < len(block):
                block = block[: length - position]  # The encoder filled its last block up.
            position += len(block)
            yield block

    def close(self) -> None:
        self._container.close()

    def _converted(self) -> Iterator[np.ndarray]:
        import av

        filled = 0
        # A converter holds samples back, so it ends at a gap, as it does at a change of kind.
        for (missing, *_), timed in itertools.groupby(self._timed(), _gaps_and_kind):
            due = round(missing * self.sample_rate)
            for at in range(filled, due, _SILENCE_SAMPLES):
                yield np.zeros((min(_SILENCE_SAMPLES, due - at), self.channels), np.float32)
            filled = due
            converter = av.AudioResampler("flt", self._layout, self.sample_rate)
            for frame in itertools.chain((frame for _, frame in timed), [None]):
                for each in converter.resample(frame):
                    yield each.to_ndarray().reshape(-1, self.channels)

    def _timed(self) -> Iterator[tuple[float, Any]]:
        """Pairs each frame with the seconds of sound that are missing before it, in all."""
        gaps = Gaps(self.seconds, is_flac=self._container.format == "flac")
        for frame, after in itertools.pairwise(itertools.chain(self._frames, [None])):
            assert frame is not None
            gaps.add(self._start(frame), frame.samples / frame.sample_rate, self._start(after))
            yield gaps.missing, frame
        self.warnings += gaps.warnings()

    def _start(self, frame: Any) -> float | None:
        if frame is None or frame.pts is None:
            return None
        if self._container.format in _TIMED_BY_SAMPLES and frame.sample_rate != self._first_rate:
            return None
        if (self._container.format, self._track.codec_context.name) == ("avi", "aac"):
            return None  # FFmpeg counts a large packet as two, which would look like a gap.
        return frame.pts * self._tick

    def _stated_length(self) -> int:
        track = self._track
        if self._container.format not in ("mov", "wav", "w64") or not track.duration:
            return 0
        return round(track.duration * track.time_base * self.sample_rate)


def _gaps_and_kind(timed: tuple[float, Any]) -> tuple[float, str, str, int]:
    missing, frame = timed
    return missing, frame.format.name, frame.layout.name, frame.sample_rate


def _in_wav_order(layout: Any) -> Any:
    names = [channel.name for channel in layout.channels]
    ordered = [name for name in _SPEAKERS if name in names]
    return "+".join(ordered) if len(ordered) == len(names) and ordered != names else layout
