"""The live source's watermark, as Prism and Flink see it."""

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from tests.audio_samples import write_noise
from tests.engines import Sink


def windowed(frames):
    """Plain Beam, which emits a window when the watermark passes it and drops what is late."""
    return frames | beam.WindowInto(beam.window.FixedWindows(0.5)) | beam.GroupByKey()


def test_a_plain_window_gets_every_frame_while_the_files_play(portable_engine, tmp_path, sink):
    files = {"a.wav": (6, 16_000), "b.flac": (2.3, 11_025)}
    written = {name: write_noise(tmp_path / "in" / name, *size) for name, size in files.items()}
    played = Sink(tmp_path / "played")
    with portable_engine.pipeline(streaming=True) as pipeline:
        frames = pipeline | df.PlayAudio(tmp_path / "in")
        frames | "Played" >> played.write()
        windowed(frames) | beam.MapTuple(lambda path, group: (path, list(group))) | sink.write()

    for name, samples in written.items():
        seen = [f for path, group in sink.elements() if path.endswith(name) for f in group]
        seen.sort(key=lambda frame: frame.start_time)
        np.testing.assert_array_equal(np.concatenate([frame.data for frame in seen]), samples)
    assert min(came for *_, came in sink.records()) < max(came for *_, came in played.records())


def test_batches_after_the_first_do_not_wait_for_a_lagging_watermark(
    portable_engine, tmp_path, sink
):
    write_noise(tmp_path / "call.wav", 12)
    windows = Sink(tmp_path / "windows")
    with portable_engine.pipeline(streaming=True) as pipeline:
        frames = pipeline | df.PlayAudio(tmp_path / "call.wav", watermark_lag=5000)
        batches, _ = frames | df.TimeBatch(500, 0).with_exception_handling()
        batches | "Batches" >> sink.write()
        windowed(frames) | beam.Keys() | "Windows" >> windows.write()

    left, passed = ({span: came for *_, span, came in s.records()} for s in (sink, windows))
    assert sorted(left) == sorted(passed) == [(n * 500, n * 500 + 500) for n in range(24)]
    # The first batch holds back those behind it, and the end of the file ends the watermark too.
    assert [span for span in sorted(left)[4:-4] if left[span] >= passed[span]] == []
