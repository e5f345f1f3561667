"""Every transform handles errors in one way, which is Beam's."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.error_handling import CollectingErrorHandler

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from tests.audio_samples import write_noise
from tests.engines import BUNDLE_BASED, FN_API
from tests.nodes import node
from tests.streams import frame

ONE_BAD_IN_FOUR = [frame(0), frame(1), frame(2), frame(4, 3)]


@pytest.fixture(params=["TimeBatch", "FlowNode", "ReadAudio"])
def case(request, tmp_path):
    """A pipeline, a source in it of which a quarter is bad, and the transform."""
    p = FN_API.pipeline()
    if request.param in ("TimeBatch", "FlowNode"):
        transform = df.TimeBatch(10) if request.param == "TimeBatch" else node(np.abs, None)
        return p, p | beam.Create(ONE_BAD_IN_FOUR), transform
    for name in "abc":
        write_noise(tmp_path / f"{name}.wav", 0.02)
    (tmp_path / "bad.wav").write_text("not audio")
    return p, p, df.ReadAudio(tmp_path)


def test_a_share_up_to_the_threshold_is_set_aside(case):
    p, source, transform = case
    outputs = source | transform.with_exception_handling(threshold=0.25)
    assert tuple(outputs) == (outputs.good, outputs.bad)
    shapes = outputs.bad | beam.MapTuple(lambda _, failure: [type(each) for each in failure])
    assert_that(shapes, equal_to([[type, str, list]]))
    p.run()


def test_a_larger_share_fails_the_pipeline(case):
    p, source, transform = case
    source | transform.with_exception_handling(threshold=0.2)
    with pytest.raises(Exception, match="1 of 4 elements were set aside"):
        p.run()


def test_an_error_handler_gets_the_dead_letters(case, sink):
    p, source, transform = case
    with CollectingErrorHandler() as handler:
        assert isinstance(source | transform.with_error_handler(handler), beam.PCollection)
    handler.output() | sink.write()
    p.run()
    assert len(sink.elements()) == 1


def test_what_cannot_be_honoured_is_named(case):
    *_, transform = case
    with pytest.raises(TypeError, match="cannot honour main_tag, timeout, use_subprocess"):
        transform.with_exception_handling("fine", timeout=1, use_subprocess=True)
    with pytest.raises(ValueError, match="from 0 to 1"):
        transform.with_exception_handling(threshold=5)


def test_on_unbounded_input_the_threshold_holds_in_each_window():
    def run(**options):
        good = [frame(time) for time in range(1000, 1100)]
        with BUNDLE_BASED.pipeline(streaming=True) as p:
            frames = p | ShuffledTestStream([*ONE_BAD_IN_FOUR, *good], disorder=0)
            frames | df.TimeBatch(10).with_exception_handling(threshold=0.2, **options)

    run(threshold_windowing=beam.window.FixedWindows(10))
    with pytest.raises(Exception, match="1 of 4 elements"):
        run(threshold_windowing=beam.window.FixedWindows(1))
    with pytest.raises(ValueError, match="needs windows"):
        run()


def test_the_transform_itself_stays_as_it_was(case):
    p, source, transform = case
    transform.with_exception_handling()
    assert isinstance(source | transform, beam.PCollection)
    with pytest.raises(Exception, match=r"starts after it ends|cannot read"):
        p.run()


def test_a_node_and_its_copy_are_wired_apart():
    point, original = df.FuncProcessPoint(np.abs), df.FlowNode(1, 1)
    original.add_process_point(point)
    handling = original.with_exception_handling()
    original.map_input(0, point, 0, [df.TimeBatch(10)])
    handling.map_input(0, point, 0, [df.TimeBatch(20)])
    assert [each.display_data()["input0.time_window"] for each in (original, handling)] == [10, 20]
