"""Live batches wait for a full call, but not for long, and a later grouping loses none."""

import time

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from tests.audio_samples import write_noise
from tests.engines import Sink

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
STREAMS, SECONDS = 16, 12


def call_sizes(datas):
    return [(len(datas), time.time())] * len(datas)


def spread_out(path, frame):
    """Sixteen streams, whose segments of 2 s end at different times."""
    for stream in range(STREAMS):
        ends = (frame.end_time // 100 + stream) % 20 == 0 or frame.flags
        yield stream, df.Frame(frame.data, frame.start_time, frame.end_time, flags=2 * bool(ends))


@pytest.mark.parametrize("time_window", [-1, 1000], ids=["segments", "clock"])
def test_calls_fill_up_across_live_streams(portable_engine, time_window, tmp_path, capsys):
    write_noise(tmp_path / "a.wav", SECONDS, 100)
    before, after, grouped = (Sink(tmp_path / name) for name in "abc")
    with portable_engine.pipeline("--max_bundle_time_mills=50", streaming=True) as p:
        frames = (
            p | df.PlayAudio(tmp_path / "a.wav", frame_duration=100) | beam.FlatMapTuple(spread_out)
        )
        batches = frames | df.TimeBatch(time_window, 0, num_shards=2)
        results = batches | df.RunModel(call_sizes, batch_size=8, max_wait=1000)
        batches | "Before" >> before.write()
        results | "After" >> after.write()
        if time_window == -1:
            results |= beam.WindowInto(beam.window.FixedWindows(0.1))
        results | beam.GroupByKey() | grouped.write()

    came = {(key, batch.start_time): moment for (key, batch), _, _, moment in before.records()}
    sizes = [result.data[0] for _, result in after.elements()]
    waits = [result.data[1] - came[key, result.start_time] for key, result in after.elements()]
    assert sorted((k, r.start_time) for k, group in grouped.elements() for r in group) == sorted(
        came
    )
    assert len(sizes) == len(came) > 5 * STREAMS
    mean = len(sizes) / np.reciprocal(sizes, dtype=float).sum()
    with capsys.disabled():
        print(f"\n{mean:.1f} batches in a call, and a wait of {max(waits):.2f} s at most")
    assert mean >= 6
    assert max(sizes) == 8


def test_a_call_that_does_not_fill_leaves_while_the_stream_goes_on(portable_engine, tmp_path, sink):
    write_noise(tmp_path / "a.wav", SECONDS, 100)
    with portable_engine.pipeline("--max_bundle_time_mills=50", streaming=True) as p:
        batches = p | df.PlayAudio(tmp_path / "a.wav", frame_duration=100) | df.TimeBatch(3000, 0)
        (
            batches
            | df.RunModel(call_sizes, batch_size=8, max_wait=1000)
            | beam.GroupByKey()
            | sink.write()
        )
    assert [result.data[0] for _, group in sink.elements() for result in group] == [1] * 4
