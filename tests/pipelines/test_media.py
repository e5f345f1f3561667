"""``beam-dataflow batch`` on mixed recordings and on video. The engine is FnApiRunner."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.pipelines.command import main
from tests.audio_samples import contents, lines, speech, stored, write_noise
from tests.media_samples import FLOOR, coded, overwritten, pictures, write_video, write_with_gaps

pytestmark = pytest.mark.usefixtures("in_tmp_path")
GOLDEN = Path(__file__).parent / "golden"


def batch(words):
    return main(["batch", *words.split(), "--output", "out"])


def test_with_a_rate_and_mono_a_mixed_folder_gives_batches_of_one_shape(capsys):
    write_noise("in/a.wav", 2, 44_100, 2)
    write_noise("in/call.sph", 2, 8000, format="NIST")
    Path("in/memo.m4a").write_bytes(coded(speech(), "ipod", "aac"))
    Path("in/really a webm.wav").write_bytes(coded(speech(), "webm", "libopus"))
    shutil.copy(FLOOR, "in")
    write_video("in/silent.mkv", pictures(2))
    for name in ("a.txt", "b.TXT", "cover.jpg"):
        Path("in", name).touch()
    assert batch("in --time-window 500 --sample-rate 16000 --channels mono --drop-remainder") == 0
    batches = list(df.load_batches("out"))
    assert len({stream for stream, _ in batches}) == 5
    assert {(b.data.shape, b.meta["sample_rate"]) for _, b in batches} == {((8000,), 16_000)}
    said = capsys.readouterr()
    assert "0 rejections. Skipped 2 .txt, 1 .jpg. Wrote" in said.out
    assert said.err == "beam-dataflow: warning: in/silent.mkv: it has no sound.\n"


def test_a_gap_in_the_sound_is_refused_or_left_empty(capsys):
    write_with_gaps("a.mkv", dict.fromkeys([0, 48_000], np.full(16_000, 0.5, "f4")))
    assert batch("a.mkv --time-window 1000") == 1
    assert (
        "2.00 s of its sound are missing after 1.00 s. Give --allow-partial"
        in capsys.readouterr().err
    )
    assert batch("a.mkv --time-window 1000 --allow-partial --overwrite") == 0
    got = [(b.start_time, b.flags, b.data.mean()) for _, b in df.load_batches("out") if b.data.size]
    assert got == [(0, df.FlowFlag.SEG, 0.5), (3000, df.FlowFlag.EOS, 0.5)]


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_a_file_that_is_rejected_late_leaves_nothing_among_the_batches(format, capsys):
    write_noise("in/good.wav", 1)
    assert batch(f"in --time-window 500 --format {format}") == 0
    wanted = contents("out")
    write_noise(bad := Path("in/bad.flac"), 4)
    bad.write_bytes(overwritten(bad.read_bytes(), 0.8, 0.9))
    assert batch(f"in --time-window 500 --format {format} --overwrite") == 1
    assert contents("out") == wanted | {"rejected.jsonl": mock.ANY}
    assert [line["error"] for line in lines("out/rejected.jsonl")] == ["AudioError"]
    assert "1 file, 1.0 seconds of audio, 2 batches, 1 rejection." in capsys.readouterr().out


def test_a_partial_file_has_true_batches_and_is_named_in_the_label(capsys):
    write_noise("in/good.wav", 1)
    samples = write_noise(bad := Path("in/bad.flac"), 4)
    bad.write_bytes(overwritten(bad.read_bytes(), 0.5, 0.6))
    assert batch("in --time-window 2000 --offset 1000 --allow-partial") == 0
    batches = [each for stream, each in df.load_batches("out") if stream == "in/bad.flac"]
    assert [each.flags for each in batches] == [0, df.FlowFlag.SEG, 0, df.FlowFlag.EOS]
    for each in batches:
        span = slice(round(each.start_time * 16), round(each.end_time * 16))
        np.testing.assert_array_equal(each.data, samples[span])
    [label] = lines("out/format.json")
    assert (label["format"], list(label["partial"])) == (1, ["in/bad.flac"])
    assert "0 rejections. Read 1 file only in part." in capsys.readouterr().out


def test_telephony_files_are_found_in_a_folder(capsys):
    Path("in").mkdir()
    for name, size in {"a.ulaw": 8000, "b.ALAW": 8000, "c.sln16": 32_000, "d.pcm": 8000}.items():
        Path("in", name).write_bytes(b"\xff" * size)
    assert batch("in --time-window 500") == 0
    assert (
        "3 files, 3.0 seconds of audio, 6 batches, 0 rejections. Skipped 1 .pcm."
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("format", "name"), [("npy", "format-3"), ("parquet", "format-3-parquet")])
def test_split_channels_come_back_as_streams(format, name):
    samples = write_noise("call.wav", 0.04, 100, 2)
    assert batch(f"call.wav --time-window 20 --channels split --format {format}") == 0
    for folder in "out", GOLDEN / name:
        got = [(key, batch.data.tolist()) for key, batch in df.load_batches(folder)]
        assert got == [
            (("call.wav", n), samples[at : at + 2, n].tolist()) for at in (0, 2) for n in (0, 1)
        ]
    assert stored("out") == stored(GOLDEN / name)


def test_a_folder_of_sound_in_parquet_is_loaded_and_is_still_what_the_command_writes():
    samples, golden = write_noise("a.wav", 0.05, 100), GOLDEN / "format-2-sound"
    assert batch("a.wav --time-window 30 --pad-to 3 --format parquet") == 0
    got = [(b.data[b.mask].tolist(), b.meta["sample_rate"]) for _, b in df.load_batches(golden)]
    assert got == [(samples[:3].tolist(), 100), (samples[3:].tolist(), 100)]
    assert stored("out") == stored(golden)


def test_a_folder_of_video_is_loaded_and_is_still_what_the_command_writes():
    write_video("a.mkv", shown := pictures(3, 2, 4))
    assert batch("a.mkv --video --batch-size 2") == 0
    clips = [clip.data for _, clip in df.load_batches(GOLDEN / "format-2-video")]
    np.testing.assert_equal(clips, [np.stack(shown[:2]), np.stack(shown[2:])])
    assert stored("out") == stored(GOLDEN / "format-2-video")


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_video_gives_stacks_of_pictures(format, capsys):
    write_video("a.mkv", shown := pictures(10))
    assert batch(f"a.mkv --video --batch-size 4 --padding --format {format} --plot a.png") == 0
    clips = np.concatenate([batch.data[batch.mask] for _, batch in df.load_batches("out")])
    np.testing.assert_array_equal(clips, shown, strict=True)
    assert capsys.readouterr().out.startswith("1 file, 0.4 seconds of video, 3 batches")


def test_fps_and_size_give_one_shape():
    shutil.copy(FLOOR, "a.mp4")
    write_video("b.mkv", pictures(25))
    Path("bad.mov").write_text("not a video")
    assert batch(". --video --fps 8 --size 12x20 --time-window 500 --drop-remainder") == 1
    assert [line["shape"] for line in lines("out/manifest.jsonl")] == [[4, 12, 20, 3]] * 6
    assert [line["error"] for line in lines("out/rejected.jsonl")] == ["VideoError"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--fps 5", "--fps needs --video"),
        ("--video --size 224", "such as 224x224"),
        ("--video --size 0x5", "--size must be at least 1"),
        ("--video --live", "--live is for audio, not video"),
        ("--video --sample-rate 8000", "--sample-rate is for audio, not video"),
        ("--time-column t --channels mono", "--channels is for audio, not tables"),
        ("--time-column t --allow-partial", "--allow-partial is for audio and video"),
        ("--video --time-column t", "either --video or --time-column"),
        ("--video", "no video found in '.'"),
        ("--sample-rate 16k", "expected a number"),
    ],
)
def test_a_wrong_flag_is_one_line_and_status_2(words, message, capsys):
    assert batch(f". --time-window 500 {words}") == 2
    assert message in capsys.readouterr().err
