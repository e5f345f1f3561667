"""What odd frames and large blocks cost, with no runner: ``python -m benchmarks.blocks``."""

import functools
import logging
import timeit
from collections.abc import Callable

import numpy as np

import beam_dataflow as df
from tests.worker import Worker

ROWS, PERIOD = 200_000, 20
STREAMS, BUNDLES, BUNDLE_TIME = 50, 100, 200


def cutting(*elements: df.Frame | df.FrameBlock) -> Callable[[], object]:
    return functools.partial(df.time_batch, elements, 2560, on_error=lambda *_: None)


def with_odd_frames() -> dict[str, Callable[[], object]]:
    data = np.random.default_rng(0).random((ROWS, 3), np.float32)
    starts, middle = np.arange(ROWS) * PERIOD, ROWS // 2
    block, time = df.FrameBlock(data, starts), int(starts[middle])
    ends = starts.copy()
    ends[middle] -= 1
    return {
        f"A clean block of {ROWS:,} rows": cutting(block),
        "with one marker": cutting(block, df.Frame(None, time + 1, flags=df.FlowFlag.SEG)),
        "with one copy": cutting(block, df.Frame(data[middle], time)),
        "with one bad frame": cutting(df.FrameBlock(data, starts, ends)),
    }


def live(rows: int) -> None:
    """The real steps, on the tests' worker. Each bundle has a block of each stream."""
    worker = Worker(time_window=1000, num_shards=4)
    data, offsets = np.zeros((rows, 3), np.float32), np.arange(rows) * (BUNDLE_TIME // rows)
    for time in range(0, BUNDLES * BUNDLE_TIME, BUNDLE_TIME):
        block = df.FrameBlock(data, time + offsets)
        worker.send_stamped([((stream, block), time * 1000) for stream in range(STREAMS)])
        worker.advance(time)
    if sum(len(batch.data) for _, batch in worker.finish()) != STREAMS * BUNDLES * rows:
        raise SystemExit("Rows went missing.")


def race(contenders: dict[str, Callable[[], object]], rounds: int = 5) -> None:
    turns = [[timeit.timeit(run, number=1) for run in contenders.values()] for _ in range(rounds)]
    best = np.min(turns, axis=0)
    for name, seconds in zip(contenders, best, strict=True):
        print(f"{name:<35}{seconds:7.3f} s{seconds / best[0]:7.2f}×", flush=True)


def main() -> None:
    logging.disable(logging.WARNING)
    race(with_odd_frames())
    race({f"Live blocks of {rows} rows": functools.partial(live, rows) for rows in (20, 200)})


if __name__ == "__main__":
    main()
