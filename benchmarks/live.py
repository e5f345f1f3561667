"""Streaming pipelines on Flink: ``python -m benchmarks.live [JOB...]``.

Each frame is made from one small element of a ``TestStream``, as if from one message of a queue.
The watermark advances after each bundle.
"""

import argparse
import contextlib
import functools
import gc
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import apache_beam as beam
import numpy as np
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.window import TimestampedValue

import beam_dataflow as df
from beam_dataflow.transforms.steps import packing
from benchmarks import jobs
from benchmarks.racing import compare, race
from benchmarks.rivals import Build
from benchmarks.serving import micros_for_a_push
from tests import engines

OWN_PROCESSES = "--experiments=use_loopback_process_worker=true"
#: Each job, and how many frames of each stream a bundle has.
JOBS = {
    "audio": (jobs.AUDIO, 25),
    "segments": (jobs.SEGMENTS, 25),
    "calls": (jobs.CALLS, 1),
    "short-windows": (
        replace(jobs.CALLS, name="1,000 calls, 160 ms", frames=200, time_window=160),
        1,
    ),
    # It is short, since the rival takes about a millisecond for each frame.
    "call-segments": (
        replace(jobs.CALLS, name="1,000 calls, segments", frames=50, time_window=-1, segment=25),
        1,
    ),
    "unsharded": (
        replace(jobs.CALLS, name="1,000 calls, no shards", frames=50, num_shards=None),
        1,
    ),
    # As if only the source's bundles were that small, which no flag of Flink's can arrange.
    "unpacked": (replace(jobs.AUDIO, name="Audio, each frame shuffled alone", num_shards=4), 25),
}


@functools.lru_cache(maxsize=1)
def _messages(job: jobs.Job, together: int, lag: int) -> list[tuple[list[Any], float]]:
    bundles = []
    for first in range(0, job.frames, together):
        numbers = range(first, min(first + together, job.frames))
        elements = [
            TimestampedValue(b"%d" % (n * job.streams + stream), n * job.period / 1000)
            for n in numbers
            for stream in range(job.streams)
        ]
        bundles.append((elements, (numbers.stop * job.period - lag - 1) / 1000))
    return bundles


class Decode(beam.DoFn):
    def __init__(self, job: jobs.Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        jobs.CLOCK.setdefault("first", time.perf_counter())

    def process(self, message: bytes) -> Iterator[tuple[str, df.Frame]]:
        number, stream = divmod(int(message), self._job.streams)
        return self._job.make_frames(stream, (number,))

    def finish_bundle(self) -> None:
        jobs.CLOCK["last"] = time.perf_counter()


def replay(
    flink: engines.Flink, together: int, job: jobs.Job, *flags: str, lag: int = 0
) -> tuple[beam.Pipeline, beam.PCollection]:
    """A pipeline and its messages, of which a bundle has ``together`` for each stream."""
    source = TestStream(coder=beam.coders.BytesCoder())
    for elements, watermark in _messages(job, together, lag):
        source.add_elements(elements).advance_watermark_to(watermark)
    source.advance_watermark_to_infinity()
    flags += "--parallelism=1", f"--max_bundle_size={together * job.streams}"
    # Bundles close by their size, for the rival too, unless the caller gives a shorter time.
    pipeline = flink.pipeline("--max_bundle_time_mills=1000", *flags, streaming=True)
    return pipeline, pipeline | source.with_output_types(bytes)


def run(
    flink: engines.Flink,
    together: int,
    job: jobs.Job,
    build: Build,
    every_byte: bool = False,
    lag: int = 0,
) -> tuple[float, int]:
    """The time counts from the first frame to the last batch. ``lag`` delays the watermark."""
    pipeline, source = replay(flink, together, job, lag=lag)
    frames = source | beam.ParDo(Decode(job))
    _ = build(frames) | beam.ParDo(jobs.Check(every_byte))
    result = to_its_end(pipeline)
    return jobs.CLOCK["last"] - jobs.CLOCK["first"], jobs.checksum(result)


def to_its_end(pipeline: beam.Pipeline) -> Any:
    jobs.CLOCK.clear()
    # The worker is in this process. A real one's garbage collector would not see the messages.
    gc.collect()
    gc.freeze()
    try:
        result = pipeline.run()
        result.wait_until_finish()
    finally:
        gc.unfreeze()
    return result


@contextlib.contextmanager
def tuned_flink() -> Iterator[engines.Flink]:
    """With its default of ten buffers, the source waits whenever the next step writes its state."""
    with engines.flink_engine() as flink:
        names = "floating-buffers-per-gate", "max-buffers-per-channel"
        flink.configure({f"taskmanager.network.memory.{name}": 500 for name in names})
        yield flink


def prepare() -> None:
    # Beam starts a worker process as plain `python`.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", ".* on unbounded")


def against_a_push(flink: engines.Flink, rounds: int) -> None:
    job, together = JOBS["calls"]
    runs = [
        (run(flink, together, job, job.ours)[0] / job.total * 1e6, micros_for_a_push(1000))
        for _ in range(rounds)
    ]
    compare("A frame in the pipeline, and in a batcher", "µs", *np.median(runs, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join([*JOBS, "push"]))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    prepare()
    with tuned_flink() as flink:
        run(flink, 25, jobs.AUDIO, jobs.AUDIO.ours)  # Warms it.
        for name in args.jobs or [*JOBS, "push"]:
            if name == "push":
                against_a_push(flink, args.rounds)
                continue
            job, together = JOBS[name]
            held = 0 if name == "unpacked" else packing.HELD_BYTES
            with mock.patch.object(packing, "HELD_BYTES", held):
                race(job, functools.partial(run, flink, together), live=True, rounds=args.rounds)


if __name__ == "__main__":
    main()
