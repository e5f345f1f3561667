"""``TimeBatcher`` and ``CountBatcher``. There is no engine."""

import gc
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.beam_dataflow.test_against_reference import (
    any_parameters,
    as_output,
    examples,
    good_stream,
)
from tests.reference import outcome_of
from tests.streams import EOS, SEG, frame, in_blocks, marker, spans

GOLDEN = Path(__file__).parent.parent / "golden" / "batcher-1.hex"
YEAR = 365 * 86_400_000


def batcher_of(**parameters):
    return (df.CountBatcher if "batch_size" in parameters else df.TimeBatcher)(**parameters)


def ignore(element, error):
    pass


def pushed(batcher, *elements):
    return [batch for element in elements for batch in batcher.push(element)]


def start_of(value):
    return np.max(value.start_times) if isinstance(value, df.FrameBlock) else value.start_time


@examples(4)
@given(st.randoms(use_true_random=True))
def test_frames_whose_disorder_is_within_max_delay_follow_the_model(rng):
    parameters = any_parameters(rng) | {"max_delay": (delay := rng.choice([0, 5, 50]))}
    streams, elements = {}, []
    for key in ("a", ("b", 1)):
        # A marker or an instant is late if a gapless batch has left before it comes.
        frames = [each for each in good_stream(rng, parameters) if not each.is_marker]
        streams[key] = frames = [each for each in frames if each.end_time > each.start_time + 0.01]
        values = in_blocks(rng, frames) if not delay and rng.random() < 0.3 else frames
        elements += [(key, each) for each in values]
    elements.sort(key=lambda each: start_of(each[1]) + rng.uniform(0, delay))
    batcher, outputs = batcher_of(**parameters, on_error=ignore), []
    for element in elements:
        outputs += batcher.push(element)
        if rng.random() < 0.1:
            batcher = pickle.loads(pickle.dumps(batcher))
    outputs += batcher.flush()
    for key, frames in streams.items():
        found = [as_output(batch, parameters) for owner, batch in outputs if owner == key]
        assert found == outcome_of(frames, parameters, False).outputs
    assert not batcher._by_key


def test_a_batch_leaves_when_its_own_streams_newest_frame_is_max_delay_past_it():
    batcher = df.TimeBatcher(10, max_delay=5)
    assert not pushed(batcher, ("a", frame(3)), ("other", frame(500)), ("other", frame(600)))[1:]
    assert not pushed(batcher, ("a", frame(14)), ("a", frame(9)))
    assert pushed(batcher, ("a", frame(15))) == [("a", df.Frame([[3], [9]], 3, 9))]


def test_a_gapless_batch_leaves_at_once():
    batcher = df.TimeBatcher(10, max_delay=5)
    assert len(pushed(batcher, frame(0, 10), frame(10, 16), frame(16, 18))) == 1
    assert spans(pushed(batcher, frame(18, 20))) == [(10, 20, 0)]


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_a_count_leaves_when_its_last_gap_is_filled(drop_remainder):
    batcher = df.CountBatcher(4, drop_remainder=drop_remainder, max_delay=100)
    pushed(batcher, *[frame(t, t + 10) for t in range(0, 200, 10)])
    assert not pushed(batcher, frame(200, 210), frame(220, 230), frame(230, 240))
    assert spans(pushed(batcher, frame(210, 220))) == [(200, 240, 0)]


@pytest.mark.parametrize("time_window", [-1, 100])
@pytest.mark.parametrize(
    "last", [frame(7, flags=SEG), marker(7, SEG), df.FrameBlock([[6], [7]], [6, 7], flags=SEG)]
)
def test_a_flag_releases_its_batch_at_once(time_window, last):
    batcher = df.TimeBatcher(time_window)
    assert [batch.flags for batch in pushed(batcher, frame(0), last)] == [SEG]
    assert spans(df.TimeBatcher(time_window).push(frame(3, flags=EOS))) == [(3, 3, EOS)]


def test_so_does_that_of_a_frame_that_is_split_over_several_windows():
    batches = df.TimeBatcher(10, 0, straddle="split").push(frame(0, 25, np.arange(25), SEG))
    assert spans(batches) == [(0, 10, 0), (10, 20, 0), (20, 25, SEG)]


@pytest.mark.parametrize("at", [0, 5])
@pytest.mark.parametrize("cut", [{"time_window": 10}, {"time_window": 10, "align": "stream"}])
def test_one_frame_far_ahead_makes_no_frame_late(at, cut):
    frames = [frame(time) for time in range(0, 50, 2)]
    frames.insert(at, frame(YEAR))
    batcher = df.TimeBatcher(**cut)
    early = pushed(batcher, *frames)
    assert len(early) == 4
    assert early + batcher.flush() == df.time_batch(frames, **cut)


def test_a_jump_that_the_next_frame_confirms_moves_the_watermark():
    batcher = df.TimeBatcher(10)
    assert not pushed(batcher, frame(0), frame(1), frame(YEAR), frame(YEAR))
    assert spans(batcher.push(frame(YEAR + 1))) == [(0, 1, 0)]


def test_advance_closes_the_batches_of_silent_streams_and_forgets_idle_ones():
    batcher = df.TimeBatcher(10, max_delay=5, idle_time=100)
    pushed(batcher, ("a", frame(3)), ("b", frame(4)))
    assert not batcher.advance(14)
    assert [key for key, _ in batcher.advance(15)] == ["a", "b"]
    assert not batcher.advance(100) and len(batcher._by_key) == 2
    assert not batcher.advance(200) and not batcher._by_key
    with pytest.raises(ValueError, match="milliseconds or a datetime"):
        batcher.advance("noon")


def test_flush_ends_one_stream_or_all_and_the_batcher_starts_afresh():
    batcher = df.CountBatcher(5)
    elements = [(key, frame(3)) for key in (1, 1.0, None, ("a", 1))]
    for _ in range(2):
        pushed(batcher, *elements)
        assert [[repr(k) for k, _ in batcher.flush(key)] for key in (np.int64(1), None, "b")] == [
            ["1"],
            ["None"],
            [],
        ]
        assert [key for key, _ in batcher.flush()] == [1.0, ("a", 1)]
        batcher.advance(YEAR)
        batcher.flush()


def test_a_call_that_raises_loses_no_batch():
    batcher = df.TimeBatcher(10)
    pushed(batcher, frame(0, 4), frame(3, 5))
    with pytest.raises(df.OverlapError, match="next call returns the 1 finished"):
        batcher.push(frame(12, 14))
    with pytest.raises(df.LateFrameError):
        batcher.push(frame(5, 6))
    with pytest.raises(df.InvalidFrameError):
        batcher.push("no frame")
    assert spans(pickle.loads(pickle.dumps(batcher)).flush()) == [(0, 4, 0), (12, 14, 0)]


def test_on_error_gets_each_bad_frame():
    errors = []
    batcher = df.TimeBatcher(10, on_error=lambda element, error: errors.append(element))
    block = df.FrameBlock([[1], [2], [3]], [0, 5, 6], [1, 4, 2])
    assert spans(batcher.push(block) + batcher.flush()) == [(0, 1, 0)]
    assert errors == [df.Frame([2], 5, 4), df.Frame([3], 6, 2)]


def test_a_producer_may_reuse_its_buffer_and_its_meta():
    batcher, data, meta = df.TimeBatcher(10), np.zeros(1), {"n": [0]}
    for time in range(2):
        data[0] = meta["n"][0] = time
        batcher.push(df.Frame(data, time, meta=meta))
    [batch] = batcher.flush()
    assert (batch.data.tolist(), batch.metas) == ([[0], [1]], [{"n": [0]}, {"n": [1]}])


def test_nothing_is_kept_of_frames_and_streams_that_have_left():
    batcher = df.TimeBatcher(10, hop=5, on_error=ignore)

    def blocks_after(numbers):
        for n in numbers:
            pushed(batcher, ("long", frame(n, n + 1)), (n, frame(n)), (-n - 1, frame(n, 0.0 - 1)))
            batcher.flush(n)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(500))
    assert blocks_after(range(500, 3000)) < before + 500


def half_way():
    batcher = df.TimeBatcher(10, 0, hop=5, straddle="split", max_delay=3)
    pushed(batcher, *[("a", frame(t, t + 4, [t, t + 2], meta={"t": t})) for t in (0, 4, 8, 16)])
    return batcher


def test_a_pickle_of_each_format_goes_on():
    last = ("a", frame(12, 16, [12, 14]))
    stored, fresh = pickle.loads(bytes.fromhex(GOLDEN.read_text())), half_way()
    expected = fresh.push(last) + fresh.flush()
    assert [batch.data.tolist() for _, batch in expected] == [
        [6, 8, 10, 12, 14],
        [10, 12, 14, 16, 18],
    ]
    assert stored.push(last) + stored.flush() == expected
    assert stored.__getstate__().keys() == fresh.__getstate__().keys()


def test_a_pickle_names_no_inner_class_and_a_later_format_is_refused():
    assert pickle.dumps(half_way()).count(b"beam_dataflow") == 1
    with pytest.raises(ValueError, match="pickled in format 2"):
        half_way().__setstate__({"format": 2})
