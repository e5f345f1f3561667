"""A model with state on Flink: ``python -m benchmarks.live_model [PART...]``.

It needs the speech extra. Each bundle of the source has one frame of each call.
"""

import argparse
import functools
import importlib
from dataclasses import replace
from typing import Any
from unittest import mock

import apache_beam as beam
import numpy as np
from apache_beam.runners.worker.bundle_processor import SynchronousBagRuntimeState

import beam_dataflow as df
from benchmarks import calls, jobs, live, live_scaling, voice
from benchmarks.racing import compare
from tests import engines

#: A run's length, and how much of it is left out while processes and models start.
SECONDS, SKIPPED = 24, 8
#: Each result of the last run. The worker is a thread of this process.
RESULTS: dict[tuple[str, int], np.ndarray] = {}


def _keep(key: str, result: df.Frame) -> tuple[str, df.Frame]:
    RESULTS[key, result.start_time] = result.data
    return key, result


def _plain_loop(job: jobs.Job) -> dict[tuple[str, int], np.ndarray]:
    results = {}
    for stream in range(job.streams):
        states: Any = [voice.fresh()]
        for key, batch in df.time_batch(job.whole_stream(stream), job.time_window, 0):
            [results[key, batch.start_time]], states = voice.silero([batch.data], states)
    return results


def per_frame(flink: engines.Flink, job: jobs.Job, contender: Any) -> float:
    RESULTS.clear()
    seconds, _ = live.run(flink, 1, job, lambda f: contender(job, f) | beam.MapTuple(_keep))
    return seconds / job.total * 1e6


def full_speed(flink: engines.Flink, args: argparse.Namespace) -> None:
    job, best = voice.CALLS, dict.fromkeys(voice.CONTENDERS, np.inf)
    expected = _plain_loop(job)
    for _ in range(args.rounds):
        for name, contender in voice.CONTENDERS.items():
            time = per_frame(flink, job, contender)
            best[name] = min(best[name], time)
            right = sum(np.allclose(RESULTS[at], each, atol=1e-4) for at, each in expected.items())
            print(f"  {name}: {time:.0f} µs a frame, {right} of {len(expected)} right", flush=True)
    compare(f"{job.name}, by hand and ours", "µs a frame", *reversed(best.values()))


def real_time(flink: engines.Flink, args: argparse.Namespace) -> None:
    """The contenders take turns on more and more calls. One that falls behind drops out."""
    contenders = dict(voice.CONTENDERS)
    for streams in args.calls:
        job = replace(voice.CALLS, streams=streams, frames=50 * SECONDS)
        for name, contender in list(contenders.items()):
            build = functools.partial(contender, job)
            seconds = calls.delays(flink, job, build, args.processes, SKIPPED)
            median, most = np.percentile(seconds, [50, 99])
            print(f"{streams} calls, {name}: median {median:.2f} s, 99% {most:.2f} s", flush=True)
            if median > 1:
                del contenders[name]


def _overwrite(clips: list[np.ndarray], caches: list[np.ndarray]) -> tuple[Any, Any]:
    for clip, cache in zip(clips, caches, strict=True):
        cache[:] = np.concatenate([cache[len(clip) :], clip])
    return [cache[:1] for cache in caches], caches


def large_state(flink: engines.Flink, args: argparse.Namespace) -> None:
    """Counts all that the model's step adds to Beam's state. The calls last five minutes.

    Bundles are small, since a batch that a snapshot replaces within one is never written.
    """
    job, written = replace(voice.CALLS, streams=2, frames=15_000, num_shards=None), []
    add = SynchronousBagRuntimeState.add

    def counted(bag: Any, value: bytes) -> None:
        if "RunModel" in bag._state_key.bag_user_state.transform_id:
            written.append(len(value))
        add(bag, value)

    model = df.RunModel(_overwrite, state=lambda: np.zeros(2**18, np.float32))
    with mock.patch.object(SynchronousBagRuntimeState, "add", counted):
        live.run(flink, 8, job, lambda frames: job.ours(frames) | model)
    batches = job.total * job.shape[0] * 4
    compare("A state of 1 MB: batches, and bytes written", "MB", batches / 1e6, sum(written) / 1e6)


def length(flink: engines.Flink, args: argparse.Namespace) -> None:
    short = replace(voice.CALLS, streams=100, frames=160)
    jobs_ = short, replace(short, frames=10 * short.frames)
    times = [8 * min(per_frame(flink, job, voice.ours) for _ in range(2)) for job in jobs_]
    compare("Ten times the length", "µs a batch", *times)
    build = functools.partial(voice.ours, voice.CALLS)
    ticks = live_scaling.long_streams
    figures = [
        live_scaling.footprint(flink, ticks, count, build, "RunModel/Run") for count in (100, 1000)
    ]
    memories, sizes = zip(*figures, strict=True)
    compare("Ten times the length: the worker", "MB", *memories)
    compare("Ten times the length: the checkpoint", "kB", *sizes)


def main() -> None:
    parts = {each.__name__: each for each in (full_speed, real_time, large_state, length)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--calls", type=int, nargs="*", default=[20, 30, 45, 68, 100, 150])
    parser.add_argument("--processes", type=int, default=2)
    args = parser.parse_args()
    live.prepare()
    with live.tuned_flink() as flink:
        for contender in voice.CONTENDERS.values():  # Warms it.
            per_frame(flink, replace(voice.CALLS, frames=160), contender)
        for part in args.parts or parts:
            parts[part](flink, args)


if __name__ == "__main__":
    # Worker processes find the functions above by their module's name.
    importlib.import_module("benchmarks.live_model").main()
