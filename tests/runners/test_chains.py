"""Whole pipelines are right on every engine, up to a grouping or a sink that allows no lateness."""

import random

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.testing import play
from tests.chains import NOW, random_chain
from tests.engines import Sink
from tests.models import Digest, digest
from tests.streams import frame
from tests.transforms import test_result_rows as result_rows

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
#: Flink lets the watermark by only between bundles, and only one worker keeps the source's order.
IN_STEP = "--max_bundle_size=1", "--parallelism=1"


def through_a_grouping(elements):
    windows = elements | beam.WindowInto(beam.window.FixedWindows(1))
    return windows | beam.GroupByKey() | beam.FlatMapTuple(lambda k, all: [(k, e) for e in all])


def check(chain, elements, sink):
    for number, step in enumerate(chain.steps):
        elements, _ = step.apply(elements, f"Step{number}")
    through_a_grouping(elements) | sink.write()
    elements.pipeline.run().wait_until_finish()
    equal_to_batches(chain.by_hand()[-1])(sink.elements())


@pytest.mark.parametrize("seed", range(8))
def test_a_live_chain_gives_the_plain_loops_results(live_engine, seed, sink):
    chain = random_chain(random.Random(seed))
    check(chain, play(live_engine.pipeline(*IN_STEP, streaming=True), chain.script), sink)


@pytest.mark.parametrize("seed", range(3))
def test_so_does_a_bounded_one(engine, seed, sink):
    chain = random_chain(rng := random.Random(seed))
    frames = beam.Create(rng.sample(chain.frames, len(chain.frames)))
    check(chain, engine.pipeline() | frames, sink)


READINGS = [("pump", frame(NOW + time, data=[1.0])) for time in range(0, 20_000, 250)]


def behind_the_watermark(pipeline, frames, by):
    """As from Kafka: each frame comes so many milliseconds behind the watermark."""
    script = deliveries(frames, 0, 0, 1)
    return play(pipeline, [(sent, after and after + 1000 * by) for sent, after in script])


SINK = {"triggering_frequency": 5, "num_shards": 1}


def written_by(write, engine, tmp_path, attempts=4):
    """Runs ``write(pipeline, prefix)``, which ends in Beam's file sink, and gives its folder.

    Prism can run the sink's last step before its side input has the window. That race needs none
    of our steps, only windows that close in quick succession, so such a job is run again.
    """
    folder = tmp_path / str(attempts)
    folder.mkdir()
    try:
        with engine.pipeline(*IN_STEP, streaming=True) as p:
            write(p, f"{folder}/rows")
    except RuntimeError as error:
        if engine.name == "Prism" and "EmptySideInput" in str(error) and attempts > 1:
            return written_by(write, engine, tmp_path, attempts - 1)
        raise
    return folder


@pytest.mark.parametrize(
    "cut", [{"time_window": 1000}, {"time_window": 1000, "align": "stream"}, {"time_window": -1}]
)
def test_beams_streaming_parquet_sink_gets_every_row(portable_engine, num_shards, cut, tmp_path):
    def write(p, prefix):
        readings = behind_the_watermark(p, READINGS, 4000)
        rows = readings | df.TimeBatch(**cut, max_delay=5000, num_shards=num_shards) | df.ToRows()
        rows | beam.io.WriteToParquet(prefix, **SINK)

    folder = written_by(write, portable_engine, tmp_path)
    written = [row for path in folder.glob("rows*") for row in pq.read_table(path).to_pylist()]
    expected = [(b.start_time, b.data.size) for _, b in df.time_batch(READINGS, **cut)]
    assert sorted((row["start_time"], len(row["data"])) for row in written) == expected


def test_it_gets_every_prediction_as_a_flat_row_too(portable_engine, tmp_path):
    def write(p, prefix):
        result_rows.write_predictions(p | ShuffledTestStream(result_rows.READINGS), prefix, **SINK)

    result_rows.check_predictions(written_by(write, portable_engine, tmp_path))


def test_a_join_has_both_sides_of_every_window_and_no_empty_group(live_engine, num_shards, sink):
    with live_engine.pipeline(*IN_STEP, streaming=True) as p:
        readings = behind_the_watermark(p, READINGS, 2000)
        sides = [
            readings | side >> df.TimeBatch(1000, max_delay=delay, num_shards=num_shards)
            for side, delay in (("Left", 2500), ("Right", 4000))
        ]
        sides | beam.CoGroupByKey() | sink.write()
    assert [list(map(len, sides)) for _, sides in sink.elements()] == [[1, 1]] * 20


def test_the_first_batch_of_all_is_on_time_for_a_window_that_it_outlasts(live_engine, sink):
    frames = [("a", frame(time, time + 100)) for time in range(0, 9000, 100)]
    segments = {"time_window": -1, "max_gap": 500, "max_duration": 4000}
    with live_engine.pipeline(*IN_STEP, streaming=True) as p:
        batches = p | ShuffledTestStream(frames, disorder=0) | "First" >> df.TimeBatch(**segments)
        through_a_grouping(batches | df.TimeBatch(1000)) | sink.write()
    equal_to_batches(df.time_batch(df.time_batch(frames, **segments), 1000))(sink.elements())


@pytest.mark.runners
@pytest.mark.parametrize("attempt", range(10))
def test_prisms_timers_do_not_overtake_the_last_batch(prism, attempt, sink):
    """It is a race, which a keeper among the streams' keys loses one time in three."""
    test_the_first_batch_of_all_is_on_time_for_a_window_that_it_outlasts(prism, sink)


def test_a_model_that_waits_to_fill_its_calls_makes_nothing_late(live_engine, sink):
    with live_engine.pipeline(*IN_STEP, streaming=True) as p:
        seconds = p | ShuffledTestStream(READINGS) | "Seconds" >> df.TimeBatch(1000)
        results = seconds | df.RunModel(lambda clips: list(clips), batch_size=7, max_wait=60_000)
        through_a_grouping(results | df.TimeBatch(5000)) | sink.write()
    equal_to_batches(df.time_batch(df.time_batch(READINGS, 1000), 5000))(sink.elements())


def test_dead_letters_of_the_end_of_the_input_can_be_written_too(live_engine, tmp_path):
    frames = [("a", frame(0, 10)), ("a", frame(5, 15))]
    letters = Sink(tmp_path)
    with live_engine.pipeline(*IN_STEP, streaming=True) as p:
        good, bad = p | ShuffledTestStream(frames) | df.TimeBatch(-1).with_exception_handling()
        model = df.RunModel(digest, state=Digest, finish=lambda _: 1 / 0)
        (bad, (good | model.with_exception_handling()).bad) | beam.Flatten() | letters.write()
    kinds = {failure[0]: stamp for (_, failure), stamp, *_ in letters.records()}
    assert kinds.keys() == {df.OverlapError, ZeroDivisionError}
    assert {
        beam.utils.timestamp.Timestamp(t / 1000).to_utc_datetime().year for t in kinds.values()
    } == {9000}


def test_a_model_without_state_makes_no_batch_of_the_global_window_late(live_engine, sink):
    segments = {"time_window": -1, "max_gap": 100, "max_duration": 1000}
    with live_engine.pipeline(*IN_STEP, streaming=True) as p:
        batches = p | ShuffledTestStream(READINGS) | "First" >> df.TimeBatch(**segments)
        results = batches | df.RunModel(lambda clips: list(clips))
        through_a_grouping(results | df.TimeBatch(2000)) | sink.write()
    equal_to_batches(df.time_batch(df.time_batch(READINGS, **segments), 2000))(sink.elements())


def test_a_frame_whose_times_are_in_microseconds_does_not_crash_the_sink(portable_engine, tmp_path):
    script = [([(("pump", frame(time)), 1000 * NOW)], None) for time in (NOW, 1000 * NOW)]

    def write(p, prefix):
        play(p, script) | df.TimeBatch(1000) | df.ToRows() | beam.io.WriteToParquet(prefix, **SINK)

    folder = written_by(write, portable_engine, tmp_path)
    assert sum(pq.read_table(path).num_rows for path in folder.glob("rows*")) == 2
