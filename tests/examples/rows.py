"""The rows of the Kafka example."""

import apache_beam as beam
import pyarrow.parquet as pq

from examples.kafka_calls import rows_of
from tests.engines import FN_API


def rows_in(folder):
    rows = [row for path in folder.glob("rows*") for row in pq.read_table(path).to_pylist()]
    return sorted(rows, key=lambda row: (row["stream"], row["start_time"]))


def bounded_rows(calls, folder):
    """What the example's steps write on FnApiRunner, given each call's arguments of frames_of."""
    with FN_API.pipeline() as p:
        frames = p | beam.Create(calls.items()) | beam.FlatMapTuple(_frames)
        rows_of(frames)[0] | beam.io.WriteToParquet(f"{folder}/rows")
    return rows_in(folder)


def _frames(call, arguments):
    from examples.kafka_producer import frames_of

    return [(call, frame) for frame in frames_of(*arguments)[::-1]]
