"""On every engine and after any batching, a model with state gives what a plain loop gives."""

import random

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.transforms.runners import is_streaming
from tests.engines import Sink, assert_counts
from tests.models import Digest, Native, digest, flat, flush, frail, plain_loop
from tests.streams import EOS, SEG, frame, live_twin_of, transform_of, twin_of

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
#: Streams without an EOS end with the input. A mode of None has no batching.
MODES = {
    "frames": None,
    "clock": {"time_window": 30, "batch_dim": 0, "num_shards": 2},
    "hop": {"time_window": 40, "hop": 20, "batch_dim": 0, "max_delay": 25},
    "segments": {"time_window": -1, "batch_dim": 0},
    "count": {"batch_size": 4, "padding": True, "timeout": 1000},
}


def random_streams():
    rng, frames = random.Random(0), []
    for key in range(12):
        starts = [start for start in range(0, 300, 10) if rng.random() < 0.9]
        for start in starts:
            flags = EOS if start == starts[-1] and key % 2 else SEG * (rng.random() < 0.1)
            frames.append((key, frame(start, start + 10, [rng.randrange(10**6)], flags)))
    return frames


def run_and_check(engine, source, folder, streaming):
    frames, expected, sinks = random_streams(), {}, {}
    with engine.pipeline(streaming=streaming) as p:
        elements = p | source(frames)
        for number, (name, mode) in enumerate(MODES.items()):
            batches = elements | f"Cut {name}" >> transform_of(**mode) if mode else elements
            state, delay = (Digest, Native)[number % 2], (mode or {}).get("max_delay", 0)
            step = df.RunModel(frail, state=state, finish=flush, max_delay=delay)
            results, letters = batches | name >> step.with_exception_handling()
            sinks[name] = Sink(folder / name), Sink(folder / f"bad {name}")
            results | f"Write {name}" >> sinks[name][0].write()
            letters | f"Reject {name}" >> sinks[name][1].write()
            twin = live_twin_of if is_streaming(elements) else twin_of
            expected[name] = plain_loop(twin(frames, **mode) if mode else frames, frail)
    for name, (results, failed) in expected.items():
        good, bad = (sink.elements() for sink in sinks[name])
        equal_to_batches(flat(failed))([element for element, _ in bad])
        equal_to_batches(flat(results))(good)


@pytest.mark.parametrize("streaming", [False, True], ids=["batch mode", "streaming mode"])
def test_shuffled_bounded_input(engine, streaming, tmp_path):
    def source(frames):
        return beam.Create(random.Random(1).sample(frames, len(frames)))

    run_and_check(engine, source, tmp_path, streaming)


def test_shuffled_live_input(live_engine, tmp_path):
    run_and_check(
        live_engine, lambda f: ShuffledTestStream(f, disorder=60, bundle_size=40), tmp_path, True
    )


def test_live_results_are_not_late_for_later_windows_and_idle_time_is_counted(
    portable_engine, sink
):
    frames = [("a", frame(start, start + 10)) for start in (0, 10, 30, 5000, 5010)]
    with portable_engine.pipeline(streaming=True) as p:
        (
            p
            | ShuffledTestStream(frames, disorder=0, bundle_size=1)
            | df.RunModel(digest, state=Digest, finish=lambda _: np.zeros(1), idle_time=1000)
            | beam.WindowInto(beam.window.FixedWindows(0.5))
            | beam.GroupByKey()
            | sink.write()
        )
    starts = {
        span: sorted(r.start_time for r in group) for (_, group), _, span, _ in sink.records()
    }
    assert starts == {
        (0, 500): [0, 10, 30],
        (1000, 1500): [40],
        (5000, 5500): [5000, 5010],
        (6000, 6500): [5020],
    }
    assert_counts(portable_engine, p.result, sequences_idle=2)
