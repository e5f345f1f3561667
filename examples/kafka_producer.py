"""Plays calls into a Kafka topic in real time, as 20 ms frames. It needs ``confluent-kafka``."""

import argparse
import time
from collections.abc import Callable

import numpy as np
from confluent_kafka import Producer

import beam_dataflow as df

RATE = 16_000


def frames_of(call: int, seconds: int, began: int) -> list[df.Frame]:
    """A tone of the call's own pitch that grows louder, from a time in milliseconds since 1970.

    The last frame has EOS.
    """
    times = np.arange(seconds * RATE) / RATE
    tone = np.sin(2 * np.pi * (200.1 + call) * times) * times / seconds
    frames = df.frames_from_array(tone.astype(np.float32), RATE)
    for frame in frames:
        frame.start_time, frame.end_time = frame.start_time + began, frame.end_time + began
    return frames


def play(send: Callable[[bytes, df.Frame], object], calls: int, seconds: int) -> int:
    """Sends each frame when it has ended. Returns the whole second at which the calls began."""
    began = 1000 * (int(time.time()) + 2)
    for frames in zip(*(frames_of(call, seconds, began) for call in range(calls)), strict=True):
        time.sleep(max(0, frames[0].end_time / 1000 - time.time()))
        for call, frame in enumerate(frames):
            send(b"call-%d" % call, frame)
    return began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="localhost:9092")
    parser.add_argument("--topic", default="calls")
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    producer = Producer({"bootstrap.servers": args.brokers, "enable.idempotence": True})

    def send(key: bytes, frame: df.Frame) -> None:
        producer.produce(args.topic, frame.to_bytes(), key, timestamp=int(frame.start_time))
        producer.poll(0)

    play(send, args.calls, args.seconds)
    producer.flush()


if __name__ == "__main__":
    main()
