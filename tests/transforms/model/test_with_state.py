"""``RunModel`` with ``state`` as a user calls it, on bounded input and FnApiRunner."""

import datetime
import random

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import ModelHandler

import beam_dataflow as df
from tests.engines import FN_API, Sink, counters
from tests.streams import EOS, SEG, frame, marker


@pytest.fixture
def run(tmp_path):
    """Applies transforms to shuffled elements. Gives the records of each output."""

    def run(elements, *transforms):
        shuffled = random.Random(0).sample(elements, len(elements))
        with FN_API.pipeline() as p:
            outputs = p | beam.Create(shuffled)
            for number, transform in enumerate(transforms):
                outputs |= f"Step {number}" >> transform
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            sinks = [Sink(tmp_path / f"{len(list(tmp_path.iterdir()))}") for _ in outputs]
            for number, (output, sink) in enumerate(zip(outputs, sinks, strict=True)):
                output | f"Write {number}" >> sink.write()
        run.counts, run.records = counters(p.result), sinks[0].records()
        elements = [sink.elements() for sink in sinks]
        return elements if elements[1:] else elements[0]

    return run


def add(datas, totals):
    totals = [total + data.sum() for data, total in zip(datas, totals, strict=True)]
    return [np.array([total]) for total in totals], totals


def negative(total):
    return np.array([-total])


def ones(count, **last):
    frames = [frame(10 * n, 10 * n + 10, [1], seq=n) for n in range(count)]
    frames[-1].flags = last.get("flags", 0)
    return frames


def values(results):
    return [None if each.is_marker else each.data.tolist() for each in results]


def test_results_have_their_batchs_fields_and_timestamp_in_the_global_window(run):
    frames = [("a", frame(t, t + 10, [1], meta=t)) for t in range(0, 50, 10)]
    step = df.RunModel(add, state=int, finish=negative)
    *results, tail = (each for _, each in run(frames, df.TimeBatch(30, pad_to=3), step))
    assert values(results) == [[3], [5]]
    last = results[1]
    assert (last.start_time, last.end_time, last.meta, last.metas) == (30, 60, 30, [30, 40])
    assert (last.mask.tolist(), last.spans.tolist()) == ([True, True, False], [[30, 40], [40, 50]])
    assert (tail, tail.mask) == (df.Frame([-5], 60, seq=1, meta=30), None)
    assert [(int(stamp), window) for _, stamp, window, _ in run.records] == [
        (29, None),
        (59, None),
        (59, None),
    ]
    assert "sequences_idle" not in run.counts


def test_a_tail_takes_its_batchs_flags(run):
    results = run(ones(2, flags=SEG | EOS), df.RunModel(add, state=int, finish=negative))
    assert [(each.flags, each.seq) for each in results] == [(0, 0), (0, 1), (SEG | EOS, 2)]
    results = run(ones(2, flags=SEG), df.RunModel(add, state=int, finish=lambda _: None))
    assert [each.flags for each in results] == [0, SEG]


@pytest.mark.parametrize("first", [ones(2, flags=SEG), [*ones(2), marker(20, SEG)]])
def test_batching_again_keeps_the_tail_in_its_segment(run, first):
    step = df.RunModel(add, state=int, finish=negative)
    segments = run([*first, frame(20, 30, [7])], step, df.TimeBatch(-1, 0))
    assert sorted(values(segments)) == [[1, 2, -2], [7, -7]]


@pytest.mark.parametrize(
    ("reset_on", "totals"),
    [(None, [1, 1, 1]), (EOS, [1, 2, 1]), (SEG, [1, 1, 2]), (0, [1, 2, 3])],
)
def test_reset_on_says_which_flags_end_a_sequence(run, reset_on, totals):
    frames = ones(3)
    frames[0].flags = SEG
    results = run([*frames, marker(20, EOS)], df.RunModel(add, state=int, reset_on=reset_on))
    assert values(results) == [totals[:1], totals[1:2], None, totals[2:]]


def test_a_call_has_one_batch_of_each_stream_that_has_any_left(run):
    def keys_in_call(datas, states):
        return [sorted(int(data[0]) for data in datas)] * len(datas), states

    frames = [(key, frame(t, t + 1, [key])) for key in (1, 2, 3) for t in range(key)]
    results = run(frames, df.RunModel(keys_in_call, state=int, num_shards=1))
    assert [each.data for key, each in results if key == 3] == [[1, 2, 3], [2, 3], [3]]


def test_collate_gives_data_mask_and_states_after_a_count_batch(run):
    def step(data, mask, totals):
        assert (data[~mask] == -1).all()
        totals = np.array(totals) + (data * mask).sum(axis=1)
        return {"total": totals, "width": [data.shape[1]] * len(data)}, totals

    frames = [(key, frame(t, t + 1, [1])) for key in (4, 5) for t in range(key)]
    model = df.RunModel(step, state=int, collate=True, pad_value=-1, num_shards=1)
    results = {
        (key, r.start_time): r.data for key, r in run(frames, df.CountBatch(3, batch_dim=0), model)
    }
    assert results[4, 3] == {"total": 4, "width": 2}
    assert results[5, 3] == {"total": 5, "width": 2}


class Scaled:
    """Its state and its finish are methods, and need what ``setup`` has loaded."""

    def __init__(self, log):
        self.log = log

    def setup(self):
        self.factor, self.buffer = 10, np.zeros((1, 1))
        with self.log.open("a") as file:
            file.write("x")

    def __call__(self, datas, states):
        self.buffer[0] = states[0] = states[0] + self.factor * datas[0].sum()
        return self.buffer, states

    def fresh(self):
        return self.factor


def test_setup_runs_once_before_state_and_a_model_may_reuse_its_output(run, tmp_path_factory):
    model = Scaled(tmp_path_factory.mktemp("log") / "log")
    assert values(run(ones(2), df.RunModel(model, state=model.fresh))) == [[20], [30]]
    assert model.log.read_text() == "x"


def test_results_of_any_type_can_go_to_a_second_model_with_state(run):
    def wrap(datas, states):
        return [{"words": ["a", ("b", object)]}] * len(datas), states

    def count(datas, counts):
        counts = [count + len(data["words"]) for data, count in zip(datas, counts, strict=True)]
        return counts, counts

    results = run(ones(3), df.RunModel(wrap, state=int), df.RunModel(count, state=int))
    assert [each.data for each in results] == [2, 4, 6]


def test_dates_are_times(run):
    start = datetime.datetime(2026, 1, 1)
    frames = [df.Frame(np.ones(1), start + datetime.timedelta(seconds=n)) for n in range(3)]
    *_, last, tail = run(frames, df.RunModel(add, state=int, finish=negative))
    assert (last.data, tail.data, tail.start_time) == (3, -3, frames[-1].end_time)


def test_what_has_no_position_is_set_aside(run):
    bad = [("a", "text"), ("a", frame(np.nan)), ("a", frame(5, 2)), ("a", frame(5, flags=9))]
    step = df.RunModel(add, state=int).with_exception_handling()
    results, letters = run([*bad, ("a", frame(7))], step)
    assert results == [("a", frame(7))]
    assert sorted(failure[0].__name__ for _, failure in letters) == [
        *["InvalidFrameError"] * 3,
        "TypeError",
    ]


def test_if_state_or_finish_raises_the_batch_at_hand_is_set_aside(run):
    def broken(*_):
        raise OSError("No such model.")

    frames = [*ones(2, flags=SEG), frame(20, 30, [5]), marker(30, EOS)]
    results, letters = run(frames, df.RunModel(add, state=broken).with_exception_handling())
    assert (results, [element for element, _ in letters]) == (frames[3:], frames[:3])
    step = df.RunModel(add, state=int, finish=broken).with_exception_handling()
    results, letters = run(frames, step)
    assert (values(results), [element for element, _ in letters]) == ([[1], [5]], frames[1::2])
    assert letters[0][1][:2] == (OSError, "No such model.")


def test_the_threshold_counts_batches_of_clock_windows(run):
    step = df.RunModel(add, state=lambda: "text")
    with pytest.raises(Exception, match="threshold"):
        run(ones(4), df.TimeBatch(20), step.with_exception_handling(threshold=0.5))
    step = df.RunModel(add, state=int).with_exception_handling(threshold=0.5)
    assert len(run(ones(4), df.TimeBatch(20), step)[0]) == 2


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([1, 2], r"gave a list of length 2 for 2 batches. Return a tuple \(results, states\)"),
        (None, "gave None for 2 batches"),
        (([1, 2], [1]), "gave 1 states for 2 batches"),
        (([1, 2], None), "gave None as its 2 states"),
        (([1, 2], {"h": 1, "c": 2}), "gave a dict of length 2 as its 2 states"),
        (([1, 2, 3], [1, 2]), "gave 3 results for 2 batches"),
    ],
)
def test_a_wrong_return_value_says_what_came_and_what_was_expected(run, returned, message):
    step = df.RunModel(lambda *_: returned, state=int, num_shards=1)
    with pytest.raises(Exception, match=message):
        run([("a", frame(0)), ("b", frame(0))], step)


@pytest.mark.parametrize(
    "name", ["finish", "reset_on", "max_replay_bytes", "num_shards", "max_delay", "idle_time"]
)
def test_a_parameter_for_state_is_refused_without_it(name):
    with pytest.raises(ValueError, match=f"{name} is for a model with state"):
        df.RunModel(add, **{name: 0})


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_wait": -1}, "max_wait must be 0 or more"),
        ({"inference_args": {}}, "cannot honour inference_args"),
        ({"model_handler": ModelHandler()}, "ModelHandler cannot take a state"),
        ({"state": np.zeros(3)}, "state must be a callable that gives a fresh state, not ndarray"),
        ({"finish": 3}, "finish must be a callable"),
        ({"reset_on": 4}, "reset_on must be FlowFlag.SEG"),
        ({"num_shards": 0}, "num_shards must be at least 1"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"max_replay_bytes": -1}, "max_replay_bytes must be 0 or more"),
        ({"idle_time": 1.5}, "idle_time must be an int"),
    ],
)
def test_a_bad_parameter_is_refused_at_once(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        df.RunModel(**{"model_handler": add, "state": int} | parameters)
