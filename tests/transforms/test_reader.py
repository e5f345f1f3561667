"""On FnApiRunner, ``reader.batched(transform)`` gives what ``reader | transform`` gives."""

import shutil
from unittest import mock

import av
import pytest

import beam_dataflow as df
from beam_dataflow.testing.matching import differences
from beam_dataflow.transforms.io import tracks
from tests.audio_samples import SPEECH, write_noise
from tests.engines import FN_API, Sink, counters
from tests.media_samples import FLOOR, overwritten, pictures, write_video


def result_of(source, folder):
    pipeline, sinks = FN_API.pipeline(), [Sink(folder / name) for name in ("good", "bad")]
    for number, (pcoll, sink) in enumerate(zip(pipeline | source, sinks, strict=True)):
        pcoll | str(number) >> sink.write()
    counts = counters(pipeline.run())
    good, bad = (sink.records() for sink in sinks)
    places = sorted((key, batch.start_time, stamp, span) for (key, batch), stamp, span, _ in good)
    return [record[0] for record in good], places, sorted(r[0][1][1] for r in bad), counts


def assert_same(reader, transform, tmp_path):
    transform = transform.with_exception_handling()
    wanted, *expected = result_of(reader | transform, tmp_path / "apart")
    batches, *rest = result_of(reader.batched(transform), tmp_path / "together")
    assert wanted or expected[1]
    assert not differences(wanted, batches)
    assert rest == expected


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (df.TimeBatch(250, 0, straddle="split"), {}),
        (df.TimeBatch(250, 0, hop=100, straddle="split"), {"channels": "split"}),
        (
            df.TimeBatch(300, 0, align="stream", straddle="split", pad_to=5000),
            {"sample_rate": 8000},
        ),
        (df.TimeBatch(-1, 0, max_duration=900), {"channels": "mono"}),
        (df.TimeBatch(100), {"frame_duration": 7}),
        (df.TimeBatch(100, max_batch_bytes=1000), {}),
        (df.CountBatch(3000, 1000, padding=True, batch_dim=0), {}),
    ],
)
def test_sound(transform, options, tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "_BULK_VALUES", 12_000)
    write_noise(tmp_path / "in" / "a.wav", 2.013)
    write_noise(tmp_path / "in" / "b.flac", 1.5, 11_025, 2)
    write_noise(tmp_path / "in" / "empty.wav", 0)
    assert_same(df.ReadAudio(tmp_path / "in", **options), transform, tmp_path)


@pytest.mark.parametrize("allow_partial", [False, True])
def test_damaged_sound(allow_partial, tmp_path):
    write_noise(path := tmp_path / "a.flac", 4)
    path.write_bytes(overwritten(path.read_bytes(), 0.5, 0.6))
    reader = df.ReadAudio(path, allow_partial=allow_partial).with_exception_handling()
    frames, _, errors, _ = result_of(reader, tmp_path / "apart")
    cut = df.TimeBatch(700, 0, straddle="split")
    batches, _, messages, _ = result_of(reader.batched(cut), tmp_path / "together")
    assert not differences(list(df.time_batch(frames, 700, 0, straddle="split")), batches)
    assert (messages, len(errors)) == (errors, not allow_partial)


def test_a_truncated_video_is_a_video_error_unless_a_part_will_do(tmp_path):
    write_video(path := tmp_path / "a.mkv", shown := pictures(50))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Exception, match=r"a\.mkv: it is truncated.*allow_partial=True") as raised:
        (FN_API.pipeline() | df.ReadVideo(path)).pipeline.run()
    assert "VideoError" in raised.exconly()
    source = df.ReadVideo(path, allow_partial=True).batched(df.CountBatch(20, drop_remainder=True))
    clips, _, errors, _ = result_of(source.with_exception_handling(), tmp_path)
    assert ([clip.data.tobytes() for _, clip in clips if not clip.is_marker], errors) == (
        [b"".join(shown[:20])],
        [],
    )


@pytest.mark.parametrize("transform", [df.CountBatch(16, 8), df.TimeBatch(500, pad_to=8)])
def test_pictures(transform, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(FLOOR, tmp_path / "in")
    write_video(tmp_path / "in" / "early.mkv", pictures(30), sound_at=300)
    assert_same(df.ReadVideo(tmp_path / "in", fps=15, size=(6, 8)), transform, tmp_path)


@pytest.mark.parametrize(
    ("read", "error"), [(df.ReadAudio, df.AudioError), (df.ReadVideo, df.VideoError)]
)
def test_a_bad_file_is_set_aside_only_if_the_reader_or_the_whole_says_so(read, error, tmp_path):
    (tmp_path / "bad.mp4").write_text("not a video")
    reader, cut = read(tmp_path / "bad.mp4"), df.CountBatch(4)
    for number, source in enumerate(
        [
            reader.with_exception_handling().batched(cut),
            reader.batched(cut).with_exception_handling(),
        ]
    ):
        [message] = result_of(source, tmp_path / str(number))[2]
        assert message.startswith(f"cannot read {tmp_path}/bad.mp4")
    with pytest.raises(Exception, match=r"cannot read .*bad\.mp4") as raised:
        result_of(reader.batched(cut.with_exception_handling()), tmp_path)
    assert error.__name__ in raised.exconly()


@pytest.mark.parametrize(
    ("read", "part"), [(df.ReadAudio, "coded._gaps_and_kind"), (df.ReadVideo, "video.to_millis")]
)
def test_a_decoder_that_gives_up_in_mid_file_fails_only_that_file(read, part, tmp_path):
    source = read(FLOOR).batched(df.TimeBatch(-1, 0)).with_exception_handling()
    with mock.patch(f"beam_dataflow.media.{part}", side_effect=av.InvalidDataError(1, "odd")):
        [message] = result_of(source, tmp_path)[2]
    assert "floor.mp4: the decoder gave up ([Errno 1] odd)" in message


@pytest.mark.parametrize("error", [TypeError, ValueError, NotImplementedError])
@pytest.mark.parametrize(
    ("source", "part"),
    [
        (df.ReadAudio(FLOOR), "av.open"),
        (df.ReadAudio(FLOOR), "av.AudioResampler"),
        (df.ReadAudio(SPEECH), "beam_dataflow.media.plain.PlainSound._is_truncated"),
        (df.ReadAudio(SPEECH, sample_rate=8000), "soxr.ResampleStream"),
        (df.ReadVideo(FLOOR), "av.open"),
        (df.ReadVideo(FLOOR), "beam_dataflow.media.video.to_millis"),
        (
            df.ReadTable(SPEECH.with_name("wrist.csv"), "phone timestamp"),
            "beam_dataflow.tables.conversion.Converter.blocks",
        ),
    ],
)
def test_an_error_of_our_own_fails_the_job_and_blames_no_file(source, part, error, tmp_path):
    with (
        mock.patch(part, side_effect=error("our slip")),
        pytest.raises(Exception, match="our slip") as raised,
    ):
        result_of(source.with_exception_handling(), tmp_path)
    assert "cannot read" not in str(raised.value)


def test_a_threshold_counts_frames(tmp_path):
    # Only the last of these 8 frames is too short to be stacked.
    source = df.ReadAudio(SPEECH, frame_duration=1000).batched(df.TimeBatch(-1))
    assert len(result_of(source.with_exception_handling(threshold=0.13), tmp_path)[2]) == 1
    with pytest.raises(Exception, match="1 of 8 elements were set aside"):
        result_of(source.with_exception_handling(threshold=0.12), tmp_path)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: df.ReadAudio(SPEECH).batched(df.ToRows()), "takes a TimeBatch or a CountBatch"),
        (lambda: FN_API.pipeline() | df.ReadAudio(SPEECH).batched(df.TimeBatch()), "time_window"),
        (lambda: FN_API.pipeline() | df.ReadVideo(SPEECH.parent / "*.wav"), "no video found"),
        (lambda: df.ReadVideo(FLOOR, fps=0), "fps must be more than 0"),
        (lambda: df.ReadVideo(FLOOR, size=224), "size must be .height, width."),
        (lambda: df.ReadVideo(FLOOR, size=(10**5, 1)), "size must be at most"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(make, error):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=error):
        make()
