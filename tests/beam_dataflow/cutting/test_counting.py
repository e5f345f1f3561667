"""``CountBatch``'s rules, through its twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.testing.shuffling import deliveries
from tests.simulation import Simulation
from tests.streams import EOS, SEG, frame, marker, spans


def values(*arguments, **options):
    return [
        b.data.ravel().tolist() for b in df.count_batch(*arguments, **options) if not b.is_marker
    ]


def at(*times):
    return [frame(time) for time in times]


@given(st.lists(st.integers(1, 9), min_size=1), st.integers(1, 12), st.integers(0, 12))
def test_batches_are_slices_of_all_the_items_however_the_frames_overlap(sizes, size, stride):
    stride, items = min(stride, size), list(range(sum(sizes)))
    parts = np.split(items, np.cumsum(sizes)[:-1])
    frames = [frame(n, n + 3.5, part) for n, part in enumerate(parts)]
    step = stride or size
    starts = [0, *range(step, len(items) - size + step, step)]
    assert values(frames[::-1], size, stride, batch_dim=0) == [items[s : s + size] for s in starts]


def test_a_flag_closes_a_batch_and_nothing_is_carried_over():
    frames = [*at(0, 1, 2), frame(3, flags=SEG), *at(4, 5, 6), marker(7, EOS)]
    assert values(frames, 3, 1) == [[0, 1, 2], [1, 2, 3], [4, 5, 6]]
    assert spans(df.count_batch(frames, 3, 1))[1:] == [
        (1, 3, SEG),
        (4, 6, 0),
        (7, 7, EOS, "marker"),
    ]


def test_a_gap_closes_a_batch_without_a_flag_and_ends_the_carrying():
    assert values(at(0, 1, 2, 9, 10, 20), 3, 1, max_gap=5) == [[0, 1, 2], [9, 10], [20]]
    assert {batch.flags for batch in df.count_batch(at(0, 9), 3, max_gap=5)} == {0}


def test_the_timeout_counts_from_the_first_new_frame():
    assert values(at(0, 1, 2, 3, 50, 54, 55), 4, 3, 5) == [[0, 1, 2, 3], [3, 50, 54], [55]]


def test_a_short_batch_is_dropped_padded_or_kept():
    frames = [*at(0, 1), frame(2, flags=EOS)]
    assert values(frames, 2) == [[0, 1], [2]]
    dropped = df.count_batch(frames, 2, drop_remainder=True)
    assert spans(dropped) == [(0, 1, 0), (2, 2, EOS, "marker")]
    assert values(at(0, 1, 2), 2, drop_remainder=True) == [[0, 1]]
    full, short = df.count_batch(frames, 2, padding=True, pad_value=-1)
    assert short == df.Frame([[2], [-1]], 2, 2, flags=EOS)
    assert (full.mask.tolist(), short.mask.tolist()) == ([True, True], [True, False])


def test_two_different_frames_in_one_place_are_refused():
    with pytest.raises(df.OverlapError, match="same times and seq"):
        df.count_batch([frame(0, data=[1]), frame(0, data=[2])], 4)


@pytest.mark.parametrize(("option", "due"), [("timeout", 1030), ("max_gap", 1045)])
def test_the_watermark_closes_a_batch_that_waits_too_long(option, due):
    stream = Simulation(batch_size=9, **{option: 30})
    stream.send(frame(0, 5), stamp=1000)
    stream.send(frame(10, 15), stamp=1010)
    assert not stream.advance(due)
    assert spans(stream.advance(due + 1)) == [(0, 15, 0)]


@given(st.randoms(use_true_random=True), st.sampled_from([10, 5, 7]))
def test_frames_that_overlap_or_wobble_are_never_overtaken_in_streaming(rng, period):
    starts = [period * n + (rng.choice([-1, 0, 0, 1]) if period == 10 else 0) for n in range(40)]
    frames = [frame(start, start + 10, [n] * 3) for n, start in enumerate(starts)]
    stream = Simulation(batch_size=8, slide_stride=rng.choice([0, 5]), batch_dim=0)
    stream.play(deliveries(frames, rng.random(), 50, 2))
    assert stream.batches == df.count_batch(frames, 8, stream.settings.slide_stride, batch_dim=0)


def test_errors_and_warnings_point_to_the_right_remedy(caplog):
    with pytest.raises(df.OverlapError, match="use CountBatch"):
        df.time_batch([frame(0, 20), frame(19, 39)], 100, 0, straddle="split")
    df.time_batch(at(0, 4, 8), 10, pad_to=2)
    assert "resample_to" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        ((0,), {}, ValueError, "batch_size is not set"),
        ((2, 3), {}, ValueError, "slide_stride must be at most"),
        ((2.0,), {}, TypeError, "batch_size must be an int"),
        ((2,), {"hop": 1}, TypeError, "hop"),
    ],
)
def test_wrong_parameters_are_refused(arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        df.count_batch([], *arguments, **options)
