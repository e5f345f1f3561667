"""A job that d7e7ade began with ``resample_to`` or ``hop`` goes on. The engine is tests.worker.

That release played the first half of the script in each case, and wrote the golden file.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import beam_dataflow as df
from tests.streams import live_twin_of
from tests.worker import Worker

GOLDEN = Path(__file__).parent / "golden" / "windows-2.json"
STARTS = [t for t in range(0, 900, 14) if not 200 < t < 330 and not 600 < t < 640]
#: Each item's value is its time.
SCRIPT = [df.Frame(np.arange(t, t + 14, 2.0), t, t + 14) for t in STARTS]
HALF = 27
WAYS = {
    "stacked": {"resample_to": 4, "interpolation": "previous"},
    "kept whole": {"resample_to": 25, "batch_dim": 0},
    "split": {"resample_to": 25, "batch_dim": 0, "straddle": "split", "hop": 25},
    "hop": {"hop": 20},
}
CASES = {
    f"{name}, {shards} shards": {"time_window": 50, "num_shards": shards, **parameters}
    for name, parameters in WAYS.items()
    for shards in (None, 1)
}


def play(worker, frames):
    for each in frames:
        worker.advance(each.start_time - 30)
        worker.send(("s", each))


def times(batches):
    return [[batch.start_time, batch.end_time] for batch in batches]


@pytest.mark.parametrize("name", CASES)
def test_no_batch_is_lost_or_repeated(name):
    before, worker = json.loads(GOLDEN.read_text())[name], Worker(**CASES[name])
    key = bytes.fromhex(before["key"])
    for bag, values in zip(worker.state[key], before["bags"], strict=True):
        bag.values = list(map(bytes.fromhex, values))
    worker.timers = {(key, tag): time for tag, time in before["timers"].items()}
    play(worker, SCRIPT[HALF:])
    after, whole = [batch for _, batch in worker.finish()], live_twin_of(SCRIPT, **CASES[name])
    assert len(before["batches"]) > 5
    # Before the upgrade, that release gave no batch for a window without a new frame.
    assert all(each in times(whole) for each in before["batches"])
    assert times(after) == times(whole)[times(whole).index(before["batches"][-1]) + 1 :]
    assert not worker.rejected
    # The first may lack the item before its window, which that release did not keep.
    assert after[1:] == whole[-len(after) + 1 :]
