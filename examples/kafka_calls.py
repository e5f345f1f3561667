"""Cuts live calls from a Kafka topic into one-second batches, and saves each as a .npy file.

docs/kafka.md says how to run it. Other flags go to Beam.
"""

import argparse
import hashlib
import io
import json
from typing import Any
from urllib.parse import quote

import apache_beam as beam
import numpy as np
from apache_beam.io.filesystems import FileSystems
from apache_beam.io.kafka import ReadFromKafka
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.external import BeamJarExpansionService

import beam_dataflow as df


def expansion_service() -> BeamJarExpansionService:
    """Beam starts it while the pipeline is built, and downloads it the first time."""
    flags = ["--experiments=use_deprecated_read", "--defaultEnvironmentType=EMBEDDED"]
    return BeamJarExpansionService("sdks:java:io:expansion-service:shadowJar", ["{{PORT}}", *flags])


def decode(record: tuple[bytes | None, bytes | None]) -> tuple[str, df.Frame]:
    key, value = record
    if key is None or value is None:
        raise ValueError("A record needs its call as its key, and a frame as its value.")
    return key.decode(), df.Frame.from_bytes(value)


def save_batch(element: tuple[str, df.Batch], folder: str) -> None:
    """After a restore a batch may come again. It then replaces its own file."""
    call, batch = element
    if not batch.is_marker:
        np.save(buffer := io.BytesIO(), batch.data)
        save(folder, f"batches/{quote(call, safe='')}@{batch.start_time}.npy", buffer.getvalue())


def save_dead_letter(letter: tuple[Any, Any], folder: str) -> None:
    element, (_, message, _) = letter
    line = json.dumps({"element": f"{element!r:.200}", "error": message}).encode()
    save(folder, f"rejected/{hashlib.sha256(line).hexdigest()[:16]}.json", line)


def save(folder: str, name: str, data: bytes) -> None:
    with FileSystems.create(FileSystems.join(folder, name)) as file:
        file.write(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--expansion-service", metavar="HOST:PORT", help="one that is running")
    parser.add_argument("--output", required=True, metavar="DIR")
    args, flags = parser.parse_known_args()

    cut = df.TimeBatch(1000, 0, align="stream", max_delay=100, num_shards=4)
    with beam.Pipeline(options=PipelineOptions([*flags, "--streaming"])) as pipeline:
        # Records are stamped as they are read. That works on any topic, with idle partitions too,
        # and align="stream" needs no more than the order that Kafka keeps for each key.
        records = pipeline | "Read" >> ReadFromKafka(
            {"bootstrap.servers": args.brokers, "auto.offset.reset": "earliest"},
            [args.topic],
            expansion_service=args.expansion_service or expansion_service(),
        )
        frames, malformed = records | "Decode" >> beam.Map(decode).with_exception_handling()
        batches, rejected = frames | "Cut" >> cut.with_exception_handling()
        _ = batches | "Save" >> beam.Map(save_batch, args.output)
        _ = malformed | "SaveMalformed" >> beam.Map(save_dead_letter, args.output)
        _ = rejected | "SaveRejected" >> beam.Map(save_dead_letter, args.output)


if __name__ == "__main__":
    main()
