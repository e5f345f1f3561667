"""What the transform adds to the rules: parameters, keys, windows, dead letters and warnings."""

import random
import subprocess
import sys
import warnings
from collections import OrderedDict
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from apache_beam.testing import test_pipeline
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.display import DisplayData

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.transforms.steps import packing
from tests.engines import BUNDLE_BASED, FN_API, FN_API_PROCESSES, counters
from tests.streams import EOS, SEG, frame, live_twin_of, recorded_cases, transform_of, twin_of
from tests.worker import Worker

FRAMES = [("s", frame(time, time + 5)) for time in (15, 0, 10, 5)]
BATCHES = [("s", df.Frame([[0], [5]], 0, 10)), ("s", df.Frame([[10], [15]], 10, 20))]
bounded_and_streaming = pytest.mark.parametrize("streaming", [False, True])
pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")


class Call(NamedTuple):
    number: int
    side: str


def run(pipeline):
    result = pipeline.run()
    result.wait_until_finish()
    return result


@pytest.mark.usefixtures("no_network")
@pytest.mark.parametrize("make_pipeline", [beam.Pipeline, test_pipeline.TestPipeline])
def test_a_users_first_test_passes_on_direct_runner(make_pipeline):
    with make_pipeline() as p:
        bounded = p | beam.Create(FRAMES) | df.TimeBatch(10)
        assert_that(bounded, equal_to(BATCHES))
    with make_pipeline() as p:
        live = p | ShuffledTestStream(FRAMES) | df.TimeBatch(10)
        assert_that(live, equal_to_batches(BATCHES))


@bounded_and_streaming
def test_the_recorded_cases_on_fn_api(streaming, sink):
    by_settings = {}
    for case in recorded_cases():
        by_settings.setdefault(tuple(case.settings.items()), []).append(case)
    with FN_API.pipeline(streaming=streaming) as p:
        for number, (settings, cases) in enumerate(by_settings.items()):
            frames = [(case.name, each) for case in cases for each in case.frames]
            random.Random(0).shuffle(frames)
            p | str(number) >> (
                beam.Create(frames, False) | df.TimeBatch(**dict(settings)) | sink.write()
            )
    expected = [
        (case.name, batch)
        for case in recorded_cases()
        for batch in (case.live_batches() if streaming else case.batches)
    ]
    equal_to_batches(expected)(sink.elements())


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("time_window", 5.0, TypeError),
        ("time_window", True, TypeError),
        ("time_window", None, TypeError),
        ("time_window", -2, ValueError),
        ("batch_dim", -2, ValueError),
        ("drop_remainder", 1, TypeError),
        ("align", 1, TypeError),
        ("align", "left", ValueError),
        ("straddle", "cut", ValueError),
        ("max_delay", -1, ValueError),
        ("max_batch_bytes", 0, ValueError),
        ("hop", 0, ValueError),
        ("max_gap", "1", TypeError),
        ("pad_value", [0], TypeError),
    ],
)
def test_a_wrong_value_is_refused_at_once(name, value, error):
    with pytest.raises(error, match=name):
        df.TimeBatch(**{name: value})
    with pytest.raises(error, match=name):
        setattr(df.TimeBatch(), name, value)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"time_window": 0}, "time_window is not set"),
        ({"straddle": "split"}, "batch_dim, which must be 0 or more"),
        ({"hop": 11}, "hop must be at most"),
        ({"time_window": -1, "hop": 1}, "hop needs windows"),
        ({"time_window": -1, "pad_to": 1}, "pad_to needs windows"),
        ({"max_gap": 1}, "max_gap needs segments"),
        ({"max_duration": 1}, "max_duration needs segments"),
        ({"batch_dim": 0, "pad_to": 1}, 'needs straddle="split"'),
        ({"batch_dim": 0, "straddle": "split", "max_overlap": 1}, 'needs straddle="keep"'),
    ],
)
def test_a_wrong_combination_is_refused_when_it_is_applied(settings, cause):
    transform = df.TimeBatch(**{"time_window": 10, **settings})
    with pytest.raises(ValueError, match=cause):
        FN_API.pipeline() | beam.Create(FRAMES) | transform


def test_parameters_are_attributes_until_the_transform_is_applied():
    transform = df.TimeBatch()
    transform.time_window = np.int64(10)
    shown = {item.key: item.value for item in DisplayData.create_from(transform).items}
    assert (shown["time_window"], shown["align"], shown["drop_remainder"]) == (10, "clock", False)
    with FN_API.pipeline() as p:
        assert_that(p | beam.Create(FRAMES) | transform, equal_to(BATCHES))
    with pytest.raises(AttributeError, match="after the transform is applied"):
        transform.time_window = 5


@bounded_and_streaming
def test_any_key_that_beam_can_group_names_a_stream(streaming, sink):
    keys = [None, 1, 1.5, b"1", "1", (1, "a"), Call(1, "a")]
    numpy_keys = [np.int64(1), np.str_("1"), (np.int8(1), np.str_("a"))]
    elements = [(key, frame(0)) for key in keys] + [(key, frame(1)) for key in numpy_keys]
    with FN_API.pipeline(streaming=streaming) as p:
        p | beam.Create(elements, False) | df.TimeBatch(10) | sink.write()
    sizes = {repr(key): len(batch.data) for key, batch in sink.elements()}
    assert sizes == dict(zip(map(repr, keys), [1, 2, 1, 1, 2, 2, 1], strict=True))


@bounded_and_streaming
@pytest.mark.parametrize("hint", [Any, tuple[Any, df.Frame]])
def test_odd_keys_data_and_metas_give_what_the_twin_gives(streaming, hint, sink, caplog):
    def elements(_=None):
        yield ("sensor", np.datetime64("2024-01-01")), frame(0)
        yield "view", df.Frame({"x": memoryview(b"abc")}, 0)
        for time in range(3):
            yield float("nan"), frame(time)
            yield "table", frame(0, meta=pd.DataFrame({"a": [1, np.nan]}))

    with FN_API.pipeline(streaming=streaming) as p:
        frames = p | beam.Impulse() | beam.FlatMap(elements).with_output_types(hint)
        frames | df.TimeBatch(10) | sink.write()
    assert caplog.text.count("number them with seq") == 1
    assert len(sink.elements()) == 4
    equal_to_batches(df.time_batch(elements(), 10))(sink.elements())


def test_a_shard_takes_a_meta_that_refers_to_itself_on_the_test_worker():
    meta = OrderedDict(name="a")
    meta["root"] = meta
    worker = Worker(time_window=10, num_shards=1)
    worker.send(("s", frame(0, 5, meta=meta)))
    [(_, batch)] = worker.finish()
    assert batch.metas[0]["root"]["root"]["name"] == "a"


SCRIPT_WITH_ITS_OWN_KEYS = """
import dataclasses, enum, typing
import apache_beam as beam, beam_dataflow as df

Side = enum.Enum("Side", "LEFT")
Call = typing.NamedTuple("Call", [("side", Side)])

@dataclasses.dataclass(frozen=True)
class Room:
    call: Call

with beam.Pipeline("FnApiRunner") as p:
    frames = [(Room(Call(Side.LEFT)), df.Frame([1], time)) for time in (1, 0)]
    batches = p | beam.Create(frames) | df.TimeBatch(5)
    batches | beam.MapTuple(lambda key, batch: print(key, len(batch.data)))
"""


def test_a_key_may_be_of_a_class_of_the_main_script():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT_WITH_ITS_OWN_KEYS], text=True)
    assert printed == "Room(call=Call(side=<Side.LEFT: 1>)) 2\n"


@bounded_and_streaming
def test_beams_runtime_type_check_passes(streaming):
    with FN_API.pipeline("--runtime_type_check", streaming=streaming) as p:
        assert_that(p | beam.Create(FRAMES) | df.TimeBatch(10), equal_to(BATCHES))


@bounded_and_streaming
def test_bare_frames_give_bare_batches_and_the_inputs_windows_are_discarded(streaming):
    with FN_API.pipeline(streaming=streaming) as p:
        frames = p | beam.Create([each for _, each in FRAMES])
        batches = frames | beam.WindowInto(beam.window.Sessions(1)) | df.TimeBatch(-1, 0)
        assert batches.element_type is df.Batch
        assert batches.windowing.is_default()
        assert_that(batches, equal_to([df.Frame([0, 5, 10, 15], 0, 20)]))


def test_clock_batches_are_in_fixed_windows_and_join_by_them(sink):
    with FN_API.pipeline() as p:
        frames = p | beam.Create(FRAMES)
        batches = frames | df.TimeBatch(10)
        assert batches.element_type == beam.typehints.Tuple[str, df.Batch]
        assert batches.windowing == beam.Windowing(beam.window.FixedWindows(0.01))
        batches | sink.write()
        joined = (batches, frames | "Other" >> df.TimeBatch(10, 0)) | beam.CoGroupByKey()
        assert_that(joined | beam.MapTuple(lambda _, two: [*map(len, two)]), equal_to([[1, 1]] * 2))
    assert sorted(record[1:3] for record in sink.records()) == [
        (9.999, (0, 10)),
        (19.999, (10, 20)),
    ]


@bounded_and_streaming
def test_a_producer_may_refill_its_buffer_and_its_meta(streaming):
    def refill(_):
        buffer, meta = np.zeros(1, int), []
        for time in range(3):
            buffer[0], meta[:] = time, [time]
            yield df.Frame(buffer, time, meta=meta)

    with FN_API.pipeline(streaming=streaming) as p:
        batches = p | beam.Impulse() | beam.FlatMap(refill) | df.TimeBatch(10, 0)
        seen = batches | beam.Map(lambda batch: (batch.data.tolist(), batch.metas))
        assert_that(seen, equal_to([([0, 1, 2], [[0], [1], [2]])]))


@bounded_and_streaming
def test_parcels_that_leave_in_mid_bundle_change_nothing(streaming, sink, monkeypatch):
    monkeypatch.setattr(packing, "HELD_BYTES", 5000)
    monkeypatch.setattr(packing, "FULL_BYTES", 1500)
    frames = [(key, frame(t, t + 100)) for key in range(9) for t in range(0, 10_000, 100)]
    random.Random(0).shuffle(frames)
    with FN_API.pipeline(streaming=streaming) as p:
        p | beam.Create(frames) | df.TimeBatch(700) | sink.write()
    equal_to_batches(df.time_batch(frames, 700))(sink.elements())


@pytest.mark.parametrize("mode", ["bounded", "streaming", "shards"])
@pytest.mark.parametrize(
    "settings", [{"time_window": 700}, {"time_window": 700, "hop": 300}, {"batch_size": 9}], ids=str
)
def test_blocks_and_frames_mix(mode, settings, sink):
    times = np.random.default_rng(0).permutation(500) * 20.0
    times[7] = np.nan
    blocks = [
        df.FrameBlock({"x": part}, part, meta={"a": 1}) for part in np.split(times, [5, 100, 300])
    ]
    elements = [("s", each) for each in [*blocks[0], *blocks[1:], df.FrameBlock([1], [])]]
    p = FN_API.pipeline(streaming=mode != "bounded")
    transform = transform_of(**settings, num_shards=2 if mode == "shards" else None)
    (p | beam.Create(elements) | transform.with_exception_handling()).good | sink.write()
    counts = counters(run(p))
    frames = [("s", each) for block in blocks for each in block]
    twin = twin_of if mode == "bounded" else live_twin_of
    equal_to_batches(twin(frames, lambda *_: None, **settings))(sink.elements())
    assert (counts["frames_in"], counts["frames_batched"], counts["frames_rejected"]) == (
        501,
        499,
        2,
    )


def test_streamed_transforms_side_by_side_and_in_a_row_all_give_their_batches_on_fn_api(sink):
    frames = [frame(time, time + 5) for time in (5, 0, 15, 10)]
    with FN_API.pipeline(streaming=True) as p:
        source = p | beam.Create(frames)
        first, second = (source | name >> df.TimeBatch(10, 0) for name in "ab")
        third = second | "Again" >> df.TimeBatch(-1, 0)
        for number, batches in enumerate((first, second, third)):
            batches | f"Write{number}" >> sink.write()
    windows = df.time_batch(frames, 10, 0)
    equal_to_batches([*windows, *windows, *df.time_batch(windows, -1, 0)])(sink.elements())


def test_the_streaming_flag_with_several_local_workers_gives_each_batch_once(sink):
    with FN_API_PROCESSES.pipeline(streaming=True) as p:
        p | beam.Create(FRAMES) | df.TimeBatch(10) | sink.write()
    equal_to_batches(BATCHES)(sink.elements())


@bounded_and_streaming
def test_dead_letters_have_beams_shape_and_counters_account_for_all(streaming, sink):
    bad = [("s", frame(3, 2)), ("s", frame(1, 3)), ("s", "text"), 7]
    others = [FRAMES[0], ("s", frame(30, data=[])), ("s", frame(40, 41, flags=SEG | EOS))]
    p = FN_API.pipeline(streaming=streaming)
    transform = df.TimeBatch(10, drop_remainder=True).with_exception_handling()
    _, rejected = p | beam.Create(FRAMES + bad + others) | transform
    rejected | sink.write()
    assert counters(run(p)) == {
        "frames_in": 11,
        "frames_batched": 4,
        "frames_rejected": 4,
        "frames_duplicate": 1,
        "frames_empty": 1,
        "frames_dropped_as_remainder": 1,
        "batches_out": 2,
        "markers_out": 1,
    }
    equal_to(bad)([element for element, _ in sink.elements()])
    for _, (kind, message, lines) in sink.elements():
        assert issubclass(kind, df.FrameError)
        assert message in lines[-1]


@pytest.mark.parametrize(("bad", "cause"), [(frame(3, 2), "after it ends"), (frame(1, 3), "4 ms")])
def test_without_a_handler_a_bad_frame_fails_the_pipeline(bad, cause):
    with pytest.raises(Exception, match=cause), FN_API.pipeline() as p:
        p | beam.Create([*FRAMES, ("s", bad)]) | df.TimeBatch(10)


def warnings_of(engine, transform):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine.pipeline(streaming=True) | ShuffledTestStream(FRAMES) | transform
    return [str(each.message) for each in caught if each.category is UserWarning]


def test_a_live_job_without_a_handler_is_warned_once():
    [text] = warnings_of(BUNDLE_BASED, df.TimeBatch(10))
    assert "with_exception_handling" in text
    assert not warnings_of(BUNDLE_BASED, df.TimeBatch(10).with_exception_handling())


def test_an_untyped_input_works():
    with FN_API.pipeline() as p:
        frames = p | beam.Create(FRAMES).with_output_types(Any)
        assert_that(frames | df.TimeBatch(10), equal_to(BATCHES))
