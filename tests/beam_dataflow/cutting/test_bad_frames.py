"""Each error, its message, and what becomes of the batch around the frame."""

import numpy as np
import pytest

import beam_dataflow as df
from tests.streams import EOS, SEG, frame, marker, spans


def cut(frames, *args, **kwargs):
    errors = []
    keyed = [("s", each) for each in frames]
    batches = df.time_batch(keyed, *args, **kwargs, on_error=lambda *error: errors.append(error))
    return [batch for _, batch in batches], errors


@pytest.mark.parametrize(
    ("bad", "settings", "cause"),
    [
        ([1, 2], {}, "expected a Frame"),
        (df.Frame(None, 2), {}, "neither data nor a flag"),
        (frame(3, 2), {}, "starts after it ends"),
        (frame(2, float("nan")), {}, "not a finite number"),
        (df.Frame([1], "2"), {}, "not a finite number"),
        (df.Frame([1], True), {}, "not a finite number"),
        (frame(2, 10**16), {}, "outside Beam's range"),
        (frame(2, 3, flags=4), {}, "has flags 4"),
        (frame(2, 3, flags=False), {}, "has flags False"),
        (frame(2, 3, seq=2**63), {}, "has seq"),
        (frame(2, 3, seq=0.0), {}, "has seq"),
        (frame(2, 3, [None]), {}, "object data"),
        (df.Frame([[1], [1, 2]], 2, 3), {}, "cannot make an array"),
        (frame(2, 3, 5), {"batch_dim": 0}, "no axis 0"),
        (frame(2, 3, np.arange(9)), {"max_batch_bytes": 64}, "raise max_batch_bytes (64)"),
        (frame(2, 30), {"time_window": -1, "max_duration": 9}, "longer than max_duration"),
        (frame(2, 3, np.uint8([1])), {"pad_to": 3, "pad_value": -1}, "cannot hold pad_value=-1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_frame_is_set_aside_and_the_batch_goes_on(bad, settings, cause):
    settings = {"time_window": 10, **settings}
    batches, [(element, error)] = cut([frame(0, 2), bad, frame(4, 6)], **settings)
    assert type(error) is df.InvalidFrameError
    assert str(error).startswith("stream 's': ")
    assert cause in str(error)
    assert element == ("s", bad)
    assert batches == cut([frame(0, 2), frame(4, 6)], **settings)[0]


@pytest.mark.parametrize("data", [np.float32([1]), [1, 2], {"x": [1]}], ids=repr)
def test_a_frame_unlike_the_first_is_a_mismatch(data):
    batches, [(_, error)] = cut([frame(0, 2), df.Frame(data, 2, 4), frame(4, 6)], 10)
    assert type(error) is df.MismatchError
    assert "frame [2, 4) ms" in str(error)
    assert "the first frame of its batch has int64 (1,)" in str(error)
    assert batches == [df.Frame([[0], [4]], 0, 6)]


def test_a_new_batch_may_have_a_new_shape():
    batches, errors = cut([frame(0, 2, flags=SEG), frame(2, 4, [1, 2])], 10)
    assert (len(batches), errors) == (2, [])


def test_an_overlap_names_the_remedy():
    _, [(_, error)] = cut([frame(965, 985), frame(980, 1000)], 1000)
    assert type(error) is df.OverlapError
    assert "[980, 1000) ms starts 5 ms before the frame before it ends ([965, 985) ms)" in str(
        error
    )
    assert "max_overlap=5" in str(error)
    assert not cut([frame(965, 985), frame(980, 1000)], 1000, max_overlap=5)[1]


@pytest.mark.parametrize("parameters", [{}, {"batch_dim": 0, "straddle": "split"}], ids=str)
def test_stamps_that_wobble_are_sent_to_count_batch(parameters):
    packets = [frame(t, t + 20, [2 * n, 2 * n + 1]) for n, t in enumerate([0, 22, 40, 58, 81])]
    with pytest.raises(df.OverlapError, match="wobble, use CountBatch") as raised:
        df.time_batch(packets, 100, **parameters)
    assert ("max_overlap" in str(raised.value)) == (not parameters)
    assert df.count_batch(packets, 10, batch_dim=0) == [frame(0, 101, np.arange(10))]


def test_max_overlap_with_split_is_sent_to_count_batch():
    with pytest.raises(ValueError, match="wobble, use CountBatch"):
        df.time_batch([], 100, 0, straddle="split", max_overlap=2)


@pytest.mark.parametrize(("shapes", "axis"), [([(160,), (80,)], 0), ([(2, 160), (2, 80)], 1)])
def test_packets_of_two_lengths_are_told_the_axis_to_join_along(shapes, axis):
    packets = [frame(20 * n, 20 * n + 20, np.full(shape, n)) for n, shape in enumerate(shapes)]
    with pytest.raises(df.MismatchError, match=f"give batch_dim={axis}"):
        df.time_batch(packets, 100)
    joined = np.concatenate([each.data for each in packets], axis)
    assert df.time_batch(packets, 100, axis) == [frame(0, 40, joined)]


def test_clock_windows_are_judged_apart():
    frames = [frame(8, 13), frame(11, 15)]
    assert not cut(frames, 10)[1]
    assert cut(frames, 10, align="stream")[1]


def test_of_two_frames_in_one_place_one_is_rejected_but_a_copy_is_not():
    batches, [(_, error)] = cut([frame(0, data=[1]), frame(0, data=[2]), frame(0, data=[1])], 10)
    assert "same times and seq" in str(error)
    assert batches == [df.Frame([[1]], 0)]


@pytest.mark.parametrize("data", [[None], [1, 2]], ids=["invalid", "mismatch"])
def test_the_flags_of_a_rejected_frame_still_act(data):
    batches, _ = cut([frame(0, 2), frame(2, 4, data, EOS), frame(4, 6)], 10)
    assert spans(batches) == [(0, 2, EOS), (4, 6, 0)]


def test_a_marker_never_overlaps():
    batches, errors = cut([frame(0, 4), marker(2, SEG)], 10)
    assert (spans(batches), errors) == ([(0, 4, SEG)], [])


def test_without_a_handler_a_bad_frame_raises_a_value_error():
    with pytest.raises(df.FrameError, match="the stream: frame") as raised:
        df.time_batch([frame(3, 2)], 10)
    assert isinstance(raised.value, ValueError)
