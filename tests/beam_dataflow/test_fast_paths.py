"""No fast path changes a batch, or when it leaves. The engine is ``tests.worker``.

The streams are mostly plain, since only those take a fast path. ``test_against_reference`` runs its
odd ones both ways too.
"""

import random
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.cutting import bulk
from beam_dataflow.streaming import tails
from beam_dataflow.transforms.state import shard_log
from beam_dataflow.transforms.steps import packing
from tests.beam_dataflow.test_against_reference import (
    assert_function_as_modelled,
    assert_streams_as_modelled,
    without_fast_paths,
)
from tests.streams import EOS, SEG, frame, in_blocks, marker
from tests.worker import Worker

randoms = st.randoms(use_true_random=True)


def clock_windows(rng):
    parameters = {"time_window": rng.choice([4, 10, 11]), "batch_dim": rng.choice([-1, 0])}
    choices = {"offset": [3], "max_batch_bytes": [32, 80], "drop_remainder": [True]}
    choices |= {"hop": [2, 4], "max_delay": [5], "max_overlap": [1]}
    parameters |= {name: rng.choice(own) for name, own in choices.items() if rng.random() < 0.2}
    if parameters["batch_dim"] == -1 and rng.random() < 0.2:
        parameters[rng.choice(["pad_to", "resample_to"])] = rng.choice([2, 5, 8])
    return parameters


def nearly_plain(rng, count):
    time, length, frames = rng.choice([0, 1, -41, 0.25]), rng.choice([1, 2, 2.5, 4]), []
    odds = rng.choice([0, 0.02, 0.1])
    for number in range(count):
        each = frame(time, time + length, [number + 1.0], meta=number // 7 or None)
        oddity = rng.randrange(10) if rng.random() < odds else None
        if oddity == 0:
            each.flags = rng.choice([SEG, EOS])
        elif oddity == 1:
            each.end_time += rng.choice([-length, 0.001, -0.001, 0.002, 1, 9, 25])
            each.seq = number + 2  # Of two frames in one place, either may be kept.
        elif oddity == 2:
            each.data = np.array([number, 1.0])
        elif oddity == 3:
            frames.append(marker(time, SEG))
        elif oddity == 4:
            frames.append(each)
        elif oddity == 5:
            frames.append(frame(time, time + length, [-1.0], seq=1))
        frames.append(each)
        time = each.end_time if oddity == 1 and rng.random() < 0.7 else time + length
        time += rng.choice([0.001, 0.002, 3, 30]) if oddity == 6 else 0
    return frames


@settings(max_examples=settings().max_examples * 2)
@given(randoms)
def test_windows_that_are_cut_in_bulk_follow_the_model(rng):
    parameters, frames = clock_windows(rng), nearly_plain(rng, 120)
    with mock.patch.object(bulk, "FEWEST_WINDOWS", rng.choice([1, 4])):
        assert_function_as_modelled(frames, in_blocks(rng, frames), parameters)


def arrivals(rng, streams):
    """Bundles, each with the watermark after it. Some frames come behind that."""
    elements = [(key, each) for key, frames in streams.items() for each in frames]
    disorder, size = rng.choice([0, 0, 6]), rng.choice([1, 2, 5, 20])
    elements.sort(key=lambda e: e[1].start_time + (rng.random() < 0.05) * disorder)
    lag = rng.choice([1, 8, 50])
    bundles = [elements[first : first + size] for first in range(0, len(elements), size)]
    return [(each, int(each[-1][1].start_time) - lag) for each in bundles]


def history(script, worker):
    for bundle, watermark in [*script, ([], None)]:
        outputs, letters = len(worker.outputs), len(worker.rejected)
        worker.send(*bundle)
        worker.advance(watermark)
        new = zip(worker.outputs[outputs:], worker.stamps[outputs:], strict=True)
        yield (
            sorted(new, key=lambda each: each[0][0]),
            Counter(message for _, (_, message, _) in worker.rejected[letters:]),
        )
    assert not worker.stored_bytes
    yield {name: count for name, count in worker.counts.items() if not name.startswith("shard_")}


@given(randoms)
def test_tails_and_rows_change_no_release(rng):
    parameters = clock_windows(rng) | {"num_shards": 1, "idle_time": rng.choice([20, 1000])}
    script = arrivals(rng, {key: nearly_plain(rng, 60) for key in "ab"})
    with without_fast_paths():
        expected = list(history(script, Worker(**parameters)))
    growth, slack = rng.choice([(0, 0), (2, 0), (3, 10**6)])
    with mock.patch.multiple(shard_log, GROWTH=growth, SLACK_BYTES=slack):
        worker = Worker(**parameters, processes=rng.randint(1, 3))
        assert list(history(script, worker)) == expected


@settings(max_examples=settings().max_examples // 2)
@given(randoms)
def test_windows_that_a_tail_cuts_follow_the_model(rng):
    parameters = clock_windows(rng)
    streams = {key: nearly_plain(rng, 60) for key in "ab"}
    # A copy or an overlap would be late behind a batch that has left.
    for key, frames in streams.items():
        pairs = zip([None, *frames], frames, strict=False)
        streams[key] = [
            b for a, b in pairs if not (b.is_marker or (a and b.start_time < a.end_time))
        ]
    worker = Worker(**parameters, num_shards=1)
    for element in sorted(
        [(key, each) for key in streams for each in streams[key]], key=lambda e: e[1].start_time
    ):
        worker.send(element)
        worker.advance(int(element[1].start_time) - 2)
    assert_streams_as_modelled(streams, parameters, worker.finish(), worker.rejected)


@pytest.mark.parametrize(
    ("module", "name"), [(bulk, "Cut"), (tails, "Cut"), (packing, "encode_rows")]
)
def test_each_is_taken_for_plain_frames_unless_it_is_switched_off(module, name):
    frames = [("a", frame(time, time + 2)) for time in range(0, 200, 2)]

    def uses():
        with mock.patch.object(module, name, wraps=getattr(module, name)) as used:
            df.time_batch(random.Random(0).sample(frames, len(frames)), 10)
            worker = Worker(time_window=10, num_shards=1)
            for element in frames:
                worker.send(element)
                worker.advance(element[1].start_time)
        return used.call_count

    assert uses()
    with without_fast_paths():
        assert not uses()
