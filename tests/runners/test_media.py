"""Sound and pictures of one file, on Prism and Flink."""

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from tests.audio_samples import write_noise
from tests.media_samples import FLOOR


def test_batched_sound_and_pictures_join_window_by_window(portable_engine, sink):
    sound = df.ReadAudio(FLOOR, sample_rate=8000, channels="mono")
    with portable_engine.pipeline() as pipeline:
        audio = pipeline | sound.batched(df.TimeBatch(500, 0))
        video = pipeline | df.ReadVideo(FLOOR, fps=10, size=(6, 8)).batched(df.TimeBatch(500))
        (audio, video) | beam.CoGroupByKey() | sink.write()
    shapes = {span: [b.data.shape for [b] in both] for (_, both), _, span, _ in sink.records()}
    assert [shapes[at, at + 500] for at in range(0, 2000, 500)] == [[(4000,), (5, 6, 8, 3)]] * 4


def test_live_channels_are_streams_of_their_own(portable_engine, tmp_path, sink):
    samples = write_noise(tmp_path / "call.flac", 2, channels=2)
    with portable_engine.pipeline(streaming=True) as pipeline:
        frames = pipeline | df.PlayAudio(tmp_path / "call.flac", speed=4, channels="split")
        frames | df.TimeBatch(-1, 0, num_shards=2) | sink.write()
    heard = {channel: batch.data for (_, channel), batch in sink.elements()}
    np.testing.assert_equal(heard, dict(enumerate(samples.T)))
