"""What ``transcribe`` does around the model. tests/speech has the tests with a real one."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from apache_beam.ml.inference.base import ModelHandler

import beam_dataflow as df
from beam_dataflow.pipelines import transcribe
from beam_dataflow.pipelines.cli import transcribe_command
from beam_dataflow.pipelines.cli.captions import showing_captions
from beam_dataflow.pipelines.command import main
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.pipelines.output.journal import RESULTS, Journal
from beam_dataflow.pipelines.output.subtitles import clock_time
from tests.audio_samples import contents, lines, write_noise
from tests.engines import wait_for
from tests.media_samples import overwritten

GOLDEN = Path(__file__).parent / "golden_transcript"


class Listener(ModelHandler):
    """Stands in for Whisper. It has no words for a quiet clip."""

    def load_model(self):
        return lambda clip: f'Ça fait "{len(clip)}".' if clip.max() > 0.1 else "..."

    def run_inference(self, batch, model, inference_args=None):
        return map(model, batch)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transcribe_command, "_EXTRA", ())
    monkeypatch.setattr(transcribe_command, "_checked_model", lambda *_, **__: Listener())
    Path("in").mkdir()
    flags = ["--output", "out", "--time-window", "1000", "--runner", "FnApiRunner"]
    return lambda *more: main(["transcribe", "in", *flags, *more])


def write(name, *parts):
    """Each part is a level and a number of samples."""
    samples = np.concatenate([np.resize([1.0, -1.0], n) * level for level, n in parts])
    soundfile.write(f"in/{name}", samples, 16_000)


def test_the_output_equals_the_golden_folder(run, capsys):
    write("b.wav", (0.5, 16_000), (0, 16_000), (0.01, 16_000), (0.5, 8001))
    write("a.wav", (0.5, 16_320))
    write("silent.wav", (0, 40_000))
    assert run() == 0
    assert contents("out") == contents(GOLDEN)
    assert capsys.readouterr().out.startswith("3 files, 7.0 seconds of audio, 3 lines of text")


def test_a_damaged_file_has_no_lines_unless_a_part_will_do(run):
    write_noise(path := Path("in/a.flac"), 6)
    path.write_bytes(overwritten(path.read_bytes(), 0.45, 0.7))
    assert run() == 1
    assert (lines("out/transcript.jsonl"), list(Path("out").rglob("*.srt"))) == ([], [])
    assert run("--allow-partial", "--overwrite") == 0
    said = lines("out/transcript.jsonl")
    assert (said[0]["start_time"], said[-1]["end_time"]) == (0, 6000)
    assert not any(line["start_time"] < 4200 and line["end_time"] > 2700 for line in said)
    assert list(lines("out/format.json")[0]["partial"]) == ["in/a.flac"]


def test_split_gives_each_channel_its_own_lines_and_subtitles(run):
    loud = np.resize([0.5, -0.5], 32_000)
    soundfile.write(
        "in/call.wav", np.column_stack([loud, loud * (np.arange(32_000) >= 16_000)]), 16_000
    )
    assert run("--channels", "split") == 0
    said = [(line["start_time"], line["channel"]) for line in lines("out/transcript.jsonl")]
    assert said == [(0, 0), (1000, 0), (1000, 1)]
    cues = {path.suffixes[0]: path.read_text().count("-->") for path in Path("out").rglob("*.srt")}
    assert cues == {".0": 2, ".1": 1}
    assert contents("out") == contents(GOLDEN.with_name("golden_transcript_split"))


def test_overwrite_leaves_no_subtitles_of_split_channels(run):
    soundfile.write("in/call.wav", np.resize([[0.5, 0.5], [-0.5, -0.5]], (16_000, 2)), 16_000)
    assert run("--channels", "split") == 0
    assert len(contents("out/subtitles")) == 2
    assert run("--overwrite") == 0
    assert list(contents("out/subtitles")) == ["call-741aa5c028ae.srt"]


def test_a_bad_file_is_named_and_the_others_are_transcribed(run, capsys):
    write("a.wav", (0.5, 16_000))
    Path("in/bad.wav").write_text("not audio")
    assert run() == 1
    assert "in/bad.wav" in capsys.readouterr().err
    assert json.loads(Path("out/rejected.jsonl").read_text())["stream"] == "in/bad.wav"
    assert json.loads(Path("out/transcript.jsonl").read_text())["stream"] == "in/a.wav"


def test_an_earlier_result_is_replaced_only_with_overwrite_and_then_wholly(run):
    write("a.wav", (0.5, 16_000))
    assert run() == 0
    earlier = contents("out")
    write("a.wav", (0, 16_000))
    assert run() == 2
    assert contents("out") == earlier
    assert run("--overwrite") == 0
    assert Path("out/transcript.jsonl").read_text() == ""
    assert not list(Path("out").rglob("*.srt"))


@pytest.mark.parametrize("window", ["0", "-2", "20", "30001"])
def test_a_window_that_whisper_cannot_take_is_refused(run, window, capsys):
    assert run("--time-window", window) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--time-window must be from 100 to 30000 ms" in line


def test_without_the_extra_one_line_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["transcribe", "a.wav", "--output", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith('transformers: run pip install ".[speech]" in a clone of beam-dataflow.')


@pytest.mark.parametrize(("metas", "wanted"), [([False, False], False), ([True, False], True)])
def test_a_batch_of_nothing_but_pause_does_not_reach_the_model(metas, wanted):
    for each in metas, [{"sample_rate": 16_000, "is_speech": meta} for meta in metas]:
        batch = df.Batch(np.resize([0.5, -0.5], 8000), 0, 500, metas=each)
        assert transcribe.may_have_speech(("a", batch)) is wanted


def test_subtitle_times_carry_into_seconds_minutes_and_hours():
    times = [0, 59_999.6, 3_723_004, 360_000_000]
    wanted = ["00:00:00,000", "00:01:00,000", "01:02:03,004", "100:00:00,000"]
    assert list(map(clock_time, times)) == wanted


def test_captions_come_during_the_run_once_each_and_not_from_an_earlier_run(tmp_path, capsys):
    folder = OutputFolder(str(tmp_path))

    def record(start, text, folder=folder):
        line = {"stream": "a.wav", "start_time": start, "end_time": start + 500, "text": text}
        Journal(folder).add(RESULTS, "a.wav", [line])

    record(0, "Earlier.", OutputFolder(str(tmp_path)))
    with showing_captions(folder):
        record(1500, "One.")
        assert wait_for(lambda: capsys.readouterr().out, "text") == "00:00:01,500\ta.wav\tOne.\n"
        record(1500, "One.")
        record(3000, "Two.")
    assert capsys.readouterr().out == "00:00:03,000\ta.wav\tTwo.\n"
