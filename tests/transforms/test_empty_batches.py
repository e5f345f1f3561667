"""An empty batch is no marker: every later step gets it. The engine is FnApiRunner."""

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.transforms import yaml_provider
from tests.audio_samples import SPEECH
from tests.engines import FN_API
from tests.nodes import node
from tests.streams import EOS, frame

FRAMES = [frame(47, flags=EOS), frame(12), frame(1), frame(2)]
FILLING = {"time_window": 10, "fill_gaps": 100}
#: The frames in each window.
COUNTS = [2, 1, 0, 0, 1]


@pytest.fixture(params=[False, True], ids=["bounded", "streaming"])
def run(request, sink):
    def run(build, frames=FRAMES):
        with FN_API.pipeline(
            "--direct_num_workers=2" * (not request.param), streaming=request.param
        ) as p:
            build(p | beam.Create([("s", each) for each in frames])) | sink.write()
        return [element for element, *_ in sorted(sink.records(), key=lambda record: record[1])]

    return run


def data_of(results):
    return [np.asarray(batch.data).tolist() for _, batch in sorted(results, key=start_of)]


def start_of(result):
    return result[1].start_time


def test_a_model_gets_it(run):
    model = df.RunModel(lambda batches: list(map(len, batches)), batch_size=3)
    assert data_of(run(lambda frames: frames | df.TimeBatch(**FILLING) | model)) == COUNTS


@pytest.mark.parametrize("batch_size", [1, 5])
def test_collating_gives_it_a_row_of_padding(run, batch_size):
    model = df.RunModel(lambda _, mask: mask.sum(axis=1), batch_size=batch_size, collate=True)
    assert data_of(run(lambda frames: frames | df.TimeBatch(**FILLING) | model)) == COUNTS


@pytest.mark.parametrize("more", [{}, {"pad_to": 2}, {"hop": 5}], ids=str)
def test_a_model_with_state_gets_it_in_its_turn(run, more):
    def step(batches, states):
        states = [
            [*state, batch.ravel().tolist()] for batch, state in zip(batches, states, strict=True)
        ]
        return [repr(state) for state in states], states

    model = df.RunModel(step, state=list)
    results = run(lambda frames: frames | df.TimeBatch(**FILLING, **more) | model)
    expected = [batch.data.ravel().tolist() for batch in df.time_batch(FRAMES, **FILLING, **more)]
    assert max(data_of(results), key=len) == repr(expected)


def test_a_node_pairs_it(run):
    def build(frames):
        steady = frames.pipeline | "Steady" >> beam.Create(
            [("s", frame(t, flags=EOS * (t == 49))) for t in range(50)]
        )
        return (frames, steady) | node(lambda a, b: [len(a), len(b)], FILLING, FILLING)

    assert data_of(run(build)) == [[n, 10] for n in COUNTS]


def test_a_node_without_a_time_batch_gets_it(run):
    results = run(lambda frames: frames | df.TimeBatch(**FILLING) | node(len, None))
    assert data_of(results) == COUNTS


def test_a_slow_sensor_is_held_beside_a_fast_one(run):
    def build(slow):
        fast = [("s", df.Frame(float(t), t, flags=EOS * (t == 49))) for t in range(50)]
        both = {"fast": slow.pipeline | "Fast" >> beam.Create(fast), "slow": slow}
        return both | df.TimeBatch(**FILLING, resample_to=2, interpolation="previous")

    batches = [batch for _, batch in run(build)]
    assert np.ravel([b.data["fast"] for b in batches]).tolist() == list(range(0, 50, 5))
    assert np.ravel([b.data["slow"] for b in batches]).tolist() == [0, 2, 2, *[12] * 7]
    assert np.ravel([b.mask for b in batches]).tolist() == [False, *[True] * 9]


def test_its_row_has_a_shape_and_no_data(run):
    rows = run(lambda frames: frames | df.TimeBatch(**FILLING) | df.ToRows())
    assert [(row.shape, len(row.data)) for row in rows] == [([n, 1], n) for n in COUNTS]


def test_yaml_takes_fill_gaps_and_offset(sink):
    step = yaml_provider.time_batch(time="t", time_unit="ms", **FILLING, offset=2)
    with FN_API.pipeline() as p:
        p | beam.Create([beam.Row(t=t, x=1.0) for t in (35, 1, 2)]) | step | sink.write()
    rows = sorted((row.start_time, row.shape[0]) for row in sink.elements())
    assert rows == [(1, 1), (2, 1), (12, 0), (22, 0), (35, 1)]


def test_batched_takes_fill_gaps_and_offset(sink):
    cut = df.TimeBatch(1000, 0, straddle="split", hop=500, offset=100, fill_gaps=0)
    with FN_API.pipeline() as p:
        p | df.ReadAudio(SPEECH).batched(cut) | sink.write()
    found = sorted((window[0], len(batch.data)) for (_, batch), _, window, _ in sink.records())
    starts = range(-900, 7100, 500)
    assert found == [(t, 16 * (min(t + 1000, 7100) - max(t, 0))) for t in starts]
