"""``resample_to`` gives one shape from stamps that jitter, drift or repeat."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.streams import frame


def samples(*pairs):
    return [frame(time, data=value, seq=seq) for seq, (time, value) in enumerate(pairs)]


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [
        ("linear", [10, 12.5, 22.5, 30]),
        ("nearest", [10, 10, 20, 30]),
        ("previous", [10, 10, 20, 30]),
    ],
)
def test_each_slot_gets_the_value_at_its_time(interpolation, expected):
    frames = samples((7.5, 10.0), (17.5, 20.0), (27.5, 30.0))
    [batch] = df.time_batch(frames, 40, resample_to=4, interpolation=interpolation)
    assert batch == df.Frame(np.array(expected, float), 0, 40)
    assert batch.mask.all()


def test_a_tensor_that_is_not_floating_point_takes_the_nearest_item():
    frames = samples((0, {"x": np.float32(0), "y": 0}), (8, {"x": np.float32(8), "y": 8}))
    [batch] = df.time_batch(frames, 12, resample_to=4)
    assert batch == df.Frame({"x": np.float32([0, 3, 6, 8]), "y": [0, 0, 8, 8]}, 0, 12)


def test_items_of_one_time_are_spread_up_to_the_next_or_over_a_step():
    frames = samples(
        (0, 0.0), (0, 1.0), (4, 2.0), (8, 4.0), (8, 5.0), (10, 6.0), (14, 8.0), (14, 9.0)
    )
    [batch] = df.time_batch(frames, 18, resample_to=9)
    assert batch.data.tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9]


def test_no_value_is_invented_across_a_dropout():
    frames = samples(*[(time, float(time)) for time in (0, 10, 20, 70, 80, 90)])
    [batch] = df.time_batch(frames, 100, resample_to=10, pad_value=-1)
    assert batch.data.tolist() == [0, 10, 20, 30, -1, -1, 60, 70, 80, 90]
    assert np.array_equal(batch.mask, batch.data >= 0)


def test_an_empty_cell_spoils_only_the_slots_that_need_it():
    [batch] = df.time_batch(samples((0, 1.0), (2, np.nan), (4, np.inf)), 6, resample_to=3)
    assert batch == df.Frame([1, np.nan, np.inf], 0, 6)


def test_the_items_of_a_frame_share_its_span():
    frames = [frame(0, 4, [[0.0, 2.0]]), frame(4, 8, [[4.0, 5.0, 6.0, 7.0]])]
    assert df.time_batch(frames, 8, 1, resample_to=8) == [df.Frame([np.arange(8.0)], 0, 8)]


def test_earlier_padding_is_no_value_to_interpolate_from():
    padded = df.time_batch(samples((0, 1.0), (2, 1.0), (6, 1.0)), 8, pad_to=4)
    [batch] = df.time_batch(padded, 8, 0, resample_to=8)
    assert batch.mask.tolist() == [True] * 3 + [False] * 3 + [True] * 2


@given(st.floats(45, 55), st.randoms(use_true_random=True))
def test_a_sensor_that_drifts_and_jitters_gives_one_batch_for_each_window(rate, rng):
    times = np.array([n * 1000 / rate + rng.uniform(0, 4) for n in range(int(rate * 8))])
    batches = df.time_batch([df.FrameBlock(times, times)], 2000, hop=1000, resample_to=100)
    assert [batch.start_time for batch in batches] == list(range(0, 6001, 1000))
    for batch in batches:
        slots = batch.start_time + 20 * np.arange(100)
        assert np.allclose(batch.data[2:-2], slots[2:-2], atol=0.002, rtol=0)
