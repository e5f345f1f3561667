"""Compressed sound, and the sound of videos, through FFmpeg's libraries."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.media.containers import UNTIMED, Container
from beam_dataflow.media.demuxing import LOST
from beam_dataflow.media.gaps import Gaps
from beam_dataflow.media.storage import NoTrack, Undecodable

#: FFmpeg's names for the speakers, in the order of a WAV's channels.
_SPEAKERS = "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR".split()  # noqa: SIM905
_OPUS_RATES = (8000, 12_000, 16_000, 24_000, 48_000)


class CodedSound:
    """A ``Sound``. If its rate or channels change on the way, they are converted to the first."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self.seconds = container.seconds
        try:
            if (track := container.track("audio")) is None:
                raise NoTrack("it has no sound")
            frames, codec = container.frames(track), track.codec_context
            first = next(frames, None)
            self._starts_with_loss = first is LOST
            while first is LOST:
                first = next(frames, None)
            is_unknown = not codec.sample_rate or not codec.channels
            if first is None and (container.storage.losses or is_unknown):
                raise Undecodable("none of its sound could be decoded")
        except BaseException:
            container.close()
            raise
        self._frames, self._track = itertools.chain([first] if first else [], frames), track
        self._tick, sample = float(track.time_base), first or codec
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

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        position, length = 0, self._stated_length()
        for each, after in itertools.pairwise(itertools.chain(self._converted(), [None])):
            assert each is not None
            missing, block = each
            if after is None and 0 < (left := length - position - missing) < len(block):
                block = block[:left]  # The encoder filled its last block up.
            position += len(block)
            yield missing, block

    def close(self) -> None:
        self._container.close()

    def _converted(self) -> Iterator[tuple[int, np.ndarray]]:
        import av

        # A converter holds samples back, so it ends at a gap, as it does at a change of kind.
        for (seconds, *_), timed in itertools.groupby(self._timed(), _gaps_and_kind):
            missing = round(seconds * self.sample_rate)
            converter = av.AudioResampler("flt", self._layout, self.sample_rate)
            for frame in itertools.chain((frame for _, frame in timed), [None]):
                for each in converter.resample(frame):
                    yield missing, each.to_ndarray().reshape(-1, self.channels)

    def _timed(self) -> Iterator[tuple[float, Any]]:
        """Pairs each frame with the seconds of sound that are missing before it, in all."""
        container, after_loss = self._container, self._starts_with_loss
        gaps = Gaps(self.seconds, container.storage.lose, is_flac=container.format == "flac")
        if after_loss:
            gaps.begin(container.origin(self._track))
        for frame, after in itertools.pairwise(itertools.chain(self._frames, [LOST])):
            if frame is LOST:
                after_loss = True
                continue
            start, duration = self._start(frame), frame.samples / frame.sample_rate
            if not gaps.add(start, duration, self._start(after), after_loss=after_loss):
                return
            after_loss = False
            yield gaps.missing, frame

    def _start(self, frame: Any) -> float | None:
        format = self._container.format
        if frame is LOST or frame.pts is None or format in UNTIMED:
            return None
        if format == "flac":
            return frame.pts / frame.sample_rate
        if format == "ogg" and frame.sample_rate != self._first_rate:
            return None  # Its times count samples, and FFmpeg takes all to be of the first rate.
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
