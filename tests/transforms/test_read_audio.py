import subprocess
import sys

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from tests.audio_samples import SPEECH, write_noise
from tests.engines import FN_API, Sink, counters
from tests.media_samples import overwritten, pictures, write_video, write_with_gaps

SOURCES = [df.ReadAudio, lambda *args, **kwargs: df.PlayAudio(*args, speed=np.inf, **kwargs)]
both_sources = pytest.mark.parametrize("source", SOURCES, ids=["ReadAudio", "PlayAudio"])


@both_sources
def test_each_file_is_a_stream_of_exact_frames_that_ends_with_eos(source, tmp_path, sink):
    expected = []
    for name, seconds, rate, channels in [("a.wav", 0.1, 16_000, 1), ("b.flac", 0.25, 11_025, 2)]:
        samples = write_noise(tmp_path / "in" / name, seconds, rate, channels)
        for frame in df.frames_from_array(samples, rate, 25):
            frame.meta = {"sample_rate": rate}
            expected.append((str(tmp_path / "in" / name), frame))
    with FN_API.pipeline() as pipeline:
        frames = pipeline | source(tmp_path / "in", frame_duration=25)
        frames | sink.write()

    records = sorted(sink.records(), key=lambda record: (record[0][0], record[1]))
    assert [element for element, *_ in records] == expected
    assert [stamp for _, stamp, *_ in records] == [frame.start_time for _, frame in expected]
    assert frames.element_type == beam.typehints.Tuple[str, df.Frame]
    assert frames.is_bounded == (source is df.ReadAudio)


@both_sources
def test_split_makes_a_stream_of_each_channel(source, tmp_path, sink):
    both, mono = (
        write_noise(tmp_path / "a.wav", 0.1, channels=2),
        write_noise(tmp_path / "b.wav", 0.1),
    )
    with FN_API.pipeline() as pipeline:
        pipeline | source(tmp_path, channels="split") | sink.write()
    streams = {key: batch.data for key, batch in df.time_batch(sink.elements(), -1, 0)}
    a, b = str(tmp_path / "a.wav"), str(tmp_path / "b.wav")
    np.testing.assert_equal(streams, {(a, 0): both[:, 0], (a, 1): both[:, 1], (b, 0): mono})


@pytest.mark.parametrize("rate", [None, 8000])
@pytest.mark.parametrize("how", ["ReadAudio", "batched", "PlayAudio"])
def test_sound_meets_its_pictures_after_a_gap(how, rate, tmp_path, sink, caplog):
    parts = {0: np.zeros(16_000, "f4"), 48_000: np.full(16_000, 0.5, "f4")}
    path = write_with_gaps(tmp_path / "a.mkv", parts, flash_at=3000)
    with FN_API.pipeline() as pipeline:
        source = SOURCES[how == "PlayAudio"](path, sample_rate=rate, allow_partial=True)
        sound = pipeline | (source.batched(df.TimeBatch(100, 0)) if how == "batched" else source)
        sound | "Sound" >> sink.write()
        pipeline | df.ReadVideo(path) | "Pictures" >> sink.write()
    strong = [each for _, each in sink.elements() if each.data.mean() > 0.4]
    starts = [min(f.start_time for f in strong if f.data.ndim == rank) for rank in (1, 3)]
    assert starts == [3000, 3000]
    assert "a.mkv was read in part: 2.00 s of its sound are missing" in caplog.text


@both_sources
def test_skipped_files_and_a_video_without_sound_are_named(source, tmp_path, sink, caplog):
    write_video(tmp_path / "silent.mkv", pictures(2))
    (tmp_path / "memo.dss").touch()
    with FN_API.pipeline() as pipeline:
        pipeline | source(tmp_path) | sink.write()
    assert not sink.elements()
    assert "silent.mkv: it has no sound" in caplog.text
    assert "1 .dss" in caplog.text


@both_sources
def test_a_file_without_samples_is_just_eos(source, tmp_path, sink):
    write_noise(tmp_path / "empty.wav", 0)
    with FN_API.pipeline() as pipeline:
        pipeline | source(tmp_path / "empty.wav") | sink.write()
    assert sink.elements() == [(str(tmp_path / "empty.wav"), df.Frame(None, 0, flags=1))]


@both_sources
def test_an_unreadable_file_fails_the_pipeline_by_name(source, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    pipeline = FN_API.pipeline()
    pipeline | source(tmp_path)
    with pytest.raises(Exception, match=r"cannot read .*bad\.wav.*with_exception_handling"):
        pipeline.run()


@both_sources
def test_exception_handling_sets_an_unreadable_file_aside(source, tmp_path, sink, caplog):
    (tmp_path / "bad.wav").write_text("not audio")
    (tmp_path / "cut.wav").write_bytes(SPEECH.read_bytes()[: 44 + 6400])
    letters = Sink(tmp_path / "letters")
    pipeline = FN_API.pipeline()
    frames, rejected = pipeline | source(tmp_path, allow_partial=True).with_exception_handling()
    frames | "Frames" >> sink.write()
    rejected | "Letters" >> letters.write()
    result = pipeline.run()

    [(path, (error, message, _))] = letters.elements()
    assert (path, error) == (str(tmp_path / "bad.wav"), df.AudioError)
    assert path in message
    assert [frame.flags for _, frame in sink.elements()] == [0] * 9 + [df.FlowFlag.EOS]
    assert "cut.wav was read in part: it is truncated" in caplog.text
    assert counters(result) == {
        "audio_files_read": 1,
        "audio_files_damaged": 1,
        "audio_files_rejected": 1,
    }


@both_sources
def test_a_truncated_file_fails_the_pipeline_with_its_remedy(source, tmp_path):
    (tmp_path / "cut.wav").write_bytes(SPEECH.read_bytes()[:6444])
    pipeline = FN_API.pipeline()
    pipeline | source(tmp_path)
    with pytest.raises(
        Exception, match=r"cut\.wav: it is truncated after 0\.20 s.*allow_partial=True"
    ):
        pipeline.run()


@both_sources
def test_a_file_that_is_rejected_late_gives_only_true_frames_and_no_eos(source, tmp_path, sink):
    samples = write_noise(path := tmp_path / "a.flac", 4)
    path.write_bytes(overwritten(path.read_bytes(), 0.5, 0.6))
    letters = Sink(tmp_path / "letters")
    with FN_API.pipeline() as pipeline:
        frames, rejected = pipeline | source(path).with_exception_handling()
        frames | "Frames" >> sink.write()
        rejected | "Letters" >> letters.write()
    [(_, batch)] = df.time_batch(sink.elements(), -1, 0)
    assert batch.flags == df.FlowFlag.SEG
    np.testing.assert_array_equal(batch.data, samples[: len(batch.data)])
    assert [(each, error) for each, (error, *_) in letters.elements()] == [
        (str(path), df.AudioError)
    ]


@both_sources
def test_an_input_without_audio_is_refused_when_the_source_is_applied(source, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no audio found in .*typo"):
        FN_API.pipeline() | source([SPEECH, tmp_path / "typo"])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"inputs": []}, ValueError),
        ({"inputs": 7}, TypeError),
        ({"frame_duration": 0}, ValueError),
        ({"frame_duration": np.inf}, ValueError),
        ({"frame_duration": "20"}, TypeError),
        ({"sample_rate": 16_000.5}, TypeError),
        ({"sample_rate": 10**7}, ValueError),
        ({"channels": 1}, TypeError),
        ({"detect_voice": True}, ValueError),
        ({"allow_partial": "no"}, TypeError),
        ({"speed": np.nan}, ValueError),
        ({"speed": True}, TypeError),
        ({"watermark_lag": -1}, ValueError),
        ({"watermark_lag": 1e300}, ValueError),
        ({"players": 0}, ValueError),
        ({"players": 1.5}, TypeError),
    ],
)
def test_a_wrong_argument_is_refused_at_once_by_name(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        df.PlayAudio(**{"inputs": SPEECH, **arguments})


@pytest.mark.parametrize("runner", ["PrismRunner", "DirectRunner"])
def test_several_players_are_refused_where_frames_would_be_lost(runner):
    with pytest.raises(ValueError, match="players must be 1 on Prism"):
        beam.Pipeline(runner) | df.PlayAudio(SPEECH, players=2)


def test_importing_the_package_does_not_load_the_decoder():
    code = "import sys, beam_dataflow; sys.exit(bool({'av', 'soundfile', 'soxr'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
