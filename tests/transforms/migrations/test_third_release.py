"""A job that 8c647c3 began goes on. The engine is tests.worker.

That release played the first half of each script, and wrote the golden file. Each script of a
cutter meets a rule that has since changed, so a replay under today's rules would release other
batches than those that left.
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.models import Digest, Native, by_key, digest, flush, plain_loop
from tests.streams import SEG, frame
from tests.worker import ModelWorker, Worker

GOLDEN = Path(__file__).parent / "golden" / "jobs-3.json"
HALF, YEAR = 30, 365 * 86_400_000


def script(pause_before=None, ahead=None, too_long=None, flags=0):
    """Frames numbered from 0, with their Beam timestamps. Five make a batch."""
    frames = []
    for n in range(2 * HALF):
        start = 10 * n + YEAR * (n == ahead)
        each = frame(start, start + 10 + YEAR * (n == too_long), [n], flags * (n % 5 == 4))
        frames.append((each, 10 * n + 5000 * (n >= (pause_before or 2 * HALF))))
    return frames


def with_one_behind(frames):
    """The second frame of a batch comes last in the first half."""
    own = [each for each, _ in frames]
    own.insert(HALF - 1, own.pop(HALF - 4))
    return [(each, stamp) for each, (_, stamp) in zip(own, frames, strict=True)]


WINDOWS = {"time_window": 50, "align": "stream", "idle_time": 1000}
CUTTERS = {
    "a window outlasts the idle time": (WINDOWS, script(pause_before=HALF - 2)),
    "a frame is a year ahead": (WINDOWS, script(ahead=12)),
    "a segment ends a year ahead": ({"time_window": -1}, script(ahead=14, flags=SEG)),
    "a frame lasts for a year": (
        {"time_window": -1, "max_gap": 30},
        script(pause_before=HALF - 1, too_long=HALF - 2),
    ),
    "batches wait for max_delay": ({"time_window": 50, "max_delay": 120}, script()),
    "a gap is filled in a remainder": (
        {"batch_size": 5, "drop_remainder": True, "max_delay": 120},
        with_one_behind(script()),
    ),
}
each_cutter = pytest.mark.parametrize("name", CUTTERS)
each_layout = pytest.mark.parametrize("shards", [None, 1])
MODELS = {"a state that pickles": Digest, "a state that does not": Native}


def cutter(name, shards):
    return Worker(**CUTTERS[name][0], num_shards=shards)


def node(name, shards):
    return Worker(CUTTERS[name][0] | {"num_shards": shards}, CUTTERS[name][0])


def model(name):
    return ModelWorker(model=digest, state=MODELS[name], finish=flush, num_shards=1, max_delay=25)


def play(worker, frames):
    for each, stamp in frames:
        worker.advance(stamp)
        for input in range(len(worker.inputs)):
            worker.send(("s", each), stamp=stamp, input=input)


def fates(worker):
    """The numbers of the frames in the batches, and of those that were set aside."""
    outputs = [batch for _, batch in worker.outputs if not batch.is_marker]
    batches = [*outputs, *(each for (_, each), _ in worker.rejected)]
    return [number for batch in batches for number in np.ravel(batch.data).tolist()]


def resumed(worker, name):
    """Gives the worker the release's state. Returns what that release had sent on."""
    before = json.loads(GOLDEN.read_text())[name]
    key = bytes.fromhex(before["key"])
    for bag, values in zip(worker.state[key], before["bags"], strict=False):
        bag.values = list(map(bytes.fromhex, values))
    worker.timers = {(key, tag): time for tag, time in before["timers"].items()}
    return before["fates"]


@each_cutter
@each_layout
@pytest.mark.parametrize("start", [cutter, node])
def test_no_frame_is_lost_or_repeated(start, name, shards):
    worker = start(name, shards)
    before = resumed(worker, f"{start.__name__}, {shards} shards: {name}")
    play(worker, CUTTERS[name][1][HALF:])
    worker.finish()
    assert Counter(before + fates(worker)) == dict.fromkeys(range(2 * HALF), len(worker.inputs))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_goes_on_from_its_state(name):
    worker, frames = model(name), script()
    before = resumed(worker, name)
    play(worker, frames[HALF:])
    expected = plain_loop([("s", each) for each, _ in frames])[0]["s"]
    assert before == [int(each.data[0]) for each in expected[:HALF]]
    assert by_key(worker.finish())["s"] == expected[HALF:]
