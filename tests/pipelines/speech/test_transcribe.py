"""The command on files, with the real model."""

import json
import subprocess

import numpy as np
import pytest
import soundfile

from beam_dataflow.pipelines.command import main
from beam_dataflow.transforms.speech.recognition import SpeechModel
from tests import audio_samples
from tests.recordings import MODEL, RATE, joined, sentences, word_error, words, write_stereo

pytestmark = pytest.mark.speech


def transcribe(inputs, output, *flags):
    argv = ["transcribe", str(inputs), "--output", str(output), "--runner=FnApiRunner"]
    return main([*argv, "--model", MODEL, *flags])


def lines_of(output, name):
    return [
        line
        for line in audio_samples.lines(output / "transcript.jsonl")
        if line["stream"].endswith(f"/{name}")
    ]


def text_of(output, name):
    return " ".join(line["text"] for line in lines_of(output, name))


def room_noise(seconds):
    return np.random.default_rng(0).normal(0, 0.003, seconds * RATE)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """One run over a folder, without --language."""
    inputs, output = tmp_path_factory.mktemp("in"), tmp_path_factory.mktemp("out")
    samples = joined(sentences()).samples
    soundfile.write(inputs / "read.wav", samples, RATE)
    write_stereo(inputs / "stereo.flac", samples)
    soundfile.write(inputs / "silent.wav", np.r_[np.zeros(3 * RATE), room_noise(3)], RATE)
    soundfile.write(inputs / "empty.wav", np.zeros(0), RATE)
    soundfile.write(inputs / "cut off.wav", sentences()[1].samples[:-4321], RATE)
    # From "Mister John" to "consider" the reader takes no breath.
    soundfile.write(
        inputs / "breathless.wav", np.tile(sentences()[0].samples[6000:54000], 11), RATE
    )
    assert transcribe(inputs, output) == 0
    return output


def test_read_english_has_a_word_error_of_at_most_5_percent(output):
    assert word_error(joined(sentences()).text, text_of(output, "read.wav")) <= 0.05


def test_the_same_speech_as_44_khz_stereo_is_within_a_point(output):
    mono, stereo = (
        word_error(joined(sentences()).text, text_of(output, name))
        for name in ("read.wav", "stereo.flac")
    )
    assert abs(mono - stereo) <= 0.01


def test_silence_gives_no_text_and_no_subtitles(output):
    assert lines_of(output, "silent.wav") == lines_of(output, "empty.wav") == []
    names = sorted(path.name.rpartition("-")[0] for path in output.glob("subtitles/*.srt"))
    assert names == ["breathless", "cut_off", "read", "stereo"]


def test_speech_up_to_a_files_last_sample_is_transcribed(output):
    assert words(text_of(output, "cut off.wav")).endswith("young man")


def test_speech_without_a_pause_is_cut_at_30_seconds_and_goes_on(output):
    first, second = lines_of(output, "breathless.wav")
    assert 29_900 < first["end_time"] - first["start_time"] <= 30_000
    assert (second["start_time"], second["end_time"]) == (first["end_time"], 33_000)
    assert "john" in words(first["text"])
    assert "john" in words(second["text"])


def test_ffprobe_finds_each_line_in_the_subtitles_at_its_time(output):
    (subtitles,) = output.glob("subtitles/read-*.srt")
    probe = ["ffprobe", "-v", "warning", "-of", "json", "-show_packets", subtitles]
    result = subprocess.run(probe, capture_output=True, check=True)
    assert result.stderr == b""
    cues = [(p["pts"], p["duration"], int(p["size"])) for p in json.loads(result.stdout)["packets"]]
    assert len(cues) == 10
    assert cues == [
        (line["start_time"], line["end_time"] - line["start_time"], len(line["text"].encode()))
        for line in lines_of(output, "read.wav")
    ]


def test_fixed_windows_give_no_text_for_silence_noise_or_a_20_ms_remainder(tmp_path, monkeypatch):
    calls, loads = [], []
    run_inference, load_model = SpeechModel.run_inference, SpeechModel.load_model
    monkeypatch.setattr(
        SpeechModel,
        "run_inference",
        lambda self, clips, *more: calls.append(len(clips)) or run_inference(self, clips, *more),
    )
    monkeypatch.setattr(
        SpeechModel, "load_model", lambda self, **_: loads.append(1) or load_model(self)
    )
    sentence = sentences()[1]
    speech = np.pad(sentence.samples, (0, 4 * RATE - len(sentence.samples)))
    samples = [np.zeros(4 * RATE), speech, room_noise(4), speech, speech[20_000:20_320]]
    soundfile.write(tmp_path / "a.wav", np.concatenate(samples), RATE)
    flags = ["--time-window", "4000", "--language", "en"]
    assert transcribe(tmp_path / "a.wav", tmp_path / "out", *flags) == 0
    lines = lines_of(tmp_path / "out", "a.wav")
    assert [(line["start_time"], line["end_time"], words(line["text"])) for line in lines] == [
        (4000, 8000, sentence.text),
        (12_000, 16_000, sentence.text),
    ]
    assert calls == [3], "the windows with sound go to the model in one call"
    assert len(loads) == 2, "once to check it, and once in the worker"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "./no/such/folder"], "cannot load the model ./no/such/folder: "),
        (["--model", "."], "cannot load the model .: "),
        (["--model", ""], "--model is empty"),
        (["--language", "english"], "does not know the language 'english'. Give --language one"),
    ],
)
def test_a_bad_model_or_language_is_one_line_and_spares_the_earlier_result(
    flags, message, output, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", np.zeros(100), RATE)
    earlier = (output / "transcript.jsonl").read_bytes()
    assert transcribe("a.wav", output, "--overwrite", *flags) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert (output / "transcript.jsonl").read_bytes() == earlier
