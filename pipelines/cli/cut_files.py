"""From paths to batches: in the reader for files, and through ``TimeBatch`` when live."""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Batch, Frame
from beam_dataflow.media.framers import FramerFactory
from beam_dataflow.pipelines.output.journal import REJECTIONS, Journal, Record, RecordFn
from beam_dataflow.settings import OF_COUNT_BATCH, OF_TIME_BATCH, Settings
from beam_dataflow.times import to_micros, to_millis
from beam_dataflow.transforms.batching import Batching
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.io.tracks import Track
from beam_dataflow.transforms.time_batch import TimeBatch
from beam_dataflow.twins import cut_in_order


def batching(settings: Settings) -> Batching:
    if settings.batch_size:
        return CountBatch(**settings.only(OF_COUNT_BATCH))
    return TimeBatch(**settings.only(OF_TIME_BATCH))


class CutFiles(beam.PTransform):
    """Gives ``(path, Batch)``, markers too. Rejections and each file's ending go to the journal.

    Args:
        playing: The options of the live source, or None to read the files as fast as possible.
    """

    def __init__(
        self,
        paths: list[str],
        make_framer: FramerFactory,
        settings: Settings,
        journal: Journal,
        playing: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        self._paths = paths
        self._make_framer = make_framer
        self._settings = settings
        self._journal = journal
        self._playing = playing

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if self._playing is None:
            cut = beam.ParDo(_CutFileFn(self._make_framer, self._settings, self._journal))
            paths = begin | "Paths" >> beam.Create(self._paths)
            return paths | "Cut" >> cut.with_output_types(tuple[str, Batch])

        frames, endings = begin | "Live" >> Play(self._paths, self._make_framer, **self._playing)
        batches, rejected = (
            frames | "TimeBatch" >> batching(self._settings).with_exception_handling()
        )
        _ = endings | "RecordOutcomes" >> beam.Map(self._journal.add_ending)
        _ = (
            rejected
            | "DescribeRejections" >> beam.MapTuple(_dead_letter_record)
            | "RecordRejections" >> beam.ParDo(RecordFn(self._journal, REJECTIONS))
        )
        return batches


class _CutFileFn(beam.DoFn):
    """A file is read in order, so it needs no shuffle, and memory holds only the open batch."""

    def __init__(self, make_framer: FramerFactory, settings: Settings, journal: Journal) -> None:
        self._make_framer = make_framer
        self._settings = settings
        self._journal = journal

    def process(self, path: str) -> Iterator[tuple[str, Batch]]:
        rejections = RecordFn(self._journal, REJECTIONS)
        rejections.start_bundle()

        def reject(element: tuple[str, Frame], error: Exception) -> None:
            rejections.process(_dead_letter_record(element, (type(error), str(error))))

        with contextlib.closing(Track(path, self._make_framer)) as track:
            for batch in cut_in_order(track.frames(), self._settings, key=path, on_error=reject):
                yield path, batch
        rejections.finish_bundle()
        assert track.ending
        self._journal.add_ending(track.ending)


def _dead_letter_record(element: tuple[str, Frame], failure: tuple[Any, ...]) -> Record:
    stream, frame = element
    return {
        "stream": stream,
        "error": failure[0].__name__,
        "message": failure[1],
        "start_time": to_millis(to_micros(frame.start_time) or 0),
        "end_time": to_millis(to_micros(frame.end_time) or 0),
    }
