"""One input of a node runs far ahead of another. The engine is ``tests.worker``."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_dataflow.cutting.outcomes import COPIES
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.state import parked
from tests.streams import SEG, frame, marker
from tests.worker import Worker


def traffic(windows, num_shards):
    worker = Worker(*[{"time_window": 10, "num_shards": num_shards}] * 2)
    for input in (0, 1):
        worker.send(("s", frame(0, 10, [0])), input=input)
    worker.advance(1)
    with mock.patch.object(parked, "_times_of", wraps=parked._times_of) as looks:
        for input in (0, 1):
            for n in range(1, windows):
                worker.send(("s", frame(10 * n, 10 * n + 10, [n])), input=input)
    assert [result.data.tolist() for _, result in worker.outputs] == [
        [n, n] for n in range(windows)
    ]
    bags = [bag for own in worker.state.values() for bag in own]
    return looks.call_count, sum(bag.bytes_read + bag.bytes_added for bag in bags)


@pytest.mark.parametrize("num_shards", [None, 1])
def test_ten_times_the_lead_costs_far_less_than_a_hundred_times_as_much(num_shards):
    (looks, moved), (more_looks, more_moved) = traffic(100, num_shards), traffic(1000, num_shards)
    assert more_looks < 30 * looks
    assert more_moved < 15 * moved


def traffic_of_frames(count, num_shards):
    """Each frame that runs ahead comes twice, and the watermark follows the other input."""
    worker = Worker(None, {"time_window": 500, "batch_dim": 0, "num_shards": num_shards})
    frames = [("s", frame(500 * n, 500 * n + 500, [n])) for n in range(count)]
    for each in frames + frames[::-1]:
        worker.send(each)
    for each in frames:
        worker.send(each, input=1)
        worker.advance(each[1].end_time)
    assert [result.data.tolist() for _, result in worker.finish()] == [[n, n] for n in range(count)]
    assert not worker.rejected and worker.counts[COPIES] == count
    return sum(bag.bytes_read + bag.bytes_added for own in worker.state.values() for bag in own)


@pytest.mark.parametrize("num_shards", [None, 1])
def test_so_does_the_lead_of_an_input_without_batching(num_shards):
    assert traffic_of_frames(600, num_shards) < 15 * traffic_of_frames(60, num_shards)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_parking_changes_no_result_and_no_timer(rng):
    cut = {"time_window": rng.choice([-1, 4]), "align": rng.choice(["clock", "stream"])}
    inputs = [Settings(**cut), rng.choice([Settings(**cut), None]), Settings(**cut)]
    inputs, lag = inputs[: rng.choice([2, 3])], rng.choice([0, 30, None])
    sent = []
    for input in range(len(inputs)):
        lead = rng.choice([0, 10, 200])
        for time in range(0, 120, 2):
            each = frame(time, time + 2, flags=SEG * (time % 4 == 2 or rng.random() < 0.05))
            if rng.random() < 0.97:
                each = each if rng.random() < 0.97 else marker(time, SEG)
                moment = time - lead + rng.uniform(0, 5)
                sent.append((moment, input, each))
                if rng.random() < 0.1:
                    sent.append((moment + rng.uniform(0, lead), input, each))
    sent.sort(key=lambda each: each[0])
    watermarks = [int(moment) - 5 if rng.random() < 0.3 else None for moment, _, _ in sent]

    def history(nearest):
        worker = Worker(*[each and cut for each in inputs])
        numbers = list(range(len(inputs)))
        wiring = Wiring(lambda *datas: np.concatenate(datas, None), inputs, numbers, [0])
        worker.use(worker.packs, PairStream(wiring, worker.step._keys, True, lag))
        with mock.patch.object(parked, "NEAREST", nearest):
            for input in numbers:  # Each stream's first batch waits for the watermark.
                worker.send(("s", frame(-4, 0, flags=SEG)), stamp=-999, input=input)
            for (_, input, each), watermark in zip(sent, watermarks, strict=True):
                worker.send(("s", each), input=input)
                if watermark is not None:
                    worker.advance(max(watermark, 0))
                letters = sorted(failure[1] for _, failure in worker.rejected)
                yield list(worker.outputs), list(worker.stamps), letters, dict(worker.timers)
            yield worker.finish(), sorted(failure[1] for _, failure in worker.rejected)
            yield worker.counts[COPIES]

    assert list(history(rng.choice([1, 2, 4]))) == list(history(10**6))
