"""No flag and no choice of engine loses data unseen. Each test names its engine."""

import logging
from unittest import mock

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.interactive import interactive_beam
from apache_beam.runners.interactive.interactive_runner import InteractiveRunner
from apache_beam.runners.worker import bundle_processor

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from tests.audio_samples import write_noise
from tests.engines import BUNDLE_BASED, FN_API, FN_API_PROCESSES, Engine
from tests.models import Digest, digest, flat, plain_loop
from tests.nodes import node
from tests.streams import frame

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
FRAMES = [("s", frame(time, time + 5)) for time in range(0, 40, 5)]
FINISH, BUNDLE_TIME = "finish_bundle_before_checkpointing", "max_bundle_time_mills"
STATEFUL = {
    "TimeBatch": lambda: df.TimeBatch(10),
    "FlowNode": lambda: node(np.negative, {"time_window": 10}),
    "RunModel": lambda: df.RunModel(digest, state=Digest),
}


def flags_after(transform, runner, *flags):
    pipeline = beam.Pipeline(runner, PipelineOptions(list(flags)))
    pipeline | beam.Create(FRAMES) | transform
    options = pipeline.options.get_all_options(drop_default=True)
    return {name: options[name] for name in (FINISH, BUNDLE_TIME) if name in options}


@pytest.mark.parametrize("runner", ["FlinkRunner", "PortableRunner"])
@pytest.mark.parametrize("name", STATEFUL)
def test_a_streaming_job_that_may_run_on_flink_gets_its_flags(runner, name):
    assert flags_after(STATEFUL[name](), runner, "--streaming") == {FINISH: True, BUNDLE_TIME: 50}


def test_only_what_is_needed_is_set():
    given = "--streaming", f"--{BUNDLE_TIME}=700", f"--{FINISH}=false"
    assert flags_after(df.TimeBatch(10), "FlinkRunner", *given) == {FINISH: True, BUNDLE_TIME: 700}
    for stateless in df.RunModel(len), df.ToRows():
        assert flags_after(stateless, "FlinkRunner", "--streaming") == {FINISH: True}
    assert not flags_after(df.TimeBatch(10), "FlinkRunner")
    assert not flags_after(df.TimeBatch(10), "PrismRunner", "--streaming")


@pytest.fixture
def playing(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1)
    return df.PlayAudio(tmp_path / "a.wav")


@pytest.mark.parametrize("engine", [FN_API, FN_API_PROCESSES], ids=lambda engine: engine.name)
@pytest.mark.parametrize("name", STATEFUL)
def test_fn_api_runner_refuses_unbounded_input(engine, name, playing):
    with (
        pytest.raises(ValueError, match=r"FnApiRunner does not.* Name PrismRunner"),
        engine.pipeline() as p,
    ):
        p | playing | STATEFUL[name]()


@pytest.mark.parametrize("streaming", [False, True])
def test_so_does_direct_runner_when_it_falls_back_to_it(playing, streaming, no_network):
    direct = Engine("DirectRunner", "--runner=DirectRunner", "--prism_location=no-such-program")
    with (
        pytest.raises(ValueError, match="FnApiRunner does not"),
        direct.pipeline(streaming=streaming) as p,
    ):
        p | playing | df.TimeBatch(10)


@pytest.mark.parametrize("is_bounded", [False, True], ids=["BundleBased", "FnApi"])
def test_what_direct_runner_adds_for_prism_works_on_its_other_engines(is_bounded, sink, no_network):
    direct = Engine("DirectRunner", "--runner=DirectRunner", "--prism_location=no-such-program")
    frames = [(key, frame(time, time + 100)) for key in "ab" for time in range(0, 9000, 100)]
    with direct.pipeline(streaming=True) as p:
        source = p | (beam.Create(frames[::-1]) if is_bounded else ShuffledTestStream(frames))
        seconds, _ = source | "One" >> df.TimeBatch(1000, max_delay=500).with_exception_handling()
        threes, _ = seconds | df.TimeBatch(3000).with_exception_handling()
        threes | beam.GroupByKey() | beam.FlatMapTuple(lambda k, all: [(k, *all)]) | sink.write()
    equal_to_batches(df.time_batch(df.time_batch(frames, 1000), 3000))(sink.elements())


def notebook():
    pipeline = beam.Pipeline(InteractiveRunner(), PipelineOptions(["--streaming"]))
    interactive_beam.watch({"pipeline": pipeline})
    return pipeline


def test_so_does_a_notebook(playing, no_network):
    with pytest.raises(ValueError, match="FnApiRunner does not"), notebook() as p:
        p | playing | df.TimeBatch(10)


def test_a_chain_on_bounded_input_runs_in_a_notebook(sink, no_network):
    with notebook() as p:
        batches = p | beam.Create(FRAMES[::-1]) | df.TimeBatch(10)
        batches | df.RunModel(digest, state=Digest) | sink.write()
    expected, _ = plain_loop(df.time_batch(FRAMES, 10), finish=lambda _: None)
    assert sink.elements() == flat(expected)


def test_a_beam_whose_timers_take_no_hold_is_refused_on_applying():
    def forgetful(timer, time, dynamic_timer_tag=""):
        timer._time_domain = beam.TimeDomain.WATERMARK
        real(timer, time, dynamic_timer_tag)

    real = bundle_processor.OutputTimer.set
    with (
        mock.patch.object(bundle_processor.OutputTimer, "set", forgetful),
        pytest.raises(RuntimeError, match="cannot hold the watermark with apache-beam"),
    ):
        BUNDLE_BASED.pipeline(streaming=True) | beam.Create(FRAMES) | df.TimeBatch(10)


SECRET = 424242


def fail(*_):
    raise ValueError("It failed.")


@pytest.mark.parametrize(
    ("element", "transform"),
    [
        (frame(0, 5, [SECRET], meta=SECRET), lambda: node(fail, None)),
        (frame(0, 5, [SECRET], meta=SECRET), lambda: df.ToRows(dtype=str)),
        (df.FrameBlock(np.array([SECRET]), [0]), df.ToRows),
        ({"reading": SECRET}, lambda: df.TimeBatch(10)),
        (frame(0, 5, [SECRET]), lambda: df.RunModel(lambda clips: int(clips[0][0]))),
        (frame(0, 5, [SECRET]), lambda: df.RunModel(lambda c, _: int(c[0][0]), state=int)),
        (df.Frame([[SECRET], 1], 0, meta=SECRET), lambda: df.TimeBatch(10)),
    ],
)
def test_an_error_names_no_data_and_no_meta_on_fn_api_runner(element, transform, sink, caplog):
    caplog.set_level(logging.INFO)
    with FN_API.pipeline() as p:
        (
            p | beam.Create([("s", element)]) | transform().with_exception_handling()
        ).bad | sink.write()
    [(_, failure)] = sink.elements()
    assert str(SECRET) not in f"{failure} {caplog.text}"
