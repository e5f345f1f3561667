"""How many live calls one worker carries, on Flink: ``python -m benchmarks.calls [CALLS...]``.

Each call sends a 20 ms frame in real time, and a bundle has one frame of each call. The delay runs
from the moment at which a batch's last frame was due, so it grows if the source is held up.
"""

import argparse
import dataclasses
import importlib
import time
from collections.abc import Iterator

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from benchmarks import jobs, live
from benchmarks.rivals import Build, rivals
from tests import engines

SECONDS = 20
#: A stream's first batches wait for the watermark, and for the job to warm up.
SKIPPED = 3
DELAYS: list[float] = []


class _InRealTime(live.Decode):
    def process(self, message: bytes) -> Iterator[tuple[str, df.Frame]]:
        number, stream = divmod(int(message), self._job.streams)
        if not stream:
            due = jobs.CLOCK["first"] + (number + 1) * self._job.period / 1000
            time.sleep(max(0, due - time.perf_counter()))
        return self._job.make_frames(stream, (number,))


class _Arrived(beam.DoFn):
    def process(self, element: tuple[str, df.Frame]) -> None:
        if (end := element[1].end_time / 1000) > SKIPPED:
            DELAYS.append(time.perf_counter() - jobs.CLOCK["first"] - end)


def delays(flink: engines.Flink, job: jobs.Job, build: Build) -> list[float]:
    pipeline, messages = live.replay(flink, 1, job, "--max_bundle_time_mills=50")
    _ = build(messages | beam.ParDo(_InRealTime(job))) | beam.ParDo(_Arrived())
    DELAYS.clear()
    live.to_its_end(pipeline)
    if len(DELAYS) != job.streams * (job.frames * job.period // 1000 - SKIPPED):
        raise SystemExit(f"{job.streams} calls gave {len(DELAYS)} batches.")
    return list(DELAYS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", type=int, default=[100, 200, 300])
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    live.quiet()
    with engines.flink_engine() as flink:
        warm_up = dataclasses.replace(jobs.CALLS, streams=300)
        for build in (warm_up.ours, *rivals(warm_up, live=True).values()):
            live.run(flink, 1, warm_up, build)
        for calls in args.calls:
            job = dataclasses.replace(jobs.CALLS, streams=calls, frames=50 * SECONDS)
            for name, build in {"TimeBatch": job.ours, **rivals(job, live=True)}.items():
                seconds = [each for _ in range(args.rounds) for each in delays(flink, job, build)]
                median, most = np.percentile(seconds, [50, 99])
                print(f"{calls} calls, {name}: median {median:.2f} s, 99% {most:.2f} s", flush=True)


if __name__ == "__main__":
    # The worker must find DELAYS by its module's name.
    importlib.import_module("benchmarks.calls").main()
