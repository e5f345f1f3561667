"""What a ``RunModel`` with state has stored keeps opening. The engine is the test worker."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from beam_dataflow.transforms.encoding.keys import shard_key
from tests.models import Native, by_key, flat, plain_loop, take_in
from tests.streams import SEG, frame, marker
from tests.worker import ModelWorker

#: The last is today's.
GOLDEN = [Path(__file__).parent.parent / "golden" / f"sequences-{n}.json" for n in (1, 2)]
SHARD = shard_key(b"", 1)
#: A small snapshot, a large one with batches since, and batches alone. "ended" has no sequence.
KEYS = {"small": 1, "large": 2, "native": 3, "ended": 4}
EARLY = [
    *(
        (key, frame(t, t + 10, [n, t], meta={"t": t}))
        for key, n in KEYS.items()
        for t in (0, 10, 20)
    ),
    ("ended", marker(30, SEG)),
    ("small", frame(50, 60, [1, 50])),  # It waits.
]
IN_FLIGHT = [(key, frame(30, 40, [n, 30])) for key, n in KEYS.items()]


def step(datas, states):
    results = []
    for data, state in zip(datas, states, strict=True):
        digest = Native()
        digest.value = state.get("value", 0)
        results.append(take_in(data, digest))
        state.update(value=digest.value, more={2: "x" * 500, 3: digest.handle}.get(data[0]))
    return results, states


def new_worker():
    return ModelWorker(model=step, state=dict, finish=lambda _: np.zeros(1), num_shards=1)


def written():
    worker = new_worker()
    with mock.patch("os.urandom", bytes):
        for element in EARLY:
            worker.send(element)
            worker.advance(1)
    with mock.patch.object(worker.step, "process", return_value=[]) as process:
        worker.send(*IN_FLIGHT)
    return {
        "bags": [[value.hex() for value in bag.values] for bag in worker.state[SHARD]],
        "timers": {tag: time for (_, tag), time in worker.timers.items()},
        "parcel": process.call_args.args[0][1].hex(),
    }


def opened(stored):
    worker = new_worker()
    for bag, values in zip(worker.state[SHARD], stored["bags"], strict=False):
        bag.values = list(map(bytes.fromhex, values))
    worker.timers = {(SHARD, tag): time for tag, time in stored["timers"].items()}
    return worker


def test_this_release_writes_the_golden_bytes():
    assert written() == json.loads(GOLDEN[-1].read_text())


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda path: path.stem)
def test_a_job_goes_on_from_the_golden_bytes(golden):
    stored = json.loads(golden.read_text())
    worker = opened(stored)
    worker.deliver([(SHARD, bytes.fromhex(stored["parcel"]))])
    everything = sorted([*EARLY, *IN_FLIGHT], key=lambda e: (e[1].start_time, e[1].end_time))
    expected = flat(plain_loop(everything, finish=lambda _: np.zeros(1))[0])
    to_come = [(key, each) for key, each in expected if each.end_time > 30]
    assert by_key(worker.finish()) == by_key(to_come)
    assert worker.counts["states_rebuilt"] == 3


def test_a_later_format_is_refused_by_name():
    stored = json.loads(GOLDEN[-1].read_text())
    with pytest.raises(ValueError, match="A parcel of batches has format version 2"):
        opened(stored).deliver([(SHARD, b"\2")])
    stored["bags"][1] = ["09" + stored["bags"][1][0][2:]]
    with pytest.raises(ValueError, match="model's sequences has format version 9"):
        opened(stored).finish()
