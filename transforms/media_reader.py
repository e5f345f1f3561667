"""What ``ReadAudio`` and ``ReadVideo`` share: reading whole files, and ``batched``."""

import functools
from typing import Any

import apache_beam as beam
from apache_beam.typehints.native_type_compatibility import convert_to_beam_type

from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.cutting_step import CutWhileReading
from beam_dataflow.transforms.io.media_source import ENDINGS, MediaSource
from beam_dataflow.transforms.io.media_steps import ReadFrames, parts_of_track
from beam_dataflow.transforms.io.portions import reading_step
from beam_dataflow.transforms.read_and_cut import ReadAndCut
from beam_dataflow.transforms.steps.threshold import Several


class MediaReader(MediaSource):
    def batched(self, transform: CuttingTransform) -> ReadAndCut:
        """Gives what ``self | transform`` gives, for a ``TimeBatch`` or ``CountBatch``.

        It cuts while it reads, so nothing is shuffled and memory holds only the open batch.
        ``with_exception_handling()`` on the result sets aside both bad files and bad frames.
        """
        return _BatchedMedia(self, transform)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        create, tracks = beam.Create(self._paths(begin)), self._tracks
        paths = begin | "Paths" >> create
        read = reading_step(paths, ReadFrames(tracks.open)).with_output_types(tracks.element_type)
        outputs = paths | "Read" >> read.with_outputs(ENDINGS)
        return self._result(outputs[None], outputs[ENDINGS])


class _BatchedMedia(ReadAndCut):
    _reader: MediaReader

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        result, _ = self._read_and_cut(begin)
        return result

    def _read_and_cut(self, begin: beam.pvalue.PBegin) -> tuple[Any, beam.PCollection]:
        """Gives the transform's result, and an ``Ending`` for each file."""
        reader, transform = self._reader, self._transform
        settings = transform._fix_settings()
        keys = Keys(convert_to_beam_type(reader._tracks.element_type))
        keeps_frames = self._keeps_rejected or transform._keeps_rejected
        paths = begin | "Paths" >> beam.Create(reader._paths(begin))
        read = functools.partial(parts_of_track, reader._tracks.open)
        cut = CutWhileReading(read, settings, keys, keeps_frames, is_decoded=True)
        batches, endings, *rejected = cut.applied_to(paths)
        unread = reader._report(endings, self._keeps_rejected or reader._keeps_rejected)
        if not keeps_frames:
            return reader._finish([endings], batches, [unread]), endings
        counts = endings | "Count" >> beam.Map(lambda e: Several(e.rows + bool(e.error)))
        handling = self if self._keeps_rejected else transform
        return handling._finish([counts], batches, [unread, *rejected]), endings


class BatchedWithEndings(_BatchedMedia):
    """For the commands, which report on each file. Gives the batches, dead letters and endings."""

    _keeps_rejected = True

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        (batches, rejected), endings = self._read_and_cut(begin)
        return batches, rejected, endings
