"""Times contenders in turn, and prints how they compare."""

from collections.abc import Callable

from benchmarks.floors import FLOORS
from benchmarks.jobs import Job
from benchmarks.rivals import Build, rivals

OURS = "TimeBatch"
#: Runs a contender. Given ``every_byte``, it returns seconds and the checksum of the batches.
Run = Callable[[Job, Build, bool], tuple[float, int]]


def race(job: Job, run: Run, live: bool, rounds: int) -> None:
    """Prints each contender's best time. Each runs equally often."""
    others = rivals(job, live)
    builds: dict[str, Build] = {
        OURS: job.ours,
        **FLOORS,
        **others,
    }
    best = dict.fromkeys(builds, float("inf"))
    sums = set()
    for _ in range(rounds):
        for name, build in builds.items():
            seconds, checksum = run(job, build, False)
            best[name] = min(best[name], seconds)
            sums |= {checksum} if name not in FLOORS else set()
    fastest = min(others, key=best.__getitem__)
    whole = {run(job, builds[name], True)[1] for name in (OURS, fastest)}
    if len(sums) != 1 or len(whole) != 1 or 0 in sums:
        raise SystemExit(f"{job.name}: the contenders gave different batches.")

    print(f"\n{job.name}: {best[fastest] / best[OURS]:.2f}× as fast as {fastest}")
    for name in sorted(best, key=best.__getitem__):
        each, ratio = best[name] / job.total * 1e6, best[name] / best[OURS]
        print(f"  {name:<40}{best[name]:7.2f} s{each:10.1f} µs a frame{ratio:7.2f}×", flush=True)


def compare(what: str, unit: str, small: float, large: float) -> None:
    print(f"{what}: {small:,.1f} and {large:,.1f} {unit}, {large / small:.2f}×", flush=True)
