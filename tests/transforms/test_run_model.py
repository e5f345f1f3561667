import random
import subprocess
import sys
import threading
from argparse import Namespace
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, PredictionResult
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from beam_dataflow.transforms.model import filling
from beam_dataflow.transforms.model.labelling import Label
from tests.engines import BUNDLE_BASED, FN_API, ROOT, Sink

SEG, EOS = df.FlowFlag.SEG, df.FlowFlag.EOS


class Total(ModelHandler):
    """A model that adds up each example."""

    def __init__(self, **batching):
        super().__init__()
        self._batching = batching

    def batch_elements_kwargs(self):
        return self._batching

    def load_model(self):
        return lambda example: np.sum(example)

    def run_inference(self, batch, model, inference_args=None):
        offset = (inference_args or {}).get("offset", 0)
        return [PredictionResult(example, int(model(example)) + offset) for example in batch]

    def validate_inference_args(self, inference_args):
        pass


class CallSize(Total):
    def run_inference(self, batch, model, inference_args=None):
        return [f"{type(batch).__name__} of {len(batch)}"] * len(batch)


class Forgetful(Total):
    def run_inference(self, batch, model, inference_args=None):
        return []


FRAMES = [
    ("a", df.Frame([1], 0, 5, meta="Ada")),
    ("a", df.Frame([2], 5, 10)),
    ("a", df.Frame([4], 10, 15, flags=SEG, seq=7)),
    ("a", df.Frame(None, 18, flags=EOS)),
    ("b", df.Frame([8], 0, 5, flags=EOS)),
]
RESULTS = [
    ("a", df.Frame(3, 0, 10, meta="Ada")),
    ("a", df.Frame(4, 10, 15, flags=SEG, seq=7)),
    ("a", df.Frame(None, 18, flags=EOS)),
    ("b", df.Frame(8, 0, 5, flags=EOS)),
]


def shuffled(elements):
    return random.Random(1).sample(elements, len(elements))


def check(elements, transform, expected):
    with FN_API.pipeline() as pipeline:
        assert_that(pipeline | beam.Create(shuffled(elements)) | transform, equal_to(expected))


def test_results_keep_stream_times_flags_and_meta_and_markers_go_by():
    check(FRAMES, df.TimeBatch(10) | df.RunModel(Total()), RESULTS)


def test_bare_batches_give_bare_results():
    frames, results = ([f for key, f in pairs if key == "a"] for pairs in (FRAMES, RESULTS))
    check(frames, df.TimeBatch(10) | df.RunModel(Total()), results)


@pytest.mark.parametrize("align", ["clock", "stream"])
def test_results_keep_the_window_and_timestamp_of_their_batch(align, tmp_path):
    before, after = Sink(tmp_path / "before"), Sink(tmp_path / "after")
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create(shuffled(FRAMES)) | df.TimeBatch(10, align=align)
        _ = batches | "Before" >> before.write()
        _ = batches | df.RunModel(Total()) | "After" >> after.write()

    def places(sink):
        # Beam's coders keep a timestamp to the millisecond.
        records = sink.records()
        return sorted((key, f.start_time, int(stamp), span) for (key, f), stamp, span, _ in records)

    assert len(places(after)) == len(RESULTS)
    assert places(after) == places(before)


@pytest.mark.parametrize("align", ["clock", "stream"])
@pytest.mark.parametrize(
    "engine",
    [
        pytest.param(BUNDLE_BASED, id="bundle-based"),
        pytest.param("prism", marks=pytest.mark.runners),
        pytest.param("flink", marks=pytest.mark.flink),
    ],
)
def test_streaming_gives_the_same_results(engine, align, sink, request):
    engine = request.getfixturevalue(engine) if isinstance(engine, str) else engine
    with engine.pipeline(streaming=True) as pipeline:
        frames = pipeline | ShuffledTestStream(FRAMES)
        batches, _ = frames | df.TimeBatch(10, align=align).with_exception_handling()
        _ = batches | df.RunModel(Total()) | sink.write()
    equal_to(RESULTS)(sink.elements())


def test_a_call_gets_a_list_of_as_many_batches_as_the_handler_asks_for():
    batches = [(key, df.Batch([1], 0, 5)) for key in "abcdef"]
    expected = [(key, df.Frame("list of 3", 0, 5)) for key in "abcdef"]
    check(batches, df.RunModel(CallSize(min_batch_size=3, max_batch_size=3)), expected)


def test_no_method_of_the_handler_sees_a_marker():
    class Strict(Total):
        def get_num_bytes(self, batch):
            return np.concatenate(batch).nbytes

    marker = df.Frame(None, 5, flags=EOS)
    for batches, results in [([], []), ([df.Batch([1, 2], 0, 5)], [df.Frame(3, 0, 5)])]:
        handler = Strict(element_size_fn=len).with_postprocess_fn(lambda result: result.inference)
        check([*batches, marker], df.RunModel(handler), [*results, marker])


def test_results_leave_as_they_are_made_and_no_marker_overtakes_them(tmp_path):
    def note(line):
        with (tmp_path / "log").open("a") as log:
            print(line, file=log)

    batches = [df.Batch([1], 0, 5), df.Batch([2], 5, 10), df.Frame(None, 10, flags=EOS)]
    handler = Total(max_batch_size=1).with_postprocess_fn(lambda r: note("model") or r)
    with FN_API.pipeline() as pipeline:
        in_order = pipeline | beam.Create([batches]) | beam.FlatMap()
        _ = in_order | df.RunModel(handler) | beam.Map(lambda frame: note(frame.data))
    assert (tmp_path / "log").read_text().split() == ["model", "1", "model", "2", "None"]


def test_the_handlers_own_steps_and_inference_args_are_applied():
    handler = (
        Total()
        .with_preprocess_fn(lambda data: data * 10)
        .with_postprocess_fn(lambda result: {"total": result.inference})
    )
    run = df.RunModel(handler, inference_args={"offset": 1})
    check([df.Batch(np.array([1, 2]), 0, 5)], run, [df.Frame({"total": 31}, 0, 5)])


def test_without_batching_each_batch_is_one_call():
    batch = df.Batch(np.array([[1, 2], [3, 4]]), 0, 5)
    check([batch], df.RunModel(Total().with_no_batching()), [df.Frame([3, 7], 0, 5)])


@pytest.mark.parametrize("result", ["text", "", {"text": "a", "score": 0.5}, [("a", 1), None], 0.5])
def test_a_result_of_any_type_comes_through_a_shuffle_as_it_is(result, sink):
    handler = Total().with_postprocess_fn(lambda _: result)
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create(FRAMES[:1]) | df.TimeBatch(10)
        _ = batches | df.RunModel(handler) | beam.Reshuffle() | sink.write()
    ((_, frame),) = sink.elements()
    assert (type(frame.data), frame.data) == (type(result), result)


def test_results_have_the_frame_coder():
    frames = FN_API.pipeline() | beam.Create(FRAMES).with_output_types(tuple[str, df.Frame])
    results = frames | df.TimeBatch(10) | df.RunModel(Total())
    assert results.element_type == beam.typehints.Tuple[str, df.Frame]


def test_a_handler_that_loses_results_fails_the_pipeline():
    with pytest.raises(Exception, match=r"Forgetful\.run_inference gave 0 results for 1 batches"):
        check([df.Batch([1], 0, 5)], df.RunModel(Forgetful()), [])


def test_wrong_handlers_and_elements_are_refused():
    with pytest.raises(TypeError, match="give it the unkeyed model handler"):
        df.RunModel(KeyedModelHandler(Total()))
    with pytest.raises(TypeError, match="must be a callable or a Beam ModelHandler, not int"):
        df.RunModel(7)
    with pytest.raises(ValueError, match="max_wait needs batch_size"):
        df.RunModel(len, max_wait=5)
    with pytest.raises(TypeError, match="collate needs a callable"):
        df.RunModel(Total(), collate=True)
    with pytest.raises(Exception, match=r"takes batches or \(key, batch\) pairs, not int"):
        check([("a", 1)], df.RunModel(Total()), [])


def test_a_later_grouping_sees_each_result_of_overlapping_windows_once(sink):
    frames = [("a", df.Frame([1], time, time + 1)) for time in range(30)]
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create(shuffled(frames)) | df.TimeBatch(10, hop=2)
        batches | df.RunModel(Total()) | beam.GroupByKey() | sink.write()
    starts = [result.start_time for _, group in sink.elements() for result in group]
    assert sorted(starts) == list(range(0, 21, 2))


class Picky(Total):
    def run_inference(self, batch, model, inference_args=None):
        return [12 // int(example[0]) for example in batch]


def test_only_the_batches_that_fail_are_set_aside_whole(tmp_path):
    good, bad = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
    batches = {"fine": [4], "model": [0], "before": [], "after": [13], "fine too": [6]}
    elements = [(key, df.Batch([*data, 0], 0, 5)) for key, data in batches.items()]
    handler = (
        Picky(min_batch_size=9, max_batch_size=9)
        .with_preprocess_fn(lambda data: data[-2:][: data.index(0, 1)])
        .with_postprocess_fn(lambda result: 6 // result)
    )
    with FN_API.pipeline() as pipeline:
        source = pipeline | beam.Create([*elements, ("stranger", 1)])
        results, rejected = source | df.RunModel(handler).with_exception_handling()
        results | "Good" >> good.write()
        rejected | "Bad" >> bad.write()
    assert {key: frame.data for key, frame in good.elements()} == {"fine": 2, "fine too": 3}
    equal_to([*elements[1:4], ("stranger", 1)])([element for element, _ in bad.elements()])
    assert {key: failure[0] for (key, _), failure in bad.elements()} == {
        "before": ValueError,
        "model": ZeroDivisionError,
        "after": ZeroDivisionError,
        "stranger": TypeError,
    }


class Counter:
    """Gives each batch the number of times that it was set up, and the size of its call."""

    def setup(self):
        self.setups = getattr(self, "setups", 0) + 1

    def __call__(self, datas):
        return [(self.setups, len(datas))] * len(datas)


def test_a_callable_gets_full_calls_of_any_windows_and_results_keep_theirs(tmp_path):
    frames = [("a", df.Frame([1], time, meta=time)) for time in range(0, 100, 5)]
    frames += [("b", df.Frame(None, time, flags=SEG)) for time in range(0, 100, 10)]
    before, after = Sink(tmp_path / "before"), Sink(tmp_path / "after")
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create(shuffled(frames)) | df.TimeBatch(10, pad_to=3)
        results = batches | df.RunModel(Counter(), batch_size=4)
        assert results.windowing == batches.windowing
        batches | "Before" >> before.write()
        results | "After" >> after.write()

    def without_data(sink):
        fields = "spans", "lengths", "metas", "mask"
        return sorted(
            repr((k, *(getattr(b, n) for n in fields), int(t), w))
            for (k, b), t, w, _ in sink.records()
        )

    assert without_data(after) == without_data(before)
    assert (
        sorted(b.data for key, b in after.elements() if key == "a") == [(1, 2)] * 2 + [(1, 4)] * 8
    )


def test_collate_stacks_a_call_and_masks_all_padding():
    def echo(data, mask):
        return {"x": data["x"], "mask": mask}

    batches = [
        df.Batch({"x": np.array([[1], [0], [3]])}, 0, mask=np.array([True, False, True])),
        df.Batch({"x": np.array([[4]])}, 1),
    ]
    expected = [
        df.Frame({"x": [[1], [0], [3]], "mask": [True, False, True]}, 0),
        df.Frame({"x": [[4], [-1], [-1]], "mask": [True, False, False]}, 1),
    ]
    check(batches, df.RunModel(echo, batch_size=2, collate=True, pad_value=-1), expected)


def echo(data, mask):
    return {"data": data, "mask": mask}


@pytest.mark.parametrize("batch_dim", [0, 1, 2])
@pytest.mark.parametrize("channels", [2, 4], ids=["oblong", "square"])
def test_collate_masks_a_batchs_own_padding_along_any_axis(batch_dim, channels):
    def samples(*values):
        return np.moveaxis(np.tile(values, (channels, channels, 1)), -1, batch_dim)

    frames = [("a", df.Frame(samples(1, 2, 3), 0, 3)), ("b", df.Frame(samples(4), 2, 3))]
    expected = [
        ("a", df.Frame({"data": samples(1, 2, 3, 0), "mask": [True, True, True, False]}, 0, 4)),
        ("b", df.Frame({"data": samples(0, 0, 4, 0), "mask": [False, False, True, False]}, 0, 4)),
    ]
    run = df.RunModel(echo, batch_size=2, collate=True)
    check(frames, df.TimeBatch(4, batch_dim, straddle="split", pad_to=4) | run, expected)


def test_collate_pads_along_the_axis_of_the_batches_own_masks():
    batches = [
        df.Batch({"x": [[1, 0, 3], [4, 0, 6]]}, 0, mask=np.array([True, False, True])),
        df.Batch({"x": [[7], [8]]}, 1),
    ]
    expected = [
        df.Frame({"x": [[1, 0, 3], [4, 0, 6]], "mask": [True, False, True]}, 0),
        df.Frame({"x": [[7, -1, -1], [8, -1, -1]], "mask": [True, False, False]}, 1),
    ]
    options = {"batch_size": 2, "collate": True, "pad_value": -1}
    check(batches, df.RunModel(lambda data, mask: data | {"mask": mask}, **options), expected)


@pytest.mark.parametrize(
    ("data", "own", "mask"),
    [
        ([5, 6], [True, False, False], [True, True]),
        ([[1, 0], [0, 0]], [[True, False], [False, False]], [True, False]),
    ],
    ids=["an earlier model's result", "a batch of padded batches"],
)
def test_collate_has_one_entry_in_its_mask_for_each_item(data, own, mask):
    expected = df.Frame({"data": data, "mask": mask}, 0)
    check([df.Batch(data, 0, mask=np.array(own))], df.RunModel(echo, collate=True), [expected])


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ((1, 3), r"along axis 1 only, but the batches have the shapes \[\(1, 3\), \(2, 3\)\]"),
        ((3, 2), "padded along different ones. Give their streams the same batch_dim"),
    ],
)
def test_collate_refuses_batches_that_one_mask_cannot_describe(shape, cause):
    batches = [df.Batch(np.ones(each), 0, mask=np.ones(3, bool)) for each in [(2, 3), shape]]
    with pytest.raises(Exception, match=cause):
        check(batches, df.RunModel(echo, batch_size=2, collate=True), [])


def test_a_waiting_batch_of_format_1_is_read():
    golden = (Path(__file__).parent / "golden" / "waiting-call-1.hex").read_text()
    label, data = filling._example(bytes.fromhex(golden))
    assert (label.key, label.batch, label.timestamp.micros) == ("a", df.Frame(None, 0, 5), 4999)
    assert (label.window.end, data.tolist()) == (1, [7])


def test_all_batches_of_a_process_wait_under_one_key_and_another_process_has_its_own():
    def key(stream):
        return filling._entry((Label(stream, None, Timestamp(0), GlobalWindow()), [1]))[0]

    code = f"from {filling.__name__} import _PROCESS; print(_PROCESS.hex())"
    other = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert key("a") == key("b") == filling._PROCESS != bytes.fromhex(other)


class Meeting:
    """A call returns only once a second one is running in the same object."""

    def setup(self):
        self._barrier = threading.Barrier(2, timeout=60)
        self._local = threading.local()

    def __call__(self, clips):
        buffer = vars(self._local).setdefault("buffer", np.zeros(1, int))
        buffer[:] = clips[0]
        self._barrier.wait()
        return [buffer]


def test_two_threads_call_one_model_at_once_and_each_may_have_a_buffer(sink):
    batches = [df.Batch([n], n) for n in (1, 2)]
    flags = "--direct_num_workers=2", "--direct_running_mode=multi_threading"
    with FN_API.pipeline(*flags) as pipeline:
        # The runner deals the groups out to its workers in turn.
        groups = pipeline | beam.Create(batches) | beam.GroupBy(lambda batch: batch.start_time)
        groups | beam.FlatMapTuple(lambda _, group: group) | df.RunModel(Meeting()) | sink.write()
    equal_to(batches)(sink.elements())


def tenth_in_place(clip):
    clip /= 10
    return clip


def peaks(clips):
    """Changes every clip, and only then finds the negative one."""
    clips = [tenth_in_place(clip["x"] if isinstance(clip, dict) else clip) for clip in clips]
    if any(clip.min() < 0 for clip in clips):
        raise ValueError("a bad clip")
    return [clip.max() for clip in clips]


class Peaks(Total):
    def run_inference(self, batch, model, inference_args=None):
        return peaks(batch)


def outcome(batches, run, folder):
    """Each result's data by its start, and the batches that were set aside."""
    good, bad = Sink(folder / "good"), Sink(folder / "bad")
    with FN_API.pipeline() as pipeline:
        source = pipeline | beam.Create(shuffled(batches))
        results, rejected = source | run.with_exception_handling()
        results | "Good" >> good.write()
        rejected | "Bad" >> bad.write()
    return {r.start_time: r.data for r in good.elements()}, [b for b, _ in bad.elements()]


@pytest.mark.parametrize("wrap", [np.array, lambda x: {"x": np.array(x)}], ids=["array", "dict"])
@pytest.mark.parametrize(
    "run",
    [
        df.RunModel(peaks, batch_size=4),
        df.RunModel(Peaks(min_batch_size=4, max_batch_size=4)),
        df.RunModel(lambda data, mask: peaks([data]) * len(mask), batch_size=4, collate=True),
    ],
    ids=["function", "handler", "collate"],
)
def test_a_retry_and_a_dead_letter_have_the_data_that_the_model_changed_as_it_came(
    run, wrap, tmp_path
):
    batches = [df.Batch(wrap([value]), n) for n, value in enumerate([100.0, 200.0, -300.0, 400.0])]
    results, rejected = outcome(batches, run, tmp_path)
    assert results == {0: 10, 1: 20, 3: 40}
    assert rejected == [df.Frame(wrap([-300.0]), 2)]


def test_preprocessing_in_place_counts_once_and_spares_the_dead_letter(tmp_path):
    batches = [df.Batch(np.array([value]), n) for n, value in enumerate([100.0, -200.0, 300.0])]
    run = df.RunModel(Peaks().with_preprocess_fn(tenth_in_place), batch_size=3)
    assert outcome(batches, run, tmp_path) == ({0: 1, 2: 3}, [df.Frame([-200.0], 1)])


@pytest.mark.parametrize(
    "model",
    [peaks, Peaks().with_no_batching(), Total().with_preprocess_fn(tenth_in_place)],
    ids=["function", "no batching", "preprocessing"],
)
def test_two_models_that_work_in_place_get_the_same_batch(model):
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create([df.Frame([100.0], 0, 5)]) | df.TimeBatch(10)
        for name in "ab":
            results = batches | name >> df.RunModel(model)
            values = results | f"Read {name}" >> beam.Map(lambda result: np.sum(result.data))
            assert_that(values, equal_to([10]), label=f"Check {name}")


def test_a_batch_that_is_in_a_call_for_each_of_its_windows_is_changed_once_in_each(sink):
    with FN_API.pipeline() as pipeline:
        batches = pipeline | beam.Create([df.Batch(np.array([100.0]), 0)])
        batches |= beam.WindowInto(beam.window.SlidingWindows(2, 1))
        batches | df.RunModel(peaks, batch_size=2) | sink.write()
    assert [result.data for result in sink.elements()] == [10, 10]


class OneBuffer(Total):
    """Doubles each clip into the same array, and fails on a negative one."""

    def __init__(self, answer):
        super().__init__()
        self._answer, self._buffer = answer, np.zeros((2, 1))

    def __call__(self, clips):
        doubled = np.multiply(clips, 2, out=self._buffer[: len(clips)])
        if doubled.min() < 0:
            raise ValueError("a bad clip")
        return self._answer(doubled)

    def run_inference(self, batch, model, inference_args=None):
        return self(batch)


@pytest.mark.parametrize(
    ("model", "read"),
    [
        (OneBuffer(np.asarray).__call__, lambda data: data),
        (OneBuffer(lambda rows: {"y": rows}).__call__, lambda data: data["y"]),
        (OneBuffer(pd.DataFrame).__call__, lambda data: data),
        (OneBuffer(lambda rows: [Namespace(y=row) for row in rows]).__call__, lambda data: data.y),
        (OneBuffer(lambda rows: [PredictionResult(0, row) for row in rows]), lambda data: data),
    ],
    ids=["array", "dict", "table", "objects", "handler"],
)
def test_results_outlast_the_buffer_that_the_model_fills_again(model, read):
    batches = [df.Batch(np.array([value]), 0) for value in (1, 2, -3, 4, 5, 6)]
    with FN_API.pipeline() as pipeline:
        source = pipeline | beam.Create(shuffled(batches))
        results, _ = source | df.RunModel(model, batch_size=2).with_exception_handling()
        held = results | beam.BatchElements(9, 9)
        values = held | beam.FlatMap(lambda results: [read(each.data)[0] for each in results])
        assert_that(values, equal_to([2, 4, 8, 10, 12]))


TWO = [df.Batch([1, 3], 0), df.Batch([10, 30], 1)]
ROWS = [{"low": 1, "high": 3}, {"low": 10, "high": 30}]


def extremes(clips):
    return {"low": list(map(min, clips)), "high": list(map(max, clips))}


class Tabular(Total):
    def run_inference(self, batch, model, inference_args=None):
        return pd.DataFrame(extremes(batch))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda clips: pd.DataFrame(extremes(clips), index=[9, 4]), ROWS),
        (lambda clips: pa.table(extremes(clips)), ROWS),
        (lambda clips: pa.record_batch(extremes(clips)), ROWS),
        (Tabular(), ROWS),
        (extremes, ROWS),
        (lambda clips: {"a": pd.DataFrame(extremes(clips))}, [{"a": row} for row in ROWS]),
        (lambda clips: {"a": extremes(clips)}, [{"a": row} for row in ROWS]),
        (lambda clips: pd.Series(map(max, clips)), [3, 30]),
        (lambda clips: map(max, clips), [3, 30]),
        (lambda clips: clips, [[1, 3], [10, 30]]),
        (lambda clips: tuple(np.array(max(clip)) for clip in clips), [3, 30]),
        (lambda clips: tuple(clip * 2 for clip in clips), [[1, 3, 1, 3], [10, 30, 10, 30]]),
        (lambda clips: tuple(f"{max(clip):02}" for clip in clips), ["03", "30"]),
        (lambda clips: tuple({"low": low, "high": high} for low, high in clips), ROWS),
    ],
)
def test_each_batch_gets_its_row_of_what_the_model_returns(model, expected, sink):
    with FN_API.pipeline() as pipeline:
        pipeline | beam.Create(shuffled(TWO)) | df.RunModel(model, batch_size=2) | sink.write()
    assert {result.start_time: result.data for result in sink.elements()} == dict(
        enumerate(expected)
    )


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda clips: tuple(extremes(clips).values()), "a tuple of 2 sequences of 2 for 2"),
        (lambda clips: (np.zeros((2, 5)), np.zeros(2)), "a tuple of 2 sequences of 2 for 2"),
        (lambda clips: (clips, clips, clips), "3 results for 2 batches"),
        (lambda clips: {"a": [1, 2], "b": [1]}, "outputs of the lengths {'a': 2, 'b': 1}"),
        (lambda clips: {"label": "no"}, "a str of length 2"),
        (lambda clips: {1, 2}, "a set of length 2"),
        (lambda clips: None, "None"),
    ],
)
def test_what_is_not_plainly_a_result_for_each_batch_is_refused_with_the_dict_form(model, cause):
    with pytest.raises(Exception) as raised:
        check(TWO, df.RunModel(model, batch_size=2), [])
    assert f"<lambda> gave {cause}" in str(raised.value)
    assert '{"label": labels, "score": scores}' in str(raised.value)


def test_a_handlers_tuple_is_refused_too_unless_it_holds_prediction_results():
    class TwoOutputs(Total):
        def run_inference(self, batch, model, inference_args=None):
            return tuple(extremes(batch).values())

    class InTuple(Total):
        def run_inference(self, batch, model, inference_args=None):
            return tuple(super().run_inference(batch, model))

    with pytest.raises(Exception, match=r"TwoOutputs\.run_inference gave a tuple of 2 sequences"):
        check(TWO, df.RunModel(TwoOutputs(), batch_size=2), [])
    # A PredictionResult is itself a tuple of three.
    totals = [df.Frame(4, 0), df.Frame(40, 1), df.Frame(7, 2)]
    check([*TWO, df.Batch([7], 2)], df.RunModel(InTuple(), batch_size=3), totals)


def test_two_outputs_in_a_tuple_are_set_aside_and_never_become_results(tmp_path):
    run = df.RunModel(lambda clips: tuple(extremes(clips).values()), batch_size=2)
    results, rejected = outcome(TWO, run, tmp_path)
    assert results == {}
    equal_to(TWO)(rejected)


def test_a_table_that_has_a_column_twice_is_refused():
    run = df.RunModel(lambda clips: pd.DataFrame(clips, columns=["a", "a"]))
    with pytest.raises(Exception, match=r"the columns \['a', 'a'\]. Name each once"):
        check(TWO, run, [])


def test_a_tuple_for_a_single_batch_is_its_result():
    check([df.Batch([7], 0)], df.RunModel(lambda clips: (clips[0],)), [df.Frame([7], 0)])
