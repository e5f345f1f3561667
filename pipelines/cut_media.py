"""The pipeline of ``beam-dataflow batch`` for sound and video.

Files are cut while they are read or, for a live run, are played into a ``TimeBatch``.
"""

from typing import Any

import apache_beam as beam

from beam_dataflow.pipelines.output.journal import (
    Journal,
)
from beam_dataflow.pipelines.recording import cut_and_record, record
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import FoundFiles
from beam_dataflow.transforms.io.media_parameters import PlayParameters, Tracks
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.media_reader import BatchedWithEndings, MediaReader


class CutMedia(beam.PTransform):
    """Gives ``(key, Batch)``, markers too. Rejections and each file's ending go to the journal."""

    def __init__(
        self,
        found: FoundFiles,
        tracks: Tracks,
        playing: PlayParameters | None,
        transform: CuttingTransform,
        journal: Journal,
    ) -> None:
        """``playing`` is None unless the run is live."""
        super().__init__()
        self._found, self._tracks, self._playing = found, tracks, playing
        self._transform, self._journal = transform, journal

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if self._playing is not None:
            # Savepoints of live runs hold the names of these steps.
            play = Play(self._found.paths, self._tracks, self._playing)
            frames, endings = begin | "Live" >> play
            return cut_and_record(frames, endings, [], self._transform, self._journal)
        reader = MediaReader(self._found, self._tracks)
        batches, bad, endings = begin | "Read" >> BatchedWithEndings(reader, self._transform)
        # A whole file's failure is in its ending.
        rejected = bad | "Frames" >> beam.Filter(lambda letter: not isinstance(letter[0], str))
        record(endings, rejected, self._journal)
        return batches
