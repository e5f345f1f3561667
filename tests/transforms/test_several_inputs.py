"""``TimeBatch`` with a dict of inputs, and ``offset``. The engine is FnApiRunner."""

import datetime
import random

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.transforms.window import FixedWindows, SlidingWindows, WindowFn
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.engines import FN_API, Sink, counters
from tests.nodes import node
from tests.streams import EOS, SEG, frame, marker
from tests.worker import Worker


@pytest.fixture(params=[False, True], ids=["bounded", "streaming"])
def run(request, tmp_path):
    def run(inputs, transform, keys=None):
        good, bad = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
        with FN_API.pipeline(streaming=request.param) as p:
            sources = {
                name: p
                | name >> beam.Create([(keys[name] if keys else "s", f) for f in frames[::-1]])
                for name, frames in inputs.items()
            }
            outputs = sources | transform
            if isinstance(outputs, tuple):
                outputs, letters = outputs
                letters | "Bad" >> bad.write()
            outputs | "Good" >> good.write()
        run.counts, run.letters = counters(p.result), bad.elements()
        records = sorted(good.records(), key=lambda record: record[2])
        run.windows = [window for _, _, window, _ in records]
        return [batch for (_, batch), *_ in records]

    return run


def test_a_batch_has_every_inputs_data_times_and_flags(run):
    acc = [frame(t, t + 2, {"x": [t], "y": [-t]}, meta="acc") for t in (4, 6)]
    gyro = [frame(3, 5), frame(9, 11, flags=SEG), marker(40, EOS)]
    batch, passed = run({"acc": acc, "gyro": gyro}, df.TimeBatch(10, 0, offset=2))
    data = {"acc.x": np.array([4, 6]), "acc.y": np.array([-4, -6]), "gyro": np.array([3, 9])}
    assert batch == df.Frame(data, 3, 11, flags=SEG, meta="acc")
    assert (batch.spans.tolist(), passed) == ([[4, 6], [6, 8]], marker(40, EOS))
    assert run.windows == [(2, 12), (32, 42)]
    assert "function_calls" not in run.counts


def test_the_mask_is_true_where_every_input_is_real(run):
    inputs = {"a": [frame(0), frame(1), frame(3)], "b": [frame(1), frame(2), frame(3)]}
    [batch] = run(inputs, df.TimeBatch(4, pad_to=4))
    assert batch.mask.tolist() == [False, True, False, True]


RAGGED = {"acc": [frame(0), frame(10), frame(20)], "gyro": [frame(10)]}


def test_a_window_that_an_input_lacks_is_counted_logged_and_left_out(run, caplog):
    assert [batch.start_time for batch in run(RAGGED, df.TimeBatch(10))] == [10]
    assert run.counts["batches_unpaired"] == 2
    assert caplog.text.count("of input 'acc' has no partner") == 1


def test_a_handler_gets_such_a_window(run):
    assert len(run(RAGGED, df.TimeBatch(10).with_exception_handling())) == 1
    letters = sorted((batch.start_time, failure[0]) for (_, batch), failure in run.letters)
    assert letters == [(0, df.UnpairedError), (20, df.UnpairedError)]


def test_the_second_batch_of_a_window_is_not_lost_unseen(run):
    inputs = {"fast": [frame(time) for time in (0, 4, 8, 10)], "slow": [frame(0), frame(10)]}
    with pytest.raises(Exception, match=r"of input 'fast' has no partner.* raise pad_to"):
        run(inputs, df.TimeBatch(10, pad_to=2))
    first, _ = run(inputs, df.TimeBatch(10, pad_to=3))
    assert first.data["fast"].ravel().tolist() == [0, 4, 8]


@pytest.mark.parametrize("shards", [None, 1])
def test_the_test_worker_knows_a_second_batch_that_comes_after_its_window_has_paired(shards):
    worker = Worker({"time_window": 10, "num_shards": shards}, {"time_window": 10})
    for time in range(0, 50, 5):
        worker.advance(min(time, 10))
        worker.send(("s", frame(time, time + 5, flags=SEG * (time == 10))), input=0)
        if time % 10 == 0 and time < 40:
            worker.send(("s", frame(time, time + 10)), input=1)
    assert len(worker.finish()) == 4
    causes = {batch.start_time: failure[1] for (_, batch), failure in worker.rejected}
    assert {time: "fewer" in cause for time, cause in causes.items()} == {15: True, 40: False}


@pytest.mark.parametrize("other", [7, b"7", ("7", 0)], ids=repr)
def test_keys_of_different_types_are_refused(run, other):
    with pytest.raises(Exception, match=r"keys.* one type"):
        run(RAGGED, df.TimeBatch(10), {"acc": "7", "gyro": other})
    assert len(run(RAGGED, df.TimeBatch(10), {"acc": other, "gyro": other})) == 1


def test_with_a_handler_inputs_may_have_nothing_in_common(run):
    assert not run(RAGGED, df.TimeBatch(10).with_exception_handling(), {"acc": "7", "gyro": 7})
    assert len(run.letters) == 4


@pytest.mark.parametrize("run", [False], indirect=True, ids=["bounded"])
def test_bounded_inputs_that_share_no_window_are_refused(run):
    with pytest.raises(Exception, match=r"No window has a batch of every input.*\.csv' \(str\)"):
        run(RAGGED, df.TimeBatch(10), {"acc": "acc.csv", "gyro": "gyro.csv"})
    with pytest.raises(Exception, match="times on one clock"):
        run({"acc": [frame(0)], "gyro": [frame(10**12)]}, df.TimeBatch(10))
    assert run({"acc": [], "gyro": []}, df.TimeBatch(10)) == []


def test_what_cannot_be_merged_is_refused(run):
    with pytest.raises(ValueError, match="need windows on the clock"):
        run(RAGGED, df.TimeBatch(-1))
    with pytest.raises(Exception, match="Rename an input"):
        run({"a": [frame(0, data={"x": [1]})], "a.x": [frame(0)]}, df.TimeBatch(10))


@given(st.integers(0, 2**32))
def test_with_an_offset_frames_lie_in_beams_own_windows(seed):
    rng = random.Random(seed)
    length, offset = rng.choice([4, 10, 12]), rng.randint(-30, 30)
    hop = rng.choice([None, 2, 3, 4])
    seconds = length / 1000, *([hop / 1000] if hop else []), offset / 1000
    windows = (SlidingWindows if hop else FixedWindows)(*seconds)
    times, expected = range(rng.randint(-40, 0), rng.randint(1, 40)), {}
    for time in times:
        stamp = beam.utils.timestamp.Timestamp(micros=1000 * time)
        for window in windows.assign(WindowFn.AssignContext(stamp)):
            expected.setdefault(window.start.micros // 1000, []).append(time)
    frames = [frame(time) for time in rng.sample(times, len(times))]
    batches = df.time_batch(frames, length, hop=hop, offset=offset, pad_to=length)
    found = {batch.start_time: batch.data[batch.mask, 0].tolist() for batch in batches}
    assert found.items() <= expected.items()
    assert {time for each in found.values() for time in each} == set(times)


def test_a_day_can_start_at_six_and_groups_with_beams_windows(sink):
    hour, day = datetime.timedelta(hours=1), datetime.datetime(2026, 3, 1)
    frames = [("s", df.Frame([n], day + n * hour)) for n in range(36)]
    with FN_API.pipeline() as p:
        days = p | beam.Create(frames) | df.TimeBatch(24 * hour, 0, offset=6 * hour)
        assert days.windowing.windowfn == FixedWindows(86_400, 21_600)
        days | sink.write()
    assert sorted(len(batch.data) for _, batch in sink.elements()) == [6, 6, 24]


def test_an_offset_needs_the_clock_and_a_node_needs_one_offset():
    with pytest.raises(ValueError, match="offset needs windows on the clock"):
        df.time_batch([], 10, align="stream", offset=1)
    frames = FN_API.pipeline() | beam.Create([frame(0)])
    (frames, frames) | "Equal" >> node(max, {"time_window": 5, "offset": 5}, {"time_window": 5})
    with pytest.raises(ValueError, match=r"\(time_window, hop, offset\) differ"):
        (frames, frames) | node(max, {"time_window": 5, "offset": 1}, {"time_window": 5})
