"""``PlayAudio``: audio files as live, unbounded streams of frames."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_dataflow.parameters import declared, documented
from beam_dataflow.transforms.io.files import FileParameters
from beam_dataflow.transforms.io.media_parameters import AudioParameters, PlayParameters
from beam_dataflow.transforms.io.media_source import MediaSource
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.runners import Engine, engines_of


@documented
@dataclasses.dataclass(eq=False, repr=False)
class PlayAudio(MediaSource, PlayParameters, AudioParameters, FileParameters):
    """Plays audio files as an unbounded PCollection of ``(path, Frame)``.

    It gives the frames of ``ReadAudio``, each once its end has been played. Use it to try a live
    pipeline without a message queue, on Prism or Flink.
    """

    def __post_init__(self) -> None:
        super().__init__(self._given_patterns(), self.tracks())

    def display_data(self) -> dict[str, Any]:
        playing = self.arguments(declared(PlayParameters))
        return super().display_data() | playing | {"speed": f"{self.speed:g}x"}

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        paths = self._paths(begin)
        engines = engines_of(begin.pipeline.runner)
        if self.players > 1 and Engine.PRISM in engines and Engine.FLINK not in engines:
            raise ValueError(
                f"players must be 1 on Prism and DirectRunner, not {self.players}: "
                "with more, Prism's watermark runs ahead and frames are dropped as late."
            )
        frames, endings = begin | "Live" >> Play(paths, self._tracks, self)
        return self._result(frames, endings)
