"""A batcher in a service, with no runner: ``python -m benchmarks.serving``.

The frames are those of the live benchmark's 1,000 calls. Making them is not timed.
"""

import statistics
import time

import psutil

import beam_dataflow as df
from benchmarks import jobs
from benchmarks.racing import compare


def micros_for_a_push(time_window: int) -> float:
    job, batcher, seconds = jobs.CALLS, df.TimeBatcher(time_window, 0), 0.0
    for number in range(job.frames):
        frames = [each for call in range(job.streams) for each in job.make_frames(call, [number])]
        began = time.perf_counter()
        for each in frames:
            batcher.push(each)
        seconds += time.perf_counter() - began
    return seconds / job.total * 1e6


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def main() -> None:
    batcher, sizes = df.TimeBatcher(1000, 0), []
    for numbers in (range(100_000), range(100_000, 1_000_000)):
        for each in jobs.CALLS.make_frames(0, numbers):
            batcher.push(each)
        sizes.append(megabytes())
    compare("After 100,000 frames, and a million", "MB", *sizes)
    batcher.flush()
    for calls in (range(10_000), range(10_000, 100_000)):
        for call in calls:
            batcher.push(next(jobs.CALLS.make_frames(call, [0])))
            batcher.flush(f"stream-{call}")
        sizes.append(megabytes())
    compare("After 10,000 streams, and 100,000", "MB", *sizes[2:])
    median = statistics.median(micros_for_a_push(1000) for _ in range(5))
    print(f"A push, with 1,000 ms windows: {median:.1f} µs")


if __name__ == "__main__":
    main()
