"""A grouping after any public transform sees each of its outputs once, in the output's window."""

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from tests.audio_samples import write_noise
from tests.engines import Sink
from tests.nodes import node
from tests.streams import frame
from tests.transforms.test_run_model import Total

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
FRAMES = [(key, frame(time, time + 10)) for key in "ab" for time in range(300, -100, -10)]
BLOCKS = [(key, df.FrameBlock(np.arange(40), np.arange(300, -100, -10))) for key in "ab"]
HOP = {"time_window": 100, "hop": 20}


def ungroup(key, group):
    return [(key, each) for each in group]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_grouping_after_each_transform(portable_engine, streaming, tmp_path):
    write_noise(tmp_path / "a.wav", 0.5)
    with portable_engine.pipeline(streaming=streaming) as p:
        frames = p | (ShuffledTestStream(FRAMES, 1) if streaming else beam.Create(FRAMES))
        hopping = frames | "Hop" >> df.TimeBatch(**HOP)
        segments = frames | "Segments" >> df.TimeBatch(-1, max_duration=50)
        blocks = p | "Table" >> beam.Create(BLOCKS)
        outputs = {
            "windows": hopping,
            "segments": segments,
            "model": hopping | "Model" >> df.RunModel(Total()),
            "segment model": segments | "SegmentModel" >> df.RunModel(Total()),
            "full calls": hopping | "Full" >> df.RunModel(Total(), batch_size=7, max_wait=500),
            "counts": frames | "Counts" >> df.CountBatch(4, 2),
            "blocks": blocks | "Blocks" >> df.TimeBatch(**HOP, num_shards=2),
            "node": (frames, frames) | "Pair" >> node(np.add, HOP, HOP),
            "plain node": hopping | "Each" >> node(np.negative, None),
            "source": p | (df.PlayAudio if streaming else df.ReadAudio)(tmp_path / "a.wav"),
        }
        for name, output in outputs.items():
            output | f"Direct {name}" >> Sink(tmp_path / name / "direct").write()
            if output.windowing.is_default():
                output |= f"Window {name}" >> beam.WindowInto(beam.window.FixedWindows(0.1))
            grouping = beam.GroupByKey() | beam.FlatMapTuple(ungroup)
            output | f"Group {name}" >> (grouping | Sink(tmp_path / name / "grouped").write())

    for name in outputs:
        direct, grouped = (
            sorted((key, each.start_time) for key, each in Sink(tmp_path / name / how).elements())
            for how in ("direct", "grouped")
        )
        assert len(set(direct)) == len(direct) > 10, name
        assert grouped == direct, name
