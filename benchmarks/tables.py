"""From a Parquet file to overlapping windows, on FnApiRunner: ``python -m benchmarks.tables``.

A million rows of 50 devices at 50 Hz, with three float32, go into 2,560 ms windows every 1,280 ms.
"""

import argparse
import gc
import importlib
import logging
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import beam_dataflow as df
from benchmarks.racing import compare

DEVICES, PERIOD, WINDOW, HOP = 50, 20, 2560, 1280
COLUMNS = ["x", "y", "z"]
BY_HAND = "ReadFromParquetBatched + GroupByKey + searchsorted"
#: A checksum of each window that a run gave.
SUMS: list[int] = []


def write_table(path: str, rows: int, jitter: int = 0) -> None:
    """Rows come in the order of time, as a logger writes them, each up to ``jitter`` ms late."""
    numbers, rng = np.arange(rows), np.random.default_rng(0)
    names = pa.array([f"device-{number}" for number in range(DEVICES)])
    times = numbers // DEVICES * PERIOD + rng.integers(jitter + 1, size=rows)
    columns = {
        "timestamp": times.astype("M8[ms]"),
        "device": names.take(numbers % DEVICES),
        **{name: rng.random(rows, np.float32) for name in COLUMNS},
    }
    pq.write_table(pa.table(columns), path)


def note(device: str, data: np.ndarray) -> None:
    if len(data) == WINDOW // PERIOD:
        SUMS.append(zlib.crc32(data[:2], zlib.crc32(device.encode())))


def note_batch(device: str, batch: df.Batch) -> None:
    if batch.mask is None or len(batch.spans) == len(batch.mask):
        note(device, batch.data)


def ours(path: str, **options: Any) -> None:
    with beam.Pipeline("FnApiRunner") as p:
        rows = p | df.ReadTable(path, time="timestamp", key="device")
        _ = rows | df.TimeBatch(WINDOW, hop=HOP, **options) | beam.MapTuple(note_batch)


def by_device(table: pa.Table) -> Iterator[tuple[str, tuple[bytes, bytes]]]:
    devices = table["device"].combine_chunks().dictionary_encode()
    codes = devices.indices.to_numpy().astype(np.uint8)
    order = np.argsort(codes, kind="stable")
    times = table["timestamp"].to_numpy().view(np.int64)
    values = np.stack([table[name].to_numpy() for name in COLUMNS], axis=1)
    groups = np.split(order, np.bincount(codes).cumsum()[:-1])
    for device, rows in zip(devices.dictionary.to_pylist(), groups, strict=True):
        yield device, (times[rows].tobytes(), values[rows].tobytes())


def windows(device: str, parts: Iterable[tuple[bytes, bytes]]) -> Iterator[Any]:
    all_times, all_values = zip(*parts, strict=True)
    times = np.frombuffer(b"".join(all_times), np.int64)
    order = np.argsort(times, kind="stable")
    times, values = (
        times[order],
        np.frombuffer(b"".join(all_values), np.float32).reshape(-1, 3)[order],
    )
    starts = np.arange(times[0] // HOP * HOP, times[-1] + 1, HOP)
    for first, stop in times.searchsorted(np.c_[starts, starts + WINDOW]).tolist():
        yield device, values[first:stop].copy()


def by_hand(path: str) -> None:
    with beam.Pipeline("FnApiRunner") as p:
        parts = p | beam.io.ReadFromParquetBatched(path) | beam.FlatMap(by_device)
        _ = parts | beam.GroupByKey() | beam.FlatMapTuple(windows) | beam.MapTuple(note)


def with_polars(path: str) -> None:
    """It has no pipeline, and leaves its windows as lists in a table."""
    groups = pl.read_parquet(path).group_by_dynamic(
        "timestamp", every=f"{HOP}ms", period=f"{WINDOW}ms", group_by="device"
    )
    groups.agg(COLUMNS)


def timed(run: Callable[[], None]) -> tuple[float, int]:
    SUMS.clear()
    gc.collect()
    began = time.perf_counter()
    run()
    return time.perf_counter() - began, sum(SUMS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        write_table(small := f"{folder}/small.parquet", 10**6)
        write_table(uneven := f"{folder}/uneven.parquet", 10**6, jitter=5)
        contenders = {
            BY_HAND: lambda: by_hand(small),
            "ReadTable + TimeBatch": lambda: ours(small),
            "the same with resample_to": lambda: ours(small, resample_to=WINDOW // PERIOD),
            "the same on uneven times": lambda: ours(uneven, resample_to=WINDOW // PERIOD),
            "polars alone": lambda: with_polars(small),
        }
        runs = [[timed(run) for run in contenders.values()] for _ in range(rounds)]
        if len({checksum for each in runs for _, checksum in each[:3]} - {0}) != 1:
            raise SystemExit("The contenders gave different windows.")
        medians = dict(zip(contenders, np.median(runs, axis=0)[:, 0], strict=True))
        for name, seconds in medians.items():
            print(
                f"{name:<55}{seconds:6.2f} µs a row{seconds / medians[BY_HAND]:7.2f}×", flush=True
            )
        write_table(large := f"{folder}/large.parquet", 10**7)
        seconds = min(timed(lambda: ours(large))[0] for _ in range(min(rounds, 2))) / 10
        compare(
            "Ten times the rows",
            "ns a row",
            1000 * medians["ReadTable + TimeBatch"],
            1000 * seconds,
        )


if __name__ == "__main__":
    # Workers must find SUMS by its module's name.
    importlib.import_module("benchmarks.tables").main()
