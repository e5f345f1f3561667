"""From paths to batches: in the reader for audio and video, and through a transform otherwise."""

from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Frame
from beam_dataflow.pipelines.output.journal import (
    REJECTIONS,
    Journal,
    Record,
    RecordFn,
    stream_fields,
)
from beam_dataflow.settings import OF_COUNT_BATCH, OF_TIME_BATCH, Settings
from beam_dataflow.times import to_micros, to_millis
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import FoundFiles
from beam_dataflow.transforms.io.media_source import Tracks
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.media_reader import BatchedWithEndings, MediaReader
from beam_dataflow.transforms.time_batch import TimeBatch


def batching(settings: Settings) -> CuttingTransform:
    if settings.batch_size:
        return CountBatch(**settings.only(OF_COUNT_BATCH))
    return TimeBatch(**settings.only(OF_TIME_BATCH))


class CutMedia(beam.PTransform):
    """Gives ``(key, Batch)``, markers too. Rejections and each file's ending go to the journal."""

    def __init__(
        self,
        found: FoundFiles,
        tracks: Tracks,
        playing: dict[str, Any] | None,
        transform: CuttingTransform,
        journal: Journal,
    ) -> None:
        """``playing`` has the arguments of ``Play`` for a live run."""
        super().__init__()
        self._found, self._tracks, self._playing = found, tracks, playing
        self._transform, self._journal = transform, journal

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if self._playing is not None:
            # Savepoints of live runs hold the names of these steps.
            play = Play(self._found.paths, self._tracks, **self._playing)
            frames, endings = begin | "Live" >> play
            return cut_and_record(frames, endings, [], self._transform, self._journal)
        reader = MediaReader(self._found, self._tracks)
        batches, bad, endings = begin | "Read" >> BatchedWithEndings(reader, self._transform)
        # A whole file's failure is in its ending.
        rejected = bad | "Frames" >> beam.Filter(lambda letter: not isinstance(letter[0], str))
        record(endings, rejected, self._journal)
        return batches


def cut_and_record(
    frames: Any, endings: Any, unread: list[Any], transform: CuttingTransform, journal: Journal
) -> beam.PCollection:
    batches, rejected = frames | "TimeBatch" >> transform.with_exception_handling()
    record(endings, (rejected, *unread) | beam.Flatten() if unread else rejected, journal)
    return batches


def record(endings: beam.PCollection, rejected: beam.PCollection, journal: Journal) -> None:
    _ = endings | "RecordOutcomes" >> beam.Map(journal.add_ending)
    _ = (
        rejected
        | "DescribeRejections" >> beam.MapTuple(_dead_letter_record)
        | "RecordRejections" >> beam.ParDo(RecordFn(journal, REJECTIONS))
    )


def _dead_letter_record(element: tuple[Any, Any], failure: tuple[Any, ...]) -> Record:
    key, frame = element
    record = stream_fields(key) | {"error": failure[0].__name__, "message": failure[1]}
    if not isinstance(frame, Frame):  # It is the line of a table's row.
        return record | {"line": frame}
    start, end = (to_millis(to_micros(time) or 0) for time in (frame.start_time, frame.end_time))
    return record | {"start_time": start, "end_time": end}
