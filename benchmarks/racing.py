"""Times contenders in turn, and prints how they compare."""

import statistics
from collections.abc import Callable

from benchmarks.floors import FLOORS
from benchmarks.jobs import Job
from benchmarks.rivals import Build, rivals

OURS = "TimeBatch"
#: Runs a contender. Given ``every_byte``, it returns seconds and the checksum of the batches.
Run = Callable[[Job, Build, bool], tuple[float, int]]


def race(job: Job, run: Run, live: bool, rounds: int) -> None:
    """Prints each contender's median time. Each runs equally often."""
    others = rivals(job, live)
    builds: dict[str, Build] = {
        OURS: job.ours,
        **FLOORS,
        **others,
    }
    times: dict[str, list[float]] = {name: [] for name in builds}
    sums = set()
    for _ in range(rounds):
        for name, build in builds.items():
            seconds, checksum = run(job, build, False)
            times[name].append(seconds)
            sums |= {checksum} if name not in FLOORS else set()
    medians = {name: statistics.median(each) for name, each in times.items()}
    fastest = min(others, key=medians.__getitem__)
    whole = {run(job, builds[name], True)[1] for name in (OURS, fastest)}
    if len(sums) != 1 or len(whole) != 1 or 0 in sums:
        raise SystemExit(f"{job.name}: the contenders gave different batches.")

    print(f"\n{job.name}: {medians[OURS] / medians[fastest]:.2f}× the time of {fastest}")
    for name in sorted(medians, key=medians.__getitem__):
        each, ratio = medians[name] / job.total * 1e6, medians[name] / medians[fastest]
        print(f"  {name:<40}{medians[name]:7.2f} s{each:10.1f} µs a frame{ratio:7.2f}×", flush=True)


def compare(what: str, unit: str, small: float, large: float) -> None:
    print(f"{what}: {small:,.1f} and {large:,.1f} {unit}, {large / small:.2f}×", flush=True)
