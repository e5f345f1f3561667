"""From paths to batches: in the reader for audio, and through a transform otherwise."""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.media.framers import FramerFactory
from beam_dataflow.pipelines.output.journal import REJECTIONS, Journal, Record, RecordFn
from beam_dataflow.settings import OF_COUNT_BATCH, OF_TIME_BATCH, Settings
from beam_dataflow.tables.choice import Choice
from beam_dataflow.times import to_micros, to_millis
from beam_dataflow.transforms.batching import Batching
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.io.playing import Play
from beam_dataflow.transforms.io.table_files import read_tables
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
        return _cut_and_record(frames, endings, [], self._settings, self._journal)


class CutTables(beam.PTransform):
    """As ``CutFiles``, for tables. Every key becomes text."""

    def __init__(
        self, paths: list[str], choice: Choice, settings: Settings, journal: Journal
    ) -> None:
        super().__init__()
        self._paths, self._choice, self._settings, self._journal = paths, choice, settings, journal

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        blocks, endings, unread = read_tables(begin, self._paths, self._choice, True)
        blocks |= "Name" >> beam.MapTuple(_named).with_output_types(tuple[str, FrameBlock])
        # A whole file's failure is in its ending.
        rows = unread | "Rows" >> beam.Filter(lambda letter: letter[0][1] is not None)
        return _cut_and_record(blocks, endings, [rows], self._settings, self._journal)


def _named(key: Any, block: Any) -> tuple[str, Any]:
    return str(key), block


def _cut_and_record(
    frames: Any, endings: Any, unread: list[Any], settings: Settings, journal: Journal
) -> beam.PCollection:
    batches, rejected = frames | "TimeBatch" >> batching(settings).with_exception_handling()
    _ = endings | "RecordOutcomes" >> beam.Map(journal.add_ending)
    _ = (
        ((rejected, *unread) | beam.Flatten() if unread else rejected)
        | "DescribeRejections" >> beam.MapTuple(_dead_letter_record)
        | "RecordRejections" >> beam.ParDo(RecordFn(journal, REJECTIONS))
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


def _dead_letter_record(element: tuple[str, Any], failure: tuple[Any, ...]) -> Record:
    stream, frame = element
    if not isinstance(frame, Frame):  # It is the line of a table's row.
        return {
            "stream": stream,
            "error": failure[0].__name__,
            "message": failure[1],
            "line": frame,
        }
    return {
        "stream": stream,
        "error": failure[0].__name__,
        "message": failure[1],
        "start_time": to_millis(to_micros(frame.start_time) or 0),
        "end_time": to_millis(to_micros(frame.end_time) or 0),
    }
