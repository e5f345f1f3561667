"""``fill_gaps`` gives every window, on every path."""

import random

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.transforms import window
from apache_beam.utils.timestamp import Timestamp
from hypothesis import given

import beam_dataflow as df
from beam_dataflow.times import END_OF_TIME
from tests import edge_streams
from tests.beam_dataflow.test_against_reference import (
    any_parameters,
    as_output,
    assert_function_as_modelled,
    disordered,
    examples,
    frames_or_blocks,
    good_stream,
    live_parameters,
    randoms,
    short_stream,
    with_and_without_shards,
)
from tests.reference import LiveStream
from tests.simulation import Simulation
from tests.streams import EOS, SEG, frame, marker, random_frames, spans
from tests.worker import Worker


def filling(rng, any_settings=any_parameters):
    while (parameters := any_settings(rng)).get("align") != "clock":
        pass
    return parameters | {"fill_gaps": rng.choice([0, 1, 7, 30, 100])}


def until_long_after(frames):
    """A live stream is filled as a bounded one is that ends with a marker long after."""
    return [*frames, marker(max(each.end_time for each in frames) + 1000, EOS)]


def beam_windows(time, length, hop, offset):
    size, period, shift = (Timestamp(micros=1000 * ms) for ms in (length, hop, offset))
    windows = window.SlidingWindows(size - Timestamp(0), period - Timestamp(0), shift)
    if hop == length:
        windows = window.FixedWindows(size - Timestamp(0), shift)
    context = beam.transforms.window.WindowFn.AssignContext(Timestamp(micros=1000 * time))
    return [each.start.micros // 1000 for each in windows.assign(context)]


@given(randoms)
def test_the_windows_are_beams_and_those_that_start_early_in_a_silence(rng):
    length, offset, fill = rng.randint(1, 12), rng.randint(-20, 20), rng.choice([0, 1, 5, 30])
    hop, times = rng.randint(1, length), sorted(rng.sample(range(-60, 60), rng.randint(1, 12)))
    expected = {}
    for time in times:
        for start in beam_windows(time, length, hop, offset):
            expected.setdefault(start, []).append(time)
    for start in range(times[0], times[-1]):
        silence = start - max(time for time in times if time <= start)
        if (start - offset) % hop == 0 and silence < fill:
            expected.setdefault(start, [])
    frames = [df.Frame(time, time) for time in rng.sample(times, len(times))]
    batches = df.time_batch(frames, length, hop=hop, offset=offset, fill_gaps=fill, pad_to=12)
    found = [(batch.start_time, batch.data[batch.mask].tolist()) for batch in batches]
    assert found == sorted(expected.items())


@examples(4)
@given(randoms)
def test_the_plain_function_follows_the_model(rng):
    parameters = filling(rng)
    frames = short_stream(rng, parameters)
    assert_function_as_modelled(frames, frames_or_blocks(rng, frames), parameters)


@with_and_without_shards
@given(rng=randoms)
def test_the_test_worker_gives_the_bounded_batches_and_fills_the_end(rng, shards):
    parameters = filling(rng) | {"idle_time": rng.choice([0, 600_000])}
    frames = rng.choice([good_stream, random_frames])(rng, parameters)
    worker = Worker(**parameters, **shards, trouble=lambda: rng.choice([None] * 5 + ["fail"]))
    worker.play(disordered(rng, [("a", each) for each in frames_or_blocks(rng, frames)]))
    *expected, last = df.time_batch(until_long_after(frames), **parameters, on_error=print)
    batches = [batch for _, batch in worker.finish()]
    assert last.is_marker
    assert batches == expected
    assert [as_output(b, {}) for b in batches] == [as_output(b, {}) for b in expected]


@with_and_without_shards
@examples(0.3)
@given(rng=randoms)
def test_each_window_leaves_the_test_worker_in_the_millisecond_that_the_manual_gives(rng, shards):
    parameters, lag = filling(rng, live_parameters), rng.choice([0, 3, 15])
    frames = edge_streams.live_frames(rng, parameters)
    worker = Worker(**parameters, **shards)
    for now in range(frames[0].start_time, frames[-1].end_time + 200):
        if arriving := [each for each in frames if each.start_time == now]:
            worker.send(*[("a", each) for each in arriving])
            so_far = [each for each in frames if each.start_time <= now]
            model = LiveStream(until_long_after(so_far), parameters)
        worker.advance(now - lag)
        assert len(worker.outputs) == model.count_left_at(now - lag)


def test_an_empty_batch_has_its_windows_times_and_the_last_frames_form():
    data = {"x": np.ones((2, 3), np.float32), "y": np.ones((2, 3), np.int8)}
    frames = [df.Frame(data, 0, 4, meta="m", seq=5), df.Frame(data, 20, 24)]
    _, empty, _ = df.time_batch(frames, 10, 1, fill_gaps=10)
    nothing = {name: tensor[:, :0] for name, tensor in data.items()}
    assert empty == df.Frame(nothing, 10, 20, meta="m")
    assert not empty.is_marker
    assert (empty.spans.shape, len(empty.lengths), empty.metas) == ((0, 2), 0, [])


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (12, [(7, 7, 0), (7, 7, SEG)]),
        (15, [(7, 7, 0), (7, 7, 0), (15, 15, SEG, "marker")]),
        (24, [(7, 7, 0), (7, 7, 0), (10, 20, 0), (24, 24, SEG, "marker")]),
    ],
)
def test_a_marker_flags_the_last_batch_only_inside_its_window(time, expected):
    batches = df.time_batch([frame(7), marker(time, SEG), frame(95)], 10, hop=5, fill_gaps=500)
    assert spans(batches) == [*expected, (95, 95, 0), (95, 95, 0)]


def test_in_the_simulation_a_frame_of_an_empty_batch_that_has_left_is_late():
    stream = Simulation(10, fill_gaps=100)
    stream.send(frame(3))
    assert spans(stream.advance(25)) == [(3, 3, 0), (10, 20, 0)]
    stream.send(frame(19), frame(21))
    [(late, error)] = stream.errors
    assert late == frame(19)
    assert "the batch [10, 20) ms" in str(error)
    assert spans(stream.advance(30)) == [(21, 21, 0)]


def test_in_the_simulation_a_silence_needs_no_more_state_and_ends_with_none():
    stream, sizes = Simulation(10, fill_gaps=5000, idle_time=0), []
    stream.send(frame(3))
    for watermark in (1000, 5000):
        stream.advance(watermark)
        sizes.append(sum(len(value) for bag in stream.bags for value in bag.values))
    assert sizes[1] <= 1.1 * sizes[0]
    stream.advance(6000)
    assert len(stream.batches) == 501
    assert stream.is_forgotten


def test_in_the_simulation_a_silent_stream_catches_up_by_many_windows_in_a_bundle():
    stream = Simulation(10, fill_gaps=10_000)
    stream.send(frame(3))
    assert len(stream.advance(20_000, rounds=40)) == 1001


def test_a_frame_whose_empty_windows_would_leave_beams_range_is_invalid():
    with pytest.raises(df.InvalidFrameError, match="outside Beam's range"):
        df.time_batch([frame(END_OF_TIME // 1000 - 50)], 10, fill_gaps=100)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"fill_gaps": -1}, "fill_gaps must be 0 or more"),
        ({"fill_gaps": 0, "align": "stream"}, "fill_gaps needs windows on the clock"),
        ({"fill_gaps": 200_001, "hop": 2}, "fill_gaps must be at most 200000"),
    ],
)
def test_wrong_values_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        df.time_batch([], 10, **parameters)


def test_the_longest_silence_is_filled():
    frames = random.sample([frame(0), frame(10**9)], 2)
    assert len(df.time_batch(frames, 1, fill_gaps=100_000)) == 100_001
