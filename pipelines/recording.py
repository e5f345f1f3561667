"""Steps that record in the journal how each file ended, and what was rejected."""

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
from beam_dataflow.times import to_micros, to_millis
from beam_dataflow.transforms.cutting_transform import CuttingTransform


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
