"""Padding goes where time is missing, and stays marked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.streams import frame

SPLIT = {"batch_dim": 0, "straddle": "split"}


def picture(batch):
    return "".join(".#"[real] for real in batch.mask.astype(int).flat)


@pytest.mark.parametrize("options", [SPLIT, {}], ids=["concatenated", "stacked"])
def test_gapless_audio_comes_first_and_the_padding_after_it(options):
    frames = df.frames_from_array(np.ones(80_000), 16_000)
    real = 80_000 if options else 250
    [batch] = df.time_batch(frames, 5000, pad_to=6 * real, **options)
    assert np.array_equal(batch.mask, np.arange(6 * real) < real)


def test_a_gap_gets_as_many_items_as_it_lasts_at_the_frames_own_rate():
    frames = [frame(1.9, 3.9, [1, 1]), frame(6.4, 8.4, [1, 1]), frame(8.8, 9.8, [1])]
    assert picture(*df.time_batch(frames, 10, pad_to=14, **SPLIT)) == ".##...###....."


def test_a_frame_goes_to_its_slot_as_far_as_order_and_room_allow():
    frames = [frame(time) for time in (10, 12, 55, 91, 92, 93)]
    assert picture(*df.time_batch(frames, 100, pad_to=10)) == ".##..#.###"


@pytest.mark.parametrize("stamp", [lambda t: t // 15.625 * 15.625, lambda t: t + t * 7 % 9])
def test_jitter_leaves_the_padding_for_a_dropout(stamp):
    times = [time for time in range(0, 2000, 10) if not 1200 <= time < 1700]
    [batch] = df.time_batch([frame(stamp(t), data=t, seq=t) for t in times], 2000, pad_to=200)
    assert np.abs(np.flatnonzero(batch.mask) * 10 - batch.data[batch.mask]).max() <= 20


@given(st.sets(st.integers(0, 19), min_size=1), st.integers(40, 90), st.booleans())
def test_no_padding_parts_two_frames_that_touch(numbers, pad_to, stacked):
    frames = [frame(5 * n, 5 * n + 5, [n, n]) for n in numbers]
    [batch] = df.time_batch(frames, 100, pad_to=pad_to, **({} if stacked else SPLIT))
    values = batch.data.reshape(pad_to, -1)[batch.mask, 0]
    assert (np.diff(np.flatnonzero(batch.mask))[np.diff(values) <= 1] == 1).all()


def test_each_tensor_may_have_its_own_pad_value():
    frames = [frame(0, data={"x": 0.5, "label": 3})]
    [batch] = df.time_batch(frames, 2, pad_to=2, pad_value={"x": np.nan, "label": np.int8(-1)})
    assert batch == df.Frame({"x": [0.5, np.nan], "label": [3, -1]}, 0, 2)
    with pytest.raises(df.InvalidFrameError, match="an entry for each tensor"):
        df.time_batch(frames, 2, pad_to=2, pad_value={"x": np.nan})


@pytest.mark.parametrize(
    ("options", "shape", "expected"),
    [
        ({"time_window": 12, "batch_dim": 0}, (12,), ["#..#.#..####"]),
        ({"time_window": 12}, (3, 4), ["#..#.#..####"]),
        ({"time_window": 12, "batch_dim": 1}, (3, 4), ["#..#.#..####"]),
        ({"time_window": 16, "pad_to": 4}, (4, 4), ["#..#.#..####...."]),
        ({"time_window": 6, **SPLIT}, (6,), ["#..#.#", "..####"]),
        ({"time_window": 6, "hop": 3, **SPLIT}, (6,), ["#..#.#", "#.#..#", "..####"]),
        ({"time_window": 14, "pad_to": 14, **SPLIT}, (14,), ["#..#.#..####.."]),
    ],
)
def test_a_padded_batch_that_is_batched_again_keeps_its_mask(options, shape, expected):
    padded = df.time_batch([frame(time, data=[1]) for time in (0, 3, 5)], 4, pad_to=4)
    batches = df.time_batch([*padded, frame(8, 12, np.ones((4, 1), int))], **options)
    assert [picture(batch) for batch in batches] == expected
    assert {batch.mask.shape for batch in batches} == {shape}


HIDING = np.ma.masked_equal([1.0, -9999.0], -9999)


@pytest.mark.parametrize("data", [HIDING, {"x": HIDING}, [HIDING], [1.0, np.ma.masked]])
def test_a_masked_array_that_hides_a_value_is_refused(data):
    for use in (df.Frame.to_bytes, lambda each: df.time_batch([each], 10)):
        with pytest.raises(df.InvalidFrameError, match=r"\.filled\(\)"):
            use(df.Frame(data, 0))


def test_only_the_frames_of_a_masked_signal_that_hide_a_value_are_refused():
    rejected = []
    frames = df.frames_from_array(HIDING, 1000, 1)
    [batch] = df.time_batch(frames, 10, 0, on_error=lambda each, _: rejected.append(each))
    assert (batch.data.tolist(), len(rejected)) == ([1.0], 1)
