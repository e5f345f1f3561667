"""Several sensors, labels and silences, on FnApiRunner: ``python -m benchmarks.sensors``.

The tables are those of ``benchmarks.tables``. Each time is the best of a few rounds in turn.
"""

import argparse
import gc
import importlib
import logging
import tempfile
import tracemalloc
from collections.abc import Callable

import apache_beam as beam

import beam_dataflow as df
from benchmarks.racing import compare
from benchmarks.tables import DEVICES, HOP, PERIOD, WINDOW, timed, write_table
from tests.worker import Worker

ROWS = 10**6


def read(path: str) -> df.ReadTable:
    return df.ReadTable(path, time="timestamp", key="device")


def each_alone(path: str) -> None:
    with beam.Pipeline("FnApiRunner") as p:
        for name in "ab":
            _ = p | name >> read(path) | f"Cut {name}" >> df.TimeBatch(WINDOW, hop=HOP)


def as_a_dict(path: str) -> None:
    with beam.Pipeline("FnApiRunner") as p:
        _ = {name: p | name >> read(path) for name in "ab"} | df.TimeBatch(WINDOW, hop=HOP)


def labelled(path: str, count: int) -> None:
    """The intervals cover all rows. With none, it is the cut alone."""
    length = ROWS * PERIOD // max(count, 1)
    starts = range(0, length * count // DEVICES, length)
    intervals = [(f"device-{n}", t, t + length, "walk") for n in range(DEVICES) for t in starts]
    with beam.Pipeline("FnApiRunner") as p:
        rows = p | read(path)
        if intervals:
            rows |= df.SelectIntervals(intervals)
        _ = rows | df.TimeBatch(WINDOW, hop=HOP)


def silent(windows: int) -> None:
    frames = [("a", df.Frame(1.0, time)) for time in (0, 1000 * windows)]
    with beam.Pipeline("FnApiRunner") as p:
        _ = p | beam.Create(frames) | df.TimeBatch(1000, fill_gaps=1000 * windows)


def held_after(seconds: int) -> float:
    """The kB in memory and state, once 100 live streams have been silent for so long."""
    tracemalloc.start()
    worker = Worker(time_window=1000, fill_gaps=10**6, num_shards=4)
    worker.send(*[(f"machine-{n}", df.Frame(1.0, 0)) for n in range(100)])
    for second in range(1, seconds + 1):
        worker.outputs.clear()
        worker.stamps.clear()
        worker.advance(1000 * second + 1)
    if len(worker.outputs) != 100:
        raise SystemExit("The silent streams gave no empty batches.")
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / 1000


def best_of(rounds: int, *runs: Callable[[], None]) -> list[float]:
    times = [[timed(run)[0] for run in runs] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        write_table(path := f"{folder}/rows.parquet", ROWS)
        two = best_of(rounds, lambda: each_alone(path), lambda: as_a_dict(path))
        compare("Two sensors, alone and as a dict", "s", *two)
        runs = [lambda count=count: labelled(path, count) for count in (0, 1000, 10_000)]
        alone, few, many = best_of(rounds, *runs)
    compare("The cut alone, and after 1,000 intervals", "s", alone, few)
    compare("The cut alone, and after 10,000 intervals", "s", alone, many)
    compare("Ten times the intervals", "µs each", few * 1000, many * 100)
    few, many = best_of(rounds, lambda: silent(5000), lambda: silent(50_000))
    compare("Ten times the empty windows", "µs each", few * 200, many * 20)
    held_after(2)  # This fills the caches.
    compare("Ten times the silence", "kB", held_after(20), held_after(200))


if __name__ == "__main__":
    importlib.import_module("benchmarks.sensors").main()
