"""Compressed sound, and the sound of videos, through FFmpeg's libraries."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.media.containers import Container
from beam_dataflow.media.storage import NoTrack, Undecodable

#: FFmpeg's names for the speakers, in the order of a WAV's channels.
_SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR".split()  # noqa: SIM905
_OPUS_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
#: In most formats, a frame's time can be off by so many seconds.
_WOBBLE = 0.1


class CodedSound:
    """A ``Sound``. If its rate or channels change on the way, they are converted to the first."""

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
        if container.format == "ogg" and codec.name == "opus":
            # Opus is decoded at 48 kHz, but its header has the rate of the recording.
            recorded = int.from_bytes(codec.extradata[12:16], "little") or 48_000
            self.sample_rate = next((r for r in _OPUS_RATES if r >= recorded), 48_000)

    def seek(self, sample: int) -> int:
        """A seek could give other samples than a reading from the start."""
        return 0

    def blocks(self) -> Iterator[np.ndarray]:
        position, length = 0, self._stated_length()
        blocks = (each.to_ndarray().reshape(-1, self.channels) for each in self._converted())
        for block, after in itertools.pairwise(itertools.chain(blocks, [None])):
            assert block is not None
            if after is None and 0 < length - position < len(block):
                block = block[: length - position]  # The encoder filled its last block up.
            position += len(block)
            yield block

    def close(self) -> None:
        self._container.close()

    def _converted(self) -> Iterator[Any]:
        import av

        for _, frames in itertools.groupby(self._timed(), _kind_of):
            converter = av.AudioResampler("flt", self._layout, self.sample_rate)
            for frame in itertools.chain(frames, [None]):
                yield from converter.resample(frame)

    def _timed(self) -> Iterator[Any]:
        """Gives the frames, and warns if their times show that some are not there."""
        first, missing, decoded = None, 0.0, 0.0
        for frame in self._frames:
            if frame.pts is not None:
                time = frame.pts * self._tick - decoded
                first = time if first is None else first
                missing = time - first
            decoded += frame.samples / frame.sample_rate
            yield frame
        if self.seconds:  # Some old encoders number their frames wrongly.
            missing = min(missing, self.seconds - decoded)
        is_known = any("damaged" in warning for warning in self.warnings)
        if missing > (0.001 if self._container.format == "flac" else _WOBBLE) and not is_known:
            self.warnings.append(
                f"it is damaged or has gaps: {missing:,.2f} s are missing, so later sound comes "
                "early (ffmpeg -af aresample=async=1 can fill them)"
            )

    def _stated_length(self) -> int:
        track = self._track
        if self._container.format not in ("mov", "wav", "w64") or not track.duration:
            return 0
        return round(track.duration * track.time_base * self.sample_rate)


def _kind_of(frame: Any) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _in_wav_order(layout: Any) -> Any:
    names = [channel.name for channel in layout.channels]
    ordered = [name for name in _SPEAKERS if name in names]
    return "+".join(ordered) if len(ordered) == len(names) and ordered != names else layout
