"""Transcribes telephone calls from a Kafka topic, and writes a file for each call.

docs/recipes/kafka.md says how to run it. Other flags go to Beam.
"""

import argparse
import base64
import hashlib
import io
import json
import threading
import urllib.parse
from typing import Any

import apache_beam as beam
import numpy as np
import soundfile
import soxr
from apache_beam.io.filesystems import FileSystems
from apache_beam.io.kafka import ReadFromKafka
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.external import BeamJarExpansionService

import beam_dataflow as df

RATE = 8000
#: The sample that each byte of µ-law stands for.
SAMPLES, _ = soundfile.read(
    io.BytesIO(bytes(range(256))),
    format="RAW",
    subtype="ULAW",
    samplerate=RATE,
    channels=1,
    dtype="float32",
)


def expansion_service() -> BeamJarExpansionService:
    """Beam starts it while the pipeline is built, and downloads it the first time."""
    flags = ["--experiments=use_deprecated_read", "--defaultEnvironmentType=EMBEDDED"]
    return BeamJarExpansionService("sdks:java:io:expansion-service:shadowJar", ["{{PORT}}", *flags])


def decode(record: tuple[Any, Any]) -> tuple[str, df.Frame]:
    call, message = record[0].decode(), json.loads(record[1])
    if message["event"] == "stop":
        return call, df.Frame(None, message["time"], flags=df.FlowFlag.EOS)
    samples = SAMPLES[np.frombuffer(base64.b64decode(message["payload"]), np.uint8)]
    return call, df.Frame(samples, message["time"], meta={"language": message["language"]})


class Whisper:
    def __init__(self, name: str) -> None:
        self._name = name

    def setup(self) -> None:
        import transformers

        self._model = transformers.pipeline("automatic-speech-recognition", self._name)
        self._one_call = threading.Lock()  # A worker's threads share the model.

    def __call__(self, clips: list[np.ndarray], elements: list[tuple[str, df.Batch]]) -> list[str]:
        texts = []
        for clip, (_, utterance) in zip(clips, elements, strict=True):
            options = {"language": utterance.meta["language"], "num_beams": 1}
            with self._one_call:
                heard = self._model(soxr.resample(clip, RATE, 16_000), generate_kwargs=options)
            texts.append(heard["text"].strip())
        return texts


def transcripts_of(
    packets: beam.PCollection, model: str
) -> tuple[beam.PCollection, beam.PCollection]:
    """Gives ``(call, [result, ...])``, and the dead letters."""
    steps = {
        "Voice": df.DetectVoice(RATE, max_delay=5000),
        "Utterances": df.TimeBatch(-1, 0, max_duration=30_000, num_shards=4),
        "Recognise": df.RunModel(Whisper(model), context=True),
        "Calls": df.Collect(),
    }
    results, letters = packets, []
    for label, step in steps.items():
        results, rejected = results | label >> step.with_exception_handling()
        letters.append(rejected)
    return results, letters | "Letters" >> beam.Flatten()


def save_transcript(transcript: tuple[str, list[df.Batch]], folder: str) -> None:
    call, results = transcript
    lines = [
        {"start": each.start_time, "end": each.end_time, "text": each.data} for each in results
    ]
    # A call that goes on after its idle time has a second transcript.
    name, start = urllib.parse.quote(call, safe=""), results[0].start_time if results else "silent"
    save(folder, f"{name}-{start}.json", {"call": call, "utterances": lines})


def save_dead_letter(letter: tuple[Any, Any], folder: str) -> None:
    element, (_, message, _) = letter
    record = {"element": f"{element!r:.200}", "error": message}
    name = hashlib.sha256(repr(record).encode()).hexdigest()[:16]
    save(FileSystems.join(folder, "rejected"), f"{name}.json", record)


def save(folder: str, name: str, record: dict[str, Any]) -> None:
    """A file appears whole. One that comes again after a restore replaces itself."""
    unfinished = FileSystems.join(folder, f".{name}.part")
    with FileSystems.create(unfinished) as file:
        file.write(json.dumps(record, ensure_ascii=False, indent=1).encode())
    FileSystems.rename([unfinished], [FileSystems.join(folder, name)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--expansion-service", metavar="HOST:PORT", help="one that is running")
    parser.add_argument("--model", default="openai/whisper-base", help="a multilingual Whisper")
    parser.add_argument("--output", required=True, metavar="DIR")
    args, flags = parser.parse_known_args()

    with beam.Pipeline(options=PipelineOptions([*flags, "--streaming"])) as pipeline:
        # The producer stamps each message with its packet's start, so a backlog has its pauses too.
        records = pipeline | "Read" >> ReadFromKafka(
            {"bootstrap.servers": args.brokers, "auto.offset.reset": "earliest"},
            [args.topic],
            timestamp_policy=ReadFromKafka.create_time_policy,
            expansion_service=args.expansion_service or expansion_service(),
        )
        packets, malformed = records | "Decode" >> beam.Map(decode).with_exception_handling()
        transcripts, rejected = transcripts_of(packets, args.model)
        _ = transcripts | "Save" >> beam.Map(save_transcript, args.output)
        _ = malformed | "SaveMalformed" >> beam.Map(save_dead_letter, args.output)
        _ = rejected | "SaveRejected" >> beam.Map(save_dead_letter, args.output)


if __name__ == "__main__":
    main()
