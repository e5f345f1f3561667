"""The transcripts of the Kafka example."""

import json
import random

import apache_beam as beam

from examples.kafka_calls import decode, save_transcript, transcripts_of
from tests.engines import FN_API


def transcripts_in(folder):
    records = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    return {record["call"]: record["utterances"] for record in records}


def text_of(utterances):
    return " ".join(each["text"] for each in utterances)


def bounded_transcripts(messages, model, folder):
    """What the example's steps write on FnApiRunner."""
    records = [(call, value) for _, call, value in random.Random(0).sample(messages, len(messages))]
    with FN_API.pipeline() as p:
        packets = p | beam.Create(records) | beam.Map(decode)
        transcripts_of(packets, model)[0] | beam.Map(save_transcript, str(folder))
    return transcripts_in(folder)
