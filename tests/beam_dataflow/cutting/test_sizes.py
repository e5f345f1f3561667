"""``max_batch_bytes`` never changes a batch that is to have a fixed size."""

import numpy as np
import pytest
from hypothesis import given

import beam_dataflow as df
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.settings import Settings
from tests.beam_dataflow.test_against_reference import randoms, shuffled, with_and_without_shards
from tests.streams import SEG, frame, random_frames, random_settings, twin_of
from tests.worker import Worker

FRAMES = [frame(time, time + 1) for time in range(12)]


def values(batches):
    return [batch.data.ravel().tolist() for batch in batches]


@pytest.mark.parametrize(
    "parameters",
    [{"batch_size": 4, "drop_remainder": True}, {"time_window": 4, "resample_to": 2}],
)
def test_the_error_names_the_limit_and_raising_it_gives_whole_batches(parameters):
    with pytest.raises(df.InvalidFrameError, match=r"\[3, 4\) ms .* Raise max_batch_bytes \(24\)"):
        twin_of(FRAMES, **parameters, max_batch_bytes=24)
    batches = twin_of(FRAMES, **parameters, max_batch_bytes=32)
    assert [batch.spans[:, 0].tolist() for batch in batches] == np.arange(12).reshape(3, 4).tolist()


@pytest.mark.parametrize(
    ("stride", "expected", "too_much"),
    [
        (0, [[0, 1, 2], [4, 5, 6], [8, 9, 10]], [3, 7, 11]),
        (2, [[0, 1, 2], [2, 4, 5], [4, 5, 6], [6, 8, 9], [8, 9, 10]], [3, 7, 11]),
    ],
)
def test_frames_that_do_not_fit_still_count_and_are_in_no_batch(stride, expected, too_much):
    rejected = []
    batches = df.count_batch(
        FRAMES,
        4,
        stride,
        drop_remainder=True,
        max_batch_bytes=24,
        on_error=lambda each, _: rejected.append(each.start_time),
    )
    assert (values(batches), rejected) == (expected, too_much)


@given(randoms)
def test_the_limit_moves_no_batch(rng):
    while not {"batch_size", "resample_to"} & (parameters := random_settings(rng)).keys():
        pass
    parameters |= {"max_batch_bytes": 10**6, "padding": False} if "padding" in parameters else {}
    frames = shuffled(rng, random_frames(rng, parameters))

    def outlines(limit):
        batches = twin_of(frames, **parameters | {"max_batch_bytes": limit}, on_error=print)
        return [(batch.window_end, batch.flags, batch.is_marker) for batch in batches]

    assert outlines(100 if "batch_size" in parameters else 200) == outlines(10**6)


def test_a_frame_that_does_not_fit_is_rejected_at_once_and_its_bytes_are_not_held():
    settings = Settings(batch_size=1000, max_batch_bytes=24)
    cutter, block = Cutter(rule_for(settings)), df.FrameBlock(np.arange(100), np.arange(100))
    [outcome] = cutter.cut(Checker(settings).check("s", block, 0, None)[0], is_all=False)
    assert len(outcome.rejections) == 97
    assert sum(each.layout.nbytes for each in cutter.held.frames) == 24


def test_a_window_that_closes_early_is_no_remainder():
    frames = [*FRAMES[:9], frame(9, 10, flags=SEG)]
    batches = df.time_batch(frames, 10, drop_remainder=True, max_batch_bytes=32)
    assert values(batches) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


@with_and_without_shards
def test_on_the_test_worker_the_limit_may_be_raised_on_a_restore(shards):
    worker = Worker(batch_size=4, max_batch_bytes=24, **shards)
    worker.send(*[("s", each) for each in FRAMES[:4]])
    worker.restart(batch_size=4, max_batch_bytes=32, **shards)
    worker.send(*[("s", each) for each in FRAMES[4:]])
    assert values(batch for _, batch in worker.finish()) == np.arange(12).reshape(3, 4).tolist()
    assert not worker.rejected


def test_the_marker_for_a_last_frame_that_did_not_fit_has_its_meta():
    frames = [
        frame(0, 1, [1, 2]),
        frame(1, 2, [3, 4]),
        frame(2, 3, [5, 6], df.FlowFlag.EOS, meta="a"),
    ]
    cut = df.time_batch(frames, 7, 0, True, resample_to=2, max_batch_bytes=32, on_error=print)
    assert cut == [df.Frame(None, 3, flags=df.FlowFlag.EOS, meta="a")]
