"""What depends on the watermark, on the engines that keep one."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.transforms.testing import play
from tests.engines import Sink, assert_counts
from tests.nodes import node
from tests.streams import SEG, frame

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
FRAMES = [(key, frame(time, time + 5)) for key in "ab" for time in range(0, 200, 5)]


def script(p, *steps):
    """Each step is elements, their timestamp and the watermark after them, in milliseconds."""
    bundles = [([(e, stamp * 1000) for e in sent], after * 1000) for sent, stamp, after in steps]
    return play(p, bundles)


def test_no_runner_drops_a_late_frame_unseen(portable_engine, num_shards, tmp_path):
    """Flink lets the watermark by only between bundles, and only one worker keeps the order."""
    kept, dropped, rejected = (Sink(tmp_path / name) for name in "abc")
    p = portable_engine.pipeline("--max_bundle_size=1", "--parallelism=1", streaming=True)
    waits = [([frame(time, time + 1, flags=SEG)], time, time + 50) for time in range(100, 900, 100)]
    frames = script(p, ([frame(0, 10)], 0, 50), *waits, ([frame(2)], 2, 2000))
    batches, bad = (
        frames | "Kept" >> df.TimeBatch(10, num_shards=num_shards).with_exception_handling()
    )
    batches | "A" >> kept.write()
    bad | "B" >> rejected.write()
    frames | "Dropped" >> df.TimeBatch(-1, num_shards=num_shards) | "C" >> dropped.write()
    result = p.run()
    result.wait_until_finish()
    [(element, (kind, message, _))] = rejected.elements()
    assert (element, kind) == (frame(2), df.LateFrameError)
    assert "raise max_delay" in message
    for sink in (kept, dropped):
        assert sum(len(batch.data) for batch in sink.elements()) == 9
    assert_counts(portable_engine, result, frames_late=2)


@pytest.mark.runners
def test_a_late_frame_on_another_clock_fails_the_pipeline(prism, fails_with):
    now = 1_700_000_000_000
    with fails_with("another clock"), prism.pipeline(streaming=True) as p:
        script(p, ([frame(0, 2)], now, now), ([frame(2, 4)], now + 2, now + 2)) | df.TimeBatch(10)


@pytest.mark.runners
@pytest.mark.parametrize(("max_delay", "paired"), [(0, 0), (100, 1)])
def test_a_partner_is_waited_for_until_the_watermark_has_passed(
    prism, max_delay, paired, num_shards, tmp_path
):
    results, rejected = Sink(tmp_path / "a"), Sink(tmp_path / "b")
    settings = {"time_window": 5, "max_delay": max_delay, "num_shards": num_shards}
    with prism.pipeline(streaming=True) as p:
        frames = script(p, ([frame(0, 5, meta=0)], 0, 50), ([frame(0, 5, meta=1)], 0, 60))
        inputs = tuple(frames | beam.Partition(lambda each, _: each.meta, 2))
        good, bad = inputs | node(np.add, settings, settings).with_exception_handling()
        good | "Good" >> results.write()
        bad | "Bad" >> rejected.write()
    assert len(results.elements()) == paired
    assert [error[0] for _, error in rejected.elements()] == [df.UnpairedError] * (2 - 2 * paired)


def test_a_frame_at_the_watermark_is_on_time(live_engine, num_shards, sink):
    """Prism fires a timer that the watermark has only reached, and so needs a delay."""
    delay = int(live_engine.name == "Prism")
    waits = [([], 29, 29)] * 8
    with live_engine.pipeline("--max_bundle_size=1", "--parallelism=1", streaming=True) as p:
        frames = script(p, ([frame(21)], 21, 29), *waits, ([frame(29)], 29, 100))
        frames | df.TimeBatch(10, max_delay=delay, num_shards=num_shards) | sink.write()
    assert sink.elements() == [df.Frame([[21], [29]], 21, 29)]


def test_allowed_lateness_lets_a_late_upload_through_a_grouping(portable_engine, num_shards, sink):
    waits = [([("other", frame(time))], time, time) for time in range(30_000, 30_800, 100)]
    upload = df.FrameBlock(np.arange(50), start_times=np.arange(50) * 5)
    with portable_engine.pipeline("--max_bundle_size=1", "--parallelism=1", streaming=True) as p:
        frames = script(p, *waits, ([("watch", upload)], 0, 31_000))
        batches = frames | df.TimeBatch(50, allowed_lateness=60_000, num_shards=num_shards)
        batches | beam.GroupByKey() | sink.write()
    uploaded = [(key, b) for key, group in sink.elements() if key != "other" for b in group]
    assert sorted(b.data.tolist() for _, b in uploaded) == np.arange(50).reshape(5, 10).tolist()


@pytest.mark.parametrize("streaming", [False, True])
def test_batches_can_be_batched_again_and_grouped(portable_engine, streaming, sink):
    with portable_engine.pipeline(streaming=streaming) as p:
        frames = p | (ShuffledTestStream(FRAMES, 1) if streaming else beam.Create(FRAMES[::-1]))
        batches = frames | "Fine" >> df.TimeBatch(10, 0) | df.TimeBatch(50, 0, max_delay=10)
        groups = batches | beam.GroupByKey()
        groups | beam.FlatMapTuple(lambda key, each: [(key, b) for b in each]) | sink.write()
    equal_to_batches(df.time_batch(df.time_batch(FRAMES, 10, 0), 50, 0))(sink.elements())


def check_with_the_helpers(engine, source, streaming, expected):
    with engine.pipeline(streaming=streaming) as p:
        batches = p | source(FRAMES[::-1]) | df.TimeBatch(20)
        assert_that(batches, equal_to_batches(expected))


def passes_and_can_fail(fails_with, *arguments):
    expected = df.time_batch(FRAMES, 20)
    check_with_the_helpers(*arguments, expected)
    expected[3][1].data[0] = -1
    with fails_with("data differs in 1 of 4 values"):
        check_with_the_helpers(*arguments, expected)


def test_the_matcher_works_on_bounded_input(engine, fails_with):
    passes_and_can_fail(fails_with, engine, beam.Create, False)


def test_the_matcher_works_on_a_shuffled_test_stream(live_engine, fails_with):
    passes_and_can_fail(fails_with, live_engine, ShuffledTestStream, True)
