"""``beam_dataflow.testing``."""

import numpy as np
import pytest
from apache_beam.testing.util import BeamAssertException, assert_that

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.testing.shuffling import deliveries
from tests.engines import BUNDLE_BASED
from tests.streams import SEG, frame

EXPECTED = [("s", frame(0, 5, [1, 2, 3])), ("s", frame(5, 10))]


@pytest.mark.parametrize(
    ("first", "text"),
    [
        (
            frame(0, 5, [1, 9, 3]),
            "[0, 5) ms: data differs in 1 of 3 values, first at [1]: 9, expected 2",
        ),
        (frame(0, 5, np.int8([1, 2, 3])), "data is int8 (3,), expected int64 (3,)"),
        (frame(0, 6, [1, 2, 3], SEG), "end_time is 6, expected 5; flags are SEG, expected 0"),
        (frame(0, 5, [1, 2, 3], meta="x"), "meta is 'x', expected None"),
        (frame(20, 25), "stream 's': missing Frame(int64([1, 2, 3]), 0, 5)"),
        (frame(5, 10), "stream 's': unexpected Frame(int64([5]), 5, 10)"),
    ],
    ids=range(6),
)
def test_the_matcher_says_which_batch_differs_and_how(first, text):
    equal_to_batches(EXPECTED)(EXPECTED[::-1])
    with pytest.raises(BeamAssertException) as raised:
        equal_to_batches(EXPECTED)([("s", first), EXPECTED[1]])
    assert text in str(raised.value)


def test_the_matcher_compares_the_spans_that_the_twin_gives():
    expected = df.time_batch([frame(0, 2, [1]), frame(2, 5, [2])], 5, 0)
    with pytest.raises(BeamAssertException, match="spans"):
        equal_to_batches(expected)(df.time_batch([frame(0, 5, [1, 2])], 5, 0))


@pytest.mark.parametrize("time_window", [-1, 20])
def test_assert_that_sees_what_the_end_of_a_test_stream_releases(time_window):
    frames = [(key, frame(t, t + 4, flags=key * SEG)) for key in (0, 1) for t in range(0, 50, 5)]
    with BUNDLE_BASED.pipeline(streaming=True) as p:
        transform = df.TimeBatch(time_window, align="stream").with_exception_handling()
        batches, _ = p | ShuffledTestStream(frames) | transform
        assert_that(batches, equal_to_batches(df.time_batch(frames, time_window, align="stream")))


def test_a_test_stream_is_seeded_out_of_order_and_under_a_true_watermark():
    frames = [frame(time, time + 5) for time in range(0, 500, 5)]
    script = list(deliveries(frames, 1, 50, 4))
    assert script == list(deliveries(frames, 1, 50, 4)) != list(deliveries(frames, 2, 50, 4))
    sent = [each for bundle in script for each, _ in bundle.elements]
    assert sent != frames == sorted(sent, key=lambda each: each.start_time)
    for number, bundle in enumerate(script[:-1], 1):
        to_come = min(stamp for later in script[number:] for _, stamp in later.elements)
        assert bundle.watermark == to_come - 1000


@pytest.mark.parametrize("wrong", [{"disorder": -1}, {"bundle_size": 0}], ids=repr)
def test_a_test_stream_refuses_wrong_arguments(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        ShuffledTestStream([], **wrong)


def test_the_matcher_takes_tolerances_for_floats():
    expected, near = [df.Frame([100.0, 0.0], 0)], [df.Frame([100.01, 1e-9], 0)]
    equal_to_batches(expected, rtol=1e-3, atol=1e-8)(near)
    for options in ({}, {"rtol": 1e-3}, {"atol": 1e-8}):
        with pytest.raises(Exception, match="data differs"):
            equal_to_batches(expected, **options)(near)
