"""Two sensors and a table of labels give the same windows on every engine, bounded and live."""

import random

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from tests.streams import live_twin_of, twin_of

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
LABELS = [(who, start, start + 170, f"{who} {start}") for who in "ab" for start in (15, 150, 400)]
PARAMETERS = {"time_window": 50, "hop": 25, "offset": 5, "resample_to": 5}
ROWS = [
    (who, df.Frame(np.float32([time, -time]), time, meta=sensor))
    for who in "ab"
    for sensor, step in {"acc": 7, "gyro": 11}.items()
    for time in range(0, 600, step)
]


def of_sensor(element, sensor):
    return element[1].meta == sensor


def expected(twin):
    for key in LABELS:
        inside = [row for who, row in ROWS if who == key[0] and key[1] <= row.start_time < key[2]]
        acc, gyro = (
            {b.start_time: b for b in twin([r for r in inside if r.meta == s], **PARAMETERS)}
            for s in ("acc", "gyro")
        )
        for start in acc.keys() & gyro.keys():
            data = {"acc": acc[start].data, "gyro": gyro[start].data}
            yield key, df.Frame(data, start, start + 50, meta="acc")


def run_and_check(engine, source, sink, streaming, num_shards=None):
    with engine.pipeline(streaming=streaming) as p:
        labels = p | "Labels" >> beam.Create(LABELS)
        rows = p | source | df.SelectIntervals(labels)
        sensors = {name: rows | name >> beam.Filter(of_sensor, name) for name in ("acc", "gyro")}
        sensors | df.TimeBatch(**PARAMETERS, num_shards=num_shards) | sink.write()
    equal_to_batches(expected(live_twin_of if streaming else twin_of))(sink.elements())
    assert len(sink.elements()) > 30


def test_shuffled_bounded_input(engine, sink):
    run_and_check(engine, beam.Create(random.Random(0).sample(ROWS, len(ROWS))), sink, False)


def test_shuffled_live_input(live_engine, sink, num_shards):
    source = ShuffledTestStream(ROWS, disorder=60, bundle_size=30)
    run_and_check(live_engine, source, sink, True, num_shards)


#: It has silences of several sections, and a column that is seldom read.
SPARSE = [
    (who, df.Frame(np.array([time, np.nan if time % 3 else time], float), time))
    for who, seed in (("a", 1), ("b", 2))
    for time in sorted(random.Random(seed).sample(range(60_000), 12))
]
HOLDING = {"time_window": 1000, "fill_gaps": 9000, "resample_to": 2, "interpolation": "previous"}


def test_silences_in_shuffled_bounded_input_are_filled(engine, sink):
    with engine.pipeline() as p:
        rows = p | beam.Create(random.Random(0).sample(SPARSE, len(SPARSE)))
        rows | df.TimeBatch(**HOLDING) | sink.write()
    equal_to_batches(df.time_batch(SPARSE, **HOLDING))(sink.elements())
    assert len(sink.elements()) > 80


def test_silences_in_shuffled_live_input_are_filled_at_the_end_too(live_engine, sink, num_shards):
    with live_engine.pipeline(streaming=True) as p:
        rows = p | ShuffledTestStream(SPARSE, disorder=5000, bundle_size=3)
        rows | df.TimeBatch(**HOLDING, num_shards=num_shards) | sink.write()
    ends = [(who, df.Frame(None, 10**6, flags=df.FlowFlag.EOS)) for who in "ab"]
    expected = [each for each in df.time_batch(SPARSE + ends, **HOLDING) if not each[1].is_marker]
    equal_to_batches(expected)(sink.elements())


def test_an_interval_of_frames_that_overlap_is_one_segment(engine, sink):
    frames = [("a", df.Frame(n, 10 * n, 10 * n + 25)) for n in range(30)]
    with engine.pipeline() as p:
        mels = p | beam.Create(random.Random(0).sample(frames, len(frames)))
        words = mels | df.SelectIntervals([("a", 0, 100, "word")])
        words | df.TimeBatch(-1, max_overlap=15) | sink.write()
    word = df.Frame(np.arange(10), 0, 115, flags=df.FlowFlag.SEG)
    assert sink.elements() == [(("a", 0, 100, "word"), word)]


def test_live_inputs_whose_keys_differ_in_type_are_refused(live_engine, num_shards, fails_with):
    p = live_engine.pipeline(streaming=True)
    texts = p | ShuffledTestStream([("7", df.Frame(1.0, time)) for time in range(20)])
    numbers = texts | beam.MapTuple(lambda key, frame: (int(key), frame))
    _ = {"acc": texts, "gyro": numbers} | df.TimeBatch(10, num_shards=num_shards)
    with fails_with("keys differ in type"):
        p.run().wait_until_finish()
