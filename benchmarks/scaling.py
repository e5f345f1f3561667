"""Bounded time per frame at ten times the size: ``python -m benchmarks.scaling``."""

import dataclasses
import logging

from benchmarks import bounded, jobs
from benchmarks.floors import FLOORS, SHUFFLE
from benchmarks.racing import compare
from benchmarks.rivals import Build


def per_frame(job: jobs.Job, build: Build) -> float:
    return min(bounded.run(job, build)[0] for _ in range(3)) / job.total * 1e6


def at_ten_times(name: str, job: jobs.Job, build: Build) -> None:
    larger = dataclasses.replace(job, frames=10 * job.frames)
    times = per_frame(job, build), per_frame(larger, build)
    compare(f"{name}, ten times the frames", "µs a frame", *times)


def main() -> None:
    logging.disable(logging.WARNING)
    for job in (jobs.AUDIO, jobs.SEGMENTS):
        at_ten_times(job.name, job, job.ours)
    at_ten_times(SHUFFLE.capitalize(), jobs.AUDIO, FLOORS[SHUFFLE])


if __name__ == "__main__":
    main()
