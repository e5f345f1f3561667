"""The recorded cases, through the plain function and through the streaming logic."""

import random

import pytest

import beam_dataflow as df
from beam_dataflow.testing.shuffling import deliveries
from tests.simulation import Simulation
from tests.streams import recorded_cases

CASES = list(recorded_cases())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_no_case_is_left_out():
    assert len(CASES) == 80 + 18


@each_case
def test_shuffled_frames_give_the_recorded_batches(case):
    frames = random.Random(0).sample(case.frames, len(case.frames))
    batches = df.time_batch(frames, **case.settings)
    assert batches == case.batches
    assert [None if b.mask is None else b.mask.tolist() for b in batches] == case.masks


@each_case
def test_a_live_stream_gives_the_recorded_batches(case):
    script = deliveries(case.frames, seed=1, disorder=100, bundle_size=2)
    delay = {"max_delay": 100} if "max_gap" in case.settings else {}
    assert Simulation(**case.settings, **delay).play(script) == case.live_batches()
