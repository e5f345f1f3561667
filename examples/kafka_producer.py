"""Plays recordings into a Kafka topic in real time, as a telephone gateway sends its calls.

It needs ``confluent-kafka``.
"""

import argparse
import base64
import io
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import soundfile
import soxr

RATE, PACKET = 8000, 20


class Message(NamedTuple):
    #: The start of its packet, in milliseconds since 1970.
    time: int
    call: bytes
    value: bytes


def as_ulaw(path: str | Path) -> bytes:
    samples, rate = soundfile.read(path, always_2d=True)
    sound = soxr.resample(samples.mean(axis=1), rate, RATE).clip(-1, 1)
    soundfile.write(encoded := io.BytesIO(), sound, RATE, "ULAW", format="RAW")
    return encoded.getvalue()


def messages_of(call: str, sound: bytes, language: str, began: int) -> list[Message]:
    """One for each 20 ms of µ-law, and one that says that the call has stopped."""
    size = RATE * PACKET // 1000
    events: list[dict[str, Any]] = [
        {
            "event": "media",
            "language": language,
            "payload": base64.b64encode(sound[at : at + size]).decode(),
        }
        for at in range(0, len(sound), size)
    ]
    times = range(began, began + PACKET * (len(events) + 1), PACKET)
    return [
        Message(start, call.encode(), json.dumps(event | {"time": start}).encode())
        for start, event in zip(times, [*events, {"event": "stop"}], strict=True)
    ]


def play(producer: Any, topic: str, messages: list[Message]) -> None:
    """Sends each packet when it has ended."""
    for start, call, value in sorted(messages):
        time.sleep(max(0, (start + PACKET) / 1000 - time.time()))
        producer.produce(topic, value, call, timestamp=start)
        producer.poll(0)
    producer.flush()


def main() -> None:
    from confluent_kafka import Producer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path, help="each is a call, by its name")
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--language", default="en")
    args = parser.parse_args()
    sounds = {path.stem: as_ulaw(path) for path in args.recordings}
    began = round(1000 * time.time()) + 1000
    messages = [m for call in sounds for m in messages_of(call, sounds[call], args.language, began)]
    play(
        Producer({"bootstrap.servers": args.brokers, "enable.idempotence": True}),
        args.topic,
        messages,
    )


if __name__ == "__main__":
    main()
