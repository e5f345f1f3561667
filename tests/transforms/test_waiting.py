"""How long a step waits for the steps before it. The engine is tests.worker, in a chain."""

import random

import apache_beam as beam
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from tests.chains import NOW, Step
from tests.engines import BUNDLE_BASED
from tests.models import flush
from tests.nodes import node
from tests.streams import EOS, SEG, frame
from tests.transforms.test_chains import Job

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
IDLE = 10 * MINUTE


def cut(time_window=None, **parameters):
    return Step("cut", ({"time_window": time_window} if time_window else {}) | parameters)


def model(**parameters):
    return Step("model", parameters)


def job_of(*steps):
    return Job(steps, random.Random(0))


def send(job, *frames):
    for each in frames:
        job.play([([(("s", each), 1000 * each.start_time)], 1000 * each.start_time)])


@pytest.mark.parametrize(
    ("before", "given", "waits"),
    [
        ([cut(1000, max_delay=5000)], 0, 1000),
        ([cut(1000), Step("map"), model(), Step("function")], 300, 1000),
        ([cut(1000)], 4000, 4000),
        ([cut(1000, align="stream")], 0, 1000 + IDLE),
        ([cut(1000, align="stream", idle_time=50)], 0, 1050),
        ([cut(1000, align="stream", max_gap=200)], 0, 1200),
        ([cut(-1, max_gap=200, max_duration=3000)], 0, 3200),
        ([cut(batch_size=5, timeout=700)], 0, 700),
        ([model(finish=flush, idle_time=50)], 0, 50),
        ([cut(-1), cut(100, max_delay=9000)], 0, 100),
        ([cut(-1)], 9000, 9000),
    ],
)
def test_clock_windows_wait_for_as_long_as_earlier_steps_may_hold_a_frame(before, given, waits):
    assert job_of(*before, cut(HOUR, max_delay=given)).stages[-1].max_delay == waits


@pytest.mark.parametrize(
    ("before", "remedy"),
    [
        ([cut(-1, max_gap=5)], r"TimeBatch\(-1\) max_gap and max_duration"),
        ([cut(-1, max_duration=5), model(idle_time=5)], "max_gap and max_duration"),
        (
            [cut(batch_size=5, max_gap=5), Step("map"), cut(10, align="stream")],
            "CountBatch a timeout",
        ),
    ],
)
def test_without_a_bound_they_are_refused_with_the_arguments_to_give(before, remedy):
    with pytest.raises(ValueError, match=f"{remedy}.* max_delay"):
        job_of(*before, cut(1000))


@pytest.mark.parametrize("streaming", [False, True])
def test_bounded_input_needs_no_bound(streaming, sink):
    frames = [frame(time, time + 10, flags=SEG * (time % 70 == 0)) for time in range(0, 300, 10)]
    with BUNDLE_BASED.pipeline(streaming=streaming) as p:
        segments = p | beam.Create(frames[::-1]) | "Segments" >> df.TimeBatch(-1, 0)
        segments | df.TimeBatch(100, 0) | sink.write()
    expected = df.time_batch(df.time_batch(frames, -1, 0), 100, 0)
    assert sorted(sink.elements(), key=lambda batch: batch.start_time) == expected


def test_a_sequence_ends_idle_time_and_a_window_after_its_last_window():
    job = job_of(cut(HOUR), model(finish=lambda _: [0]))
    send(job, frame(5, 10))
    job.advance(2 * HOUR + IDLE - 1)
    assert len(job.outputs) == 1
    job.advance(2 * HOUR + IDLE + 1)
    assert len(job.outputs) == 2


@pytest.mark.parametrize(("idle_time", "results"), [({}, 1), ({"idle_time": IDLE}, 2)])
def test_after_a_count_it_ends_only_for_an_idle_time_that_was_given(idle_time, results):
    job = job_of(cut(batch_size=1), model(finish=lambda _: [0], **idle_time))
    send(job, frame(NOW, NOW + 10))
    job.advance(NOW + 30 * DAY)
    assert (len(job.outputs), len(job.finish())) == (results, 2)


@pytest.mark.parametrize("before", [cut(-1), cut(batch_size=9), cut(HOUR)])
def test_a_stream_that_a_flag_has_ended_is_forgotten_after_ten_minutes(before):
    job = job_of(before, model())
    send(job, frame(0, HOUR - 10), frame(HOUR - 10, HOUR, flags=EOS))
    job.advance(HOUR + IDLE - 1)
    assert job.stages[1].worker.stored_bytes
    job.advance(HOUR + IDLE + 1)
    assert not job.stages[1].worker.stored_bytes


def test_a_partner_from_a_slower_step_is_waited_for(sink):
    frames = [frame(time, time + 100) for time in range(0, 3000, 100)]
    with BUNDLE_BASED.pipeline(streaming=True) as p:
        live = p | ShuffledTestStream(frames, disorder=0, bundle_size=1)
        quick = live | beam.Filter(lambda each: each.start_time % 1000 == 0)
        slow = live | df.TimeBatch(1000, 0).with_exception_handling()
        pairing = node(lambda a, b: [len(a), len(b)], None, None).with_exception_handling()
        ((quick, slow.good) | pairing).good | sink.write()
    assert [result.data for result in sink.elements()] == [[1, 10]] * 3
