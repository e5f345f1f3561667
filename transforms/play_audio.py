"""``PlayAudio``: audio files as live, unbounded streams of frames."""

from typing import Any

import apache_beam as beam

from beam_dataflow.transforms.io.files import Patterns
from beam_dataflow.transforms.io.media_source import (
    MediaSource,
    audio_tracks,
    checked_duration,
    checked_int,
    checked_number,
)
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.runners import Engine, engines_of


class PlayAudio(MediaSource):
    """Plays audio files as an unbounded PCollection of ``(path, Frame)``.

    The frames, their window and their timestamps are those of ``ReadAudio``, as is the handling
    of bad files. All files start together, and a frame is emitted once its end has been played.
    The watermark is true: it stays behind the start of every frame still to come. After a restore
    from a checkpoint each file goes on from its sample there, and catches up with the clock.

    It needs a runner that follows a source's watermark, such as Prism or Flink. FnApiRunner does
    not: a ``TimeBatch`` after this source is refused there.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several.
        speed: A multiple of real time. ``math.inf`` plays as fast as the pipeline can go.
        watermark_lag: Holds the watermark this many milliseconds further back, as a message
            queue would.
        players: How many workers may share the files. It must be 1 on Prism, whose watermark is
            not true with more, and on DirectRunner, which may pick Prism.
        frame_duration, sample_rate, channels, detect_voice, allow_partial: As for ``ReadAudio``.
    """

    def __init__(
        self,
        inputs: Patterns,
        *,
        speed: float = 1,
        frame_duration: float = 20,
        watermark_lag: float = 0,
        players: int = 1,
        sample_rate: int | None = None,
        channels: str = "keep",
        detect_voice: bool = False,
        allow_partial: bool = False,
    ) -> None:
        tracks = audio_tracks(
            frame_duration, sample_rate, channels, detect_voice, allow_partial=allow_partial
        )
        super().__init__(inputs, tracks)
        self._playing: dict[str, Any] = {
            "speed": checked_number("speed", speed),
            "watermark_lag": checked_duration("watermark_lag", watermark_lag, zero=True),
            "players": checked_int("players", players),
        }

    def display_data(self) -> dict[str, Any]:
        return super().display_data() | self._playing | {"speed": f"{self._playing['speed']:g}x"}

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        paths = self._paths(begin)
        engines = engines_of(begin.pipeline.runner)
        if self._playing["players"] > 1 and Engine.PRISM in engines and Engine.FLINK not in engines:
            raise ValueError(
                f"players must be 1 on Prism and DirectRunner, not {self._playing['players']}: "
                "with more, Prism's watermark runs ahead and frames are dropped as late."
            )
        frames, endings = begin | "Live" >> Play(paths, self._tracks, **self._playing)
        return self._result(frames, endings)
