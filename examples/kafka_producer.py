"""Plays calls into a Kafka topic in real time, as 20 ms frames. It needs ``confluent-kafka``."""

import argparse
import time
from collections.abc import Callable

import numpy as np
from confluent_kafka import Producer

import beam_dataflow as df

RATE = 16_000


def frames_of(call: int, seconds: int) -> list[df.Frame]:
    """A tone of the call's own pitch. The last frame has EOS."""
    phases = np.arange(seconds * RATE) * (200.1 + call) / RATE
    return df.frames_from_array(np.sin(2 * np.pi * phases).astype(np.float32), RATE)


def play(send: Callable[[bytes, bytes], object], calls: int, seconds: int) -> float:
    """Sends each frame when it has ended. Returns the time at which the calls began."""
    streams = [frames_of(call, seconds) for call in range(calls)]
    began = time.time()
    for frames in zip(*streams, strict=True):
        time.sleep(max(0, began + frames[0].end_time / 1000 - time.time()))
        for call, frame in enumerate(frames):
            send(b"call-%d" % call, frame.to_bytes())
    return began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    producer = Producer({"bootstrap.servers": args.brokers, "enable.idempotence": True})

    def send(key: bytes, value: bytes) -> None:
        producer.produce(args.topic, value, key)
        producer.poll(0)

    play(send, args.calls, args.seconds)
    producer.flush()


if __name__ == "__main__":
    main()
