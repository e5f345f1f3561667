"""``resample_to`` gives one shape from stamps that jitter, drift or repeat."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.streams import SEG, frame, marker


def samples(*pairs):
    return [frame(time, data=value, seq=seq) for seq, (time, value) in enumerate(pairs)]


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [
        ("linear", [10, 12.5, 22.5, 30]),
        ("nearest", [10, 10, 20, 30]),
        ("previous", [0, 10, 20, 30]),
    ],
)
def test_each_slot_gets_the_value_at_its_time(interpolation, expected):
    frames = samples((7.5, 10.0), (17.5, 20.0), (27.5, 30.0))
    [batch] = df.time_batch(frames, 40, resample_to=4, interpolation=interpolation)
    assert batch == df.Frame(np.array(expected, float), 0, 40)
    assert batch.mask.tolist() == [value > 0 for value in expected]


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


def test_an_infinite_value_spoils_only_the_slots_that_need_it():
    [batch] = df.time_batch(samples((0, 1.0), (2, np.inf), (4, 3.0)), 6, resample_to=6)
    assert batch == df.Frame([1, np.inf, np.inf, np.inf, 3, 3], 0, 6)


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


randoms = st.randoms(use_true_random=True)


def any_rows(rng, empty=0.0):
    """Distinct times, and three columns of values."""
    times = np.array(sorted(rng.sample(range(-100, 200), rng.randint(1, 60))))
    values = [[np.nan if rng.random() < empty else rng.random() for _ in "xyz"] for _ in times]
    return times, np.array(values)


def any_windows(rng):
    length = rng.choice([12, 24, 60])
    parameters = {"time_window": length, "resample_to": rng.choice([1, 4, 12]), "pad_value": -1}
    return parameters | {"hop": rng.choice([None, 3, 12]), "fill_gaps": rng.choice([None, 0, 90])}


def resample(rng, times, values, **parameters):
    order = rng.sample(range(len(times)), len(times))
    return df.time_batch([df.FrameBlock(values[order], times[order])], **parameters)


def by_numpy_and_pandas(times, values, start, parameters):
    """One column of one window, with NaN for padding."""
    length, count, fill = (parameters[n] or 0 for n in ("time_window", "resample_to", "fill_gaps"))
    places = start + np.arange(count) * length // count
    series = pd.Series(values, times).dropna()
    own = series.loc[start : start + length - 1]
    series = pd.concat([series.loc[start - max(length, fill) + 1 : start - 1].tail(1), own])
    if series.empty:
        return np.full(count, np.nan)
    step = max(np.median(np.diff(own.index)) if len(own) > 1 else 0, length / count)
    is_real = abs(places[:, None] - series.index.to_numpy()).min(axis=1) <= step
    is_real |= places - pd.Series(series.index, series.index).reindex(places, method="ffill") < fill
    if parameters["interpolation"] == "previous":
        return np.where(is_real, series.reindex(places, method="ffill"), np.nan)
    return np.where(is_real, np.interp(places, series.index, series), np.nan)


@given(randoms)
def test_each_column_is_what_np_interp_or_ffill_gives_for_its_own_values(rng):
    times, values = any_rows(rng, empty=rng.choice([0, 0.3, 0.9]))
    parameters = any_windows(rng) | {"interpolation": rng.choice(["linear", "previous"])}
    for batch in rng.sample(batches := resample(rng, times, values, **parameters), 1) + batches[:2]:
        rows, *columns = (
            by_numpy_and_pandas(times, column, batch.start_time, parameters)
            for column in (np.ones(len(times)), *values.T)
        )
        assert batch.mask.tolist() == (rows == 1).tolist()
        expected = np.where(batch.mask[:, None], np.transpose(columns), -1)
        np.testing.assert_allclose(batch.data, expected)
        assert batch.spans.min(initial=np.inf) >= batch.start_time


@given(randoms)
def test_no_place_of_previous_changes_when_later_items_do(rng):
    times, values = any_rows(rng, empty=rng.choice([0, 0.3]))
    parameters, now = any_windows(rng) | {"interpolation": "previous"}, rng.randint(-100, 200)
    others = values + (times > now)[:, None]
    runs = (resample(rng, times, each, **parameters) for each in (values, others))
    for one, other in zip(*runs, strict=True):
        is_past = np.linspace(one.start_time, one.end_time, len(one.data), endpoint=False) <= now
        np.testing.assert_array_equal(one.data[is_past], other.data[is_past])
        assert one.mask.tolist() == other.mask.tolist()


@pytest.mark.parametrize(
    ("before", "first"),
    [
        ([frame(9, data=1.0)], 1),
        ([frame(9, data=1.0, flags=SEG)], -1),
        ([frame(8, data=1.0), marker(9, SEG)], -1),
        ([frame(-9, data=1.0), marker(-8, SEG)], -1),
        ([frame(9, data=np.float32(1))], -1),
    ],
)
def test_the_item_before_a_window_counts_unless_a_flag_or_another_layout_lies_between(
    before, first
):
    start = before[0].start_time // 10 * 10 + 10
    frames = [*before, frame(start + 4, data=2.0)]
    *_, batch = df.time_batch(frames, 10, resample_to=1, interpolation="previous", pad_value=-1)
    assert batch.data.tolist() == [first]


@given(randoms)
def test_whole_frames_give_the_batches_that_split_ones_do(rng):
    frames, time = [], rng.choice([0, -40, 7])
    for seq in range(rng.randint(1, 12)):
        count = rng.choice([1, 3, 8, 30])
        data = {"x": np.arange(count) + 100.0 * seq, "y": np.full((count, 2), float(seq))}
        data["y"][:, 0] = rng.choice([np.nan, seq])
        frames.append(df.Frame(data, time, time + 2 * count, flags=SEG * (rng.random() < 0.1)))
        time += 2 * count + rng.choice([0, 0, 0, 5, 40])
    parameters = any_windows(rng) | {"batch_dim": 0, "align": rng.choice(["clock", "stream"])}
    if parameters["align"] == "stream":
        parameters["fill_gaps"] = None
    whole, split = (df.time_batch(frames, **parameters, straddle=s) for s in ("keep", "split"))
    assert whole == split
    assert [each.spans.tolist() for each in whole] == [each.spans.tolist() for each in split]


@given(randoms)
def test_frames_that_overlap_lose_no_item(rng):
    count, step, align = (
        rng.choice([4, 9, 35]),
        rng.choice([1, 2, 3]),
        rng.choice(["clock", "stream"]),
    )
    starts = range(3, 100, count - step)
    frames = [df.Frame(np.arange(start, start + count), start, start + count) for start in starts]
    batches = df.time_batch(frames, 10, 0, resample_to=10, max_overlap=step, align=align)
    assert sum(batch.lengths.sum() for batch in batches) == count * len(frames)
    assert len({batch.start_time for batch in batches}) == len(batches)
    seen = np.concatenate([batch.data[batch.mask] for batch in batches])
    assert set(seen) == set(range(3, starts[-1] + count))


def test_packets_of_one_window_each_may_still_wobble():
    starts = [3, 101, 204, 300]
    frames = [df.Frame(np.arange(100.0), start, start + 100) for start in starts]
    batches = df.time_batch(frames, 100, 0, resample_to=100)
    assert [batch.lengths.tolist() for batch in batches] == [[97], [3, 99], [1, 96], [4, 100]]


def test_tensors_of_two_rates_keep_their_times_across_windows():
    data = {"fast": np.arange(30.0), "slow": np.arange(0.0, 30, 15)}
    batches = df.time_batch([df.Frame(data, 0, 30)], 10, 0, resample_to=2, pad_value=-1)
    assert [batch.data["slow"].tolist() for batch in batches] == [[0, 0], [15, 15], [15, -1]]
    assert [batch.data["fast"].tolist() for batch in batches] == [[0, 5], [10, 15], [20, -1]]


def test_bursts_are_warned_of_once_and_the_remedy_helps(caplog):
    bursts = [frame(50 * (n // 10) + n % 10 / 10, data=float(n)) for n in range(60)]
    df.time_batch(bursts[::10], 100, resample_to=20)
    assert all(each.mask.all() for each in df.time_batch(bursts, 100, resample_to=20, fill_gaps=60))
    assert not caplog.records
    df.time_batch(bursts, 100, resample_to=20)
    [record] = caplog.records
    assert "fill_gaps" in record.message
    assert "CountBatch" in record.message
