"""A shard's log of format 1 is replayed under the rules that wrote it. The engine is tests.worker.

Each script meets a rule that has since been corrected. The release that had the old rule played
the first half of each, and wrote the golden file.
"""

import json
from collections import Counter
from pathlib import Path

import pytest

from tests.streams import SEG, frame
from tests.worker import Worker

GOLDEN = Path(__file__).parent / "golden" / "logs-1.json"
KEY, DAY = b"\1\0030", 86_400_000


def steady(period=50, flags=0, wrong=None):
    """Frames numbered from 0, with their Beam timestamps. Five make a batch."""
    starts = [period * (n // 5) + 10 * (n % 5) for n in range(60)]
    return [
        (frame(t, t + 10 + DAY * (n == wrong), [n], flags * (n % 5 == 4)), t)
        for n, t in enumerate(starts)
    ]


SCRIPTS = {
    "a wrong end hides the pauses": ({"time_window": -1, "max_gap": 30}, steady(100, wrong=12)),
    "a wrong end makes frames late": ({"time_window": -1}, steady(flags=SEG, wrong=24)),
    "carried frames outlive the idle time": (
        {"batch_size": 4, "slide_stride": 2, "idle_time": 100},
        [(each, stamp + DAY * (stamp >= 280)) for each, stamp in steady()],
    ),
}


def play(worker, script):
    for each, stamp in script:
        worker.advance(stamp)
        worker.send(("s", each), stamp=stamp)


def fates(worker):
    batches = [batch for _, batch in worker.outputs if not batch.is_marker]
    return {
        "batches": [batch.data.ravel().tolist() for batch in batches],
        "rejected": [int(each.data[0]) for (_, each), _ in worker.rejected],
    }


@pytest.mark.parametrize("name", SCRIPTS)
def test_no_frame_is_lost_or_repeated(name):
    (parameters, script), before = SCRIPTS[name], json.loads(GOLDEN.read_text())[name]
    worker = Worker(**parameters, num_shards=1)
    for bag, values in zip(worker.state[KEY], before["bags"], strict=True):
        bag.values = list(map(bytes.fromhex, values))
    worker.timers = {(KEY, tag): time for tag, time in before["timers"].items()}
    play(worker, script[30:])
    worker.finish()
    after = fates(worker)
    batches, carried = before["batches"] + after["batches"], parameters.get("slide_stride", 0)
    seen = batches[0] + [number for batch in batches[1:] for number in batch[carried:]]
    assert Counter(seen + before["rejected"] + after["rejected"]) == Counter(range(60))
