"""A model with state gives what a plain loop gives, whatever happens to the input and the worker.

The engines are the test worker, whose bundles can fail, and FnApiRunner.
"""

import random

import apache_beam as beam
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.settings import Settings
from beam_dataflow.testing import equal_to_batches
from tests.engines import FN_API, Sink
from tests.models import Digest, Native, by_key, digest, flat, flush, frail, heavy, plain_loop
from tests.streams import EOS, SEG, random_frames, random_settings, transform_of, twin_of
from tests.worker import ModelWorker

SEEDS = st.integers(0, 2**32)
each_state = pytest.mark.parametrize("state", [Digest, heavy, Native])


def random_batches(rng):
    """Streams of frames with gaps, instants and markers, each in order."""
    batches = []
    for key in range(rng.randint(1, 6)):
        time = rng.choice([0, -70, 0.25, 1_700_000_000_000])
        for seq in range(rng.randint(1, 25)):
            time += rng.choice([0, 0, 0, 0, 3, 40])
            flags = rng.choice([0] * 9 + [SEG, EOS, SEG | EOS])
            if flags and rng.random() < 0.4:
                batches.append((key, df.Frame(None, time, flags=flags, seq=seq)))
                continue
            data = np.array([rng.randrange(10**6) for _ in range(rng.choice([1, 40]))])
            end = time + rng.choice([10, 10, 10, 0])
            batches.append((key, df.Frame(data, time, end, flags=flags, seq=seq, meta={"n": seq})))
            time = end
    return batches


def deliveries(rng, batches):
    """Bundles out of order, each with a true watermark. A stream's ties come together."""
    delays = {(key, b.start_time): rng.choice([0, 0, 15, 90]) for key, b in batches}
    repeated = batches + rng.sample(batches, len(batches) // 4)
    rng.shuffle(repeated)
    moments = by_key((b.start_time + delays[key, b.start_time], (key, b)) for key, b in repeated)
    bundles = [[]]
    for moment in sorted(moments):
        bundles += [[]] if bundles[-1] and rng.random() < 0.5 else []
        bundles[-1] += moments[moment]
    for number, bundle in enumerate(bundles):
        to_come = [b.start_time for later in bundles[number + 1 :] for _, b in later]
        yield bundle, min(to_come) - 1 if to_come else None


@each_state
@given(seed=SEEDS)
def test_live_results_are_those_of_a_plain_loop(state, seed):
    rng = random.Random(seed)
    batches, model = random_batches(rng), rng.choice([digest, frail])
    reset_on = rng.choice([SEG | EOS, SEG | EOS, EOS, 0])
    worker = ModelWorker(
        model=model,
        state=state,
        finish=flush,
        reset_on=reset_on,
        batch_size=rng.choice([1, 3, 64]),
        num_shards=rng.choice([1, 2]),
        trouble=lambda: rng.choice([None] * 6 + ["fail", "uncommitted", "twice"]),
    )
    for bundle, watermark in deliveries(rng, batches):
        worker.send(*bundle)
        if rng.random() < 0.2:
            worker.drop_cache()
        if watermark is not None and rng.random() < 0.8:
            worker.advance(watermark, rounds=rng.choice([1, 100]))
    results, failed = plain_loop(batches, model, reset_on=reset_on)
    assert by_key(worker.finish()) == results
    assert by_key(element for element, _ in worker.rejected) == failed
    assert worker.counts["model_batches_duplicate"] == len(batches) // 4
    assert not worker.counts["states_rebuilt_inexactly"]


@each_state
def test_bounded_results_are_those_of_a_plain_loop(state, tmp_path):
    rng = random.Random(1)
    batches = [((n, key), b) for n in range(30) for key, b in random_batches(rng)]
    repeated = batches + rng.sample(batches, 100)
    good, bad = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
    with FN_API.pipeline() as p:
        step = df.RunModel(frail, state=state, finish=flush, batch_size=9)
        results, letters = (
            p | beam.Create(rng.sample(repeated, len(repeated))) | step.with_exception_handling()
        )
        results | "Good" >> good.write()
        letters | "Bad" >> bad.write()
    expected, failed = plain_loop(batches, frail)
    assert by_key(good.elements()) == expected
    assert by_key(element for element, _ in bad.elements()) == failed != {}


def distinct(batches):
    """Overlapping windows that are not on the clock can give the very same batch twice."""
    return [
        each
        for each, last in zip(batches, [None, *batches], strict=False)
        if not last or each != last or not np.array_equal(each[1].spans, last[1].spans)
    ]


@settings(max_examples=40)
@given(seed=SEEDS)
def test_batches_reach_the_model_in_the_order_in_which_they_were_cut(seed, tmp_path_factory):
    rng = random.Random(seed)
    parameters = random_settings(rng)
    frames = [(key, f) for key in range(8) for f in random_frames(rng, parameters)]
    # The pieces of an instant have no order, and nor has a marker within an overlap.
    if Settings(**parameters).splits:
        frames = [(key, f) for key, f in frames if f.is_marker or f.start_time < f.end_time]
    if "max_overlap" in parameters:
        parameters["drop_remainder"] = False
    batches = twin_of(frames, on_error=lambda *_: None, **parameters)
    if parameters.get("align") != "clock":
        batches = distinct(batches)
    sink = Sink(tmp_path_factory.mktemp("sink"))
    with FN_API.pipeline() as p:
        shuffled = p | beam.Create(rng.sample(frames, len(frames)))
        cut, _ = shuffled | transform_of(**parameters).with_exception_handling()
        cut | df.RunModel(digest, state=Digest, finish=flush) | sink.write()
    equal_to_batches(flat(plain_loop(batches)[0]))(sink.elements())
