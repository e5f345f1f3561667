"""How many live calls one worker carries, on Flink: ``python -m benchmarks.calls [CASE...]``.

Each call sends a 20 ms frame in real time, and a bundle has one frame of each call. The delay runs
from the moment at which a batch's last frame was due, so it grows if the source is held up.
"""

import argparse
import dataclasses
import importlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from benchmarks import jobs, live
from benchmarks.rivals import Build, rivals
from tests import engines

SECONDS = 20
#: Seconds. A stream's first batches wait for the watermark, and for the job to warm up.
SKIPPED = 3


class _InRealTime(beam.DoFn):
    def __init__(self, job: jobs.Job, began: Path) -> None:
        self._job, self._began = job, began

    def setup(self) -> None:
        if not self._began.exists():
            self._began.write_text(str(time.time()))
        self._first = float(self._began.read_text())

    def process(self, message: bytes) -> Iterator[tuple[str, df.Frame]]:
        number, stream = divmod(int(message), self._job.streams)
        if not stream:
            due = self._first + (number + 1) * self._job.period / 1000
            time.sleep(max(0, due - time.time()))
        return self._job.make_frames(stream, (number,))


class _Arrived(beam.DoFn):
    """Notes when each batch came, less the time of its end in its stream."""

    def __init__(self, arrivals: Path, skipped: int) -> None:
        self._arrivals, self._skipped, self._times = arrivals, skipped, list[float]()

    def process(self, element: tuple[str, df.Frame]) -> None:
        if (end := element[1].end_time / 1000) > self._skipped:
            self._times.append(time.time() - end)

    def finish_bundle(self) -> None:
        if self._times:
            with self._arrivals.open("ab") as file:
                file.write(np.array(self._times).tobytes())
            self._times.clear()


def delays(
    flink: engines.Flink, job: jobs.Job, build: Build, processes: int, skipped: int = SKIPPED
) -> np.ndarray:
    flags = ["--max_bundle_time_mills=50", f"--sdk_worker_parallelism={processes}"]
    flags += [live.OWN_PROCESSES] * (processes > 1)
    with tempfile.TemporaryDirectory() as folder:
        began, arrivals = Path(folder, "began"), Path(folder, "arrivals")
        pipeline, messages = live.replay(flink, 1, job, *flags)
        frames = messages | beam.ParDo(_InRealTime(job, began))
        _ = build(frames) | beam.ParDo(_Arrived(arrivals, skipped))
        live.to_its_end(pipeline)
        seconds = np.fromfile(arrivals) - float(began.read_text())
    batches = job.frames * job.period // job.time_window - 1000 * skipped // job.time_window
    if job.time_window > 0 and len(seconds) != job.streams * batches:
        raise SystemExit(f"{job.streams} calls gave {len(seconds)} batches.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = ["100x1", "200x1", "300x1", "300x2", "400x2"]
    parser.add_argument("cases", nargs="*", default=cases, help="calls x Python processes")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--num-shards", type=int, default=jobs.CALLS.num_shards)
    args = parser.parse_args()
    live.prepare()
    usual = dataclasses.replace(jobs.CALLS, frames=50 * SECONDS, num_shards=args.num_shards)
    with live.tuned_flink() as flink:
        # Java's compiler needs both cores for the first minute.
        warm_up = dataclasses.replace(usual, streams=200)
        for build in (warm_up.ours, *rivals(warm_up, live=True).values()) * 2:
            delays(flink, warm_up, build, 1)
        for case in args.cases:
            calls, processes = map(int, case.split("x"))
            job = dataclasses.replace(usual, streams=calls)
            builds = {"TimeBatch": job.ours, **rivals(job, live=True)}
            runs = [
                [delays(flink, job, build, processes) for build in builds.values()]
                for _ in range(args.rounds)
            ]
            for name, seconds in zip(builds, zip(*runs, strict=True), strict=True):
                median, most = np.percentile(seconds, [50, 99])
                print(f"{case}, {name}: median {median:.2f} s, 99% {most:.2f} s", flush=True)


if __name__ == "__main__":
    # Worker processes find the steps above by their module's name.
    importlib.import_module("benchmarks.calls").main()
