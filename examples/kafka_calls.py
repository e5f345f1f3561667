"""Cuts live calls from a Kafka topic into seconds, and writes how loud each call has been so far.

docs/kafka.md says how to run it. Other flags go to Beam.
"""

import argparse
import hashlib
import io
import json
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.io.filesystems import FileSystems
from apache_beam.io.kafka import ReadFromKafka
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.external import BeamJarExpansionService

import beam_dataflow as df

RATE = 16_000
FILE_SECONDS = 5


def expansion_service() -> BeamJarExpansionService:
    """Beam starts it while the pipeline is built, and downloads it the first time."""
    flags = ["--experiments=use_deprecated_read", "--defaultEnvironmentType=EMBEDDED"]
    return BeamJarExpansionService("sdks:java:io:expansion-service:shadowJar", ["{{PORT}}", *flags])


def decode(record: tuple[bytes | None, bytes | None]) -> tuple[str, df.Frame]:
    key, value = record
    if key is None or value is None:
        raise ValueError("A record needs its call as its key, and a frame as its value.")
    return key.decode(), df.Frame.from_bytes(value)


def loudness_so_far(clips: list[np.ndarray], totals: list[np.ndarray]) -> tuple[Any, Any]:
    """A state is a call's number of samples and their energy. A result is seconds and decibels."""
    totals = [
        total + np.array([len(clip), clip @ clip])
        for clip, total in zip(clips, totals, strict=True)
    ]
    return [
        [count / RATE, 10 * np.log10(energy / count + 1e-12)] for count, energy in totals
    ], totals


def rows_of(frames: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
    """Gives a row for each second of each call, and the dead letters."""
    cut = df.TimeBatch(1000, 0, max_delay=5000, num_shards=4)
    model = df.RunModel(loudness_so_far, state=lambda: np.zeros(2))
    batches, rejected = frames | "Cut" >> cut.with_exception_handling()
    results, failed = batches | "Model" >> model.with_exception_handling()
    return results | "Rows" >> df.ToRows(), (rejected, failed) | "Letters" >> beam.Flatten()


def write(rows: beam.PCollection, folder: str) -> None:
    """Writes a Parquet file for each few seconds. Unlike Beam's sink, it has no side input."""
    _ = (
        rows
        | "Windows" >> beam.WindowInto(beam.window.FixedWindows(FILE_SECONDS))
        | "Files" >> beam.WithKeys(None)
        | "Group" >> beam.GroupByKey()
        | "Save" >> beam.Map(save_rows, folder)
    )


def write_with_beam(rows: beam.PCollection, folder: str) -> None:
    prefix = FileSystems.join(folder, "rows")
    _ = rows | "Write" >> beam.io.WriteToParquet(
        prefix, file_name_suffix=".parquet", triggering_frequency=FILE_SECONDS, num_shards=1
    )


def save_rows(
    group: tuple[None, Iterable[Any]], folder: str, window: Any = beam.DoFn.WindowParam
) -> None:
    table = pa.Table.from_pylist([row._asdict() for row in group[1]])
    pq.write_table(table, buffer := io.BytesIO())
    save(folder, f"rows-{window.start.seconds()}.parquet", buffer.getvalue())


def save_dead_letter(letter: tuple[Any, Any], folder: str) -> None:
    element, (_, message, _) = letter
    line = json.dumps({"element": f"{element!r:.200}", "error": message}).encode()
    save(
        FileSystems.join(folder, "rejected"), f"{hashlib.sha256(line).hexdigest()[:16]}.json", line
    )


def save(folder: str, name: str, data: bytes) -> None:
    """A file appears whole. One that comes again after a restore replaces itself."""
    unfinished = FileSystems.join(folder, f".{name}")
    with FileSystems.create(unfinished) as file:
        file.write(data)
    FileSystems.rename([unfinished], [FileSystems.join(folder, name)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--expansion-service", metavar="HOST:PORT", help="one that is running")
    parser.add_argument("--output", required=True, metavar="DIR")
    parser.add_argument("--beam-sink", action="store_true", help="write with WriteToParquet")
    args, flags = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions([*flags, "--streaming"])) as pipeline:
        # The producer stamps each message with its frame's start. So after a restore each row comes
        # into the same file again, and none is written twice.
        records = pipeline | "Read" >> ReadFromKafka(
            {"bootstrap.servers": args.brokers, "auto.offset.reset": "earliest"},
            [args.topic],
            timestamp_policy=ReadFromKafka.create_time_policy,
            expansion_service=args.expansion_service or expansion_service(),
        )
        frames, malformed = records | "Decode" >> beam.Map(decode).with_exception_handling()
        rows, rejected = rows_of(frames)
        (write_with_beam if args.beam_sink else write)(rows, args.output)
        _ = malformed | "SaveMalformed" >> beam.Map(save_dead_letter, args.output)
        _ = rejected | "SaveRejected" >> beam.Map(save_dead_letter, args.output)


if __name__ == "__main__":
    main()
