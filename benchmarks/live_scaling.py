"""Streaming cost at ten times the size, on Flink: ``python -m benchmarks.live_scaling``."""

import argparse
import contextlib
import importlib
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import psutil
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Timestamp

import beam_dataflow as df
from benchmarks import jobs, live
from benchmarks.racing import compare
from benchmarks.rivals import Build
from tests import engines

INSTANTS = jobs.Job("Instants", streams=10, frames=10_000, length=0)
GAPS = replace(INSTANTS, name="Frames with gaps", length=15)
#: Gives a tick's frames.
Ticks = Callable[[int], Iterator[tuple[str, df.Frame]]]


def per_frame(flink: engines.Flink, job: jobs.Job, lag: int = 0, together: int = 25) -> float:
    seconds = min(live.run(flink, together, job, job.ours, lag=lag)[0] for _ in range(2))
    return seconds / job.total * 1e6


def long_streams(tick: int) -> Iterator[tuple[str, df.Frame]]:
    """A tick is half a second of the audio job."""
    for stream in range(jobs.AUDIO.streams):
        yield from jobs.AUDIO.make_frames(stream, range(25 * tick, 25 * tick + 25))


def ended_streams(tick: int) -> Iterator[tuple[str, df.Frame]]:
    """A tick is a minute, in which 20 new streams begin and end."""
    for stream in range(20 * tick, 20 * tick + 20):
        frames = list(jobs.AUDIO.make_frames(stream, range(3000 * tick, 3000 * tick + 5)))
        frames[-1][1].flags = df.FlowFlag.EOS
        yield from frames


class _Counts(beam.RestrictionProvider):
    def initial_restriction(self, count: int) -> OffsetRange:
        return OffsetRange(0, count)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, count: int, restriction: OffsetRange) -> int:
        return restriction.size()


class _Tick(beam.DoFn):
    """One tick a bundle. Unlike a ``TestStream``, it lets Flink take checkpoints."""

    def __init__(self, ticks: Ticks, done: Path) -> None:
        self._ticks, self._done = ticks, done

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        count: int,
        tracker: Any = beam.DoFn.RestrictionParam(_Counts()),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[Any]:
        tick = tracker.current_restriction().start
        if tracker.try_claim(tick):
            for key, frame in self._ticks(tick):
                yield beam.window.TimestampedValue((key, frame), frame.start_time / 1000)
            watermark.set_watermark(Timestamp(frame.start_time / 1000))
            if tick == count - 1:
                self._done.touch()
            tracker.defer_remainder()


def footprint(
    flink: engines.Flink, ticks: Ticks, count: int, build: Build, step_name: str = "Cut"
) -> tuple[float, float]:
    """The worker's peak memory in MB, and the largest checkpoint of the stateful step in kB.

    The source is left out: Flink keeps 2 kB for each time that a splittable DoFn has resumed.
    """
    others, done = set(psutil.Process().children()), flink.folder / uuid.uuid4().hex
    p = flink.pipeline(
        *("--parallelism=1", live.OWN_PROCESSES),
        "--checkpointing_interval=300",
        "--max_bundle_time_mills=50",
        streaming=True,
    )
    source = beam.ParDo(_Tick(ticks, done)).with_output_types(jobs.FRAMES)
    build(p | beam.Create([count]) | source)
    result = p.run()
    job, memory, size = flink.running_job(), 0, 0
    [step] = [each["id"] for each in flink.rest(job)["vertices"] if step_name in each["name"]]
    while not done.exists():
        for worker in set(psutil.Process().children()) - others:
            memory = max(memory, worker.memory_info().rss)
        if latest := flink.rest(f"{job}/checkpoints")["latest"]["completed"]:
            details = flink.rest(f"{job}/checkpoints/details/{latest['id']}")
            size = max(size, details["tasks"][step]["state_size"])
        time.sleep(0.25)
    flink.rest(job, method="PATCH")
    with contextlib.suppress(RuntimeError):  # It was cancelled.
        result.wait_until_finish()
    return memory / 1e6, size / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-shards", type=int, default=jobs.CALLS.num_shards, help="0 for none")
    shards = parser.parse_args().num_shards or None
    live.prepare()
    # Without shards, one frame of each stream in a bundle would take hours.
    calls, together = (
        replace(jobs.CALLS, streams=300, frames=150, num_shards=shards),
        1 if shards else 25,
    )
    with live.tuned_flink() as flink:
        per_frame(flink, calls, 0, together)  # Warms it.
        small = per_frame(flink, calls, 0, together)
        for name in ("streams", "frames"):
            larger = replace(calls, **{name: 10 * getattr(calls, name)})
            compare(
                f"Ten times the {name}", "µs a frame", small, per_frame(flink, larger, 0, together)
            )
        for job in (replace(each, num_shards=shards) for each in (INSTANTS, GAPS)):
            times = per_frame(flink, job, lag=10_000), per_frame(flink, job, lag=100_000)
            compare(f"{job.name}, 10 s and 100 s behind", "µs a frame", *times)
        for what, ticks in ("as long", long_streams), ("as many ended", ended_streams):
            build = replace(jobs.AUDIO, num_shards=shards).ours
            figures = [footprint(flink, ticks, count, build) for count in (80, 800)]
            memories, sizes = zip(*figures, strict=True)
            compare(f"Streams ten times {what}: the worker", "MB", *memories)
            compare(f"Streams ten times {what}: the checkpoint", "kB", *sizes)


if __name__ == "__main__":
    # Worker processes find the functions above by their module's name.
    importlib.import_module("benchmarks.live_scaling").main()
