"""With ``hop`` on the clock, no window between a stream's first and last is left out."""

import numpy as np
import pytest
from hypothesis import given

import beam_dataflow as df
from tests.beam_dataflow.test_against_reference import (
    disordered,
    randoms,
    shuffled,
    with_and_without_shards,
)
from tests.beam_dataflow.test_fill_gaps import beam_windows
from tests.simulation import Simulation
from tests.streams import EOS, SEG, frame, marker, spans
from tests.worker import Worker


def sparse_stream(rng):
    """Its frames and parameters, and the times that each of Beam's windows holds."""
    length, offset = rng.randint(2, 12), rng.randint(-20, 20)
    hop, times = rng.randint(1, length), sorted(rng.sample(range(-60, 60), rng.randint(1, 30)))
    windows = {}
    for time in times:
        for start in beam_windows(time, length, hop, offset):
            windows.setdefault(start, []).append(time)
    parameters = {"time_window": length, "hop": hop, "offset": offset, "pad_to": 12}
    return [df.Frame(time, time) for time in times], parameters, sorted(windows.items())


def contents(batches):
    return [(batch.start_time, batch.data[batch.mask].tolist()) for batch in batches]


@given(randoms)
def test_the_plain_function_gives_beams_windows_from_a_first_to_a_last(rng):
    frames, parameters, windows = sparse_stream(rng)
    anchored = [each for each in windows if each[1][0] < each[0] + parameters["hop"]]
    last = next(each for each in anchored if frames[-1].start_time in each[1])
    expected = windows[windows.index(anchored[0]) : windows.index(last) + 1]
    assert contents(df.time_batch(shuffled(rng, frames), **parameters)) == expected


@with_and_without_shards
@given(rng=randoms)
def test_the_test_worker_also_gives_the_windows_that_hold_the_last_frames(rng, shards):
    frames, parameters, windows = sparse_stream(rng)
    worker = Worker(**parameters, **shards)
    worker.play(disordered(rng, [("a", each) for each in frames]))
    expected = [each for each in windows if each[0] + parameters["hop"] > frames[0].start_time]
    assert contents(batch for _, batch in worker.finish()) == expected
    assert not worker.behind


@pytest.mark.parametrize(
    ("end", "last"),
    [
        ([], [(40, 0)]),
        ([marker(47, SEG)], [(40, SEG)]),
        ([marker(70, EOS)], [(40, 0), (70, EOS)]),
        ([frame(43, flags=SEG), frame(97)], [(40, SEG), (95, 0)]),
    ],
)
def test_a_flag_goes_on_the_last_window_and_the_next_frame_is_a_first_again(end, last):
    batches = df.time_batch([frame(7), frame(42), *end], 10, hop=5, pad_to=4)
    assert [(batch.start_time, batch.flags) for batch in batches] == [(5, 0), (35, 0), *last]


@pytest.mark.parametrize("watermark", [0, 14])
def test_in_the_simulation_a_marker_gives_the_same_windows_whenever_it_arrives(watermark):
    frames = [frame(time) for time in range(10)]
    stream = Simulation(10, hop=2)
    stream.send(*frames)
    stream.advance(watermark)
    stream.send(marker(15, EOS))
    stream.finish()
    assert spans(stream.batches) == [(0, 9, 0), (2, 9, 0), (4, 9, 0), (15, 15, EOS, "marker")]
    bounded = df.time_batch([*frames, marker(15, EOS)], 10, hop=2)
    assert spans(bounded) == [(0, 9, 0), (15, 15, EOS, "marker")]


def test_in_the_simulation_a_silent_stream_catches_up_by_many_windows_in_a_bundle():
    stream = Simulation(1000, hop=1)
    stream.send(frame(0), frame(999))
    assert len(stream.advance(20_000, rounds=40)) == 1000


@pytest.mark.parametrize("align", ["clock", "stream"])
def test_the_items_of_two_frames_over_the_same_time_are_all_carried(align):
    frames = [
        df.Frame(np.arange(6), 0, 6),
        df.Frame(np.arange(6, 10), 6, 10),
        df.Frame(-np.arange(6, 10), 6, 10, seq=1),
        df.Frame(np.arange(10, 18), 10, 18),
    ]
    batches = df.time_batch(frames, 10, 0, straddle="split", hop=4, align=align)
    assert batches[2].data.tolist() == [8, 9, -8, -9, *range(10, 18)]
