"""What ``beam-dataflow batch`` writes. Without --runner, its engine is FnApiRunner."""

import importlib.util
import shutil
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.pipelines.command import main
from beam_dataflow.pipelines.output.batch_files import write_batch
from beam_dataflow.pipelines.output.folder import OutputFolder
from tests.audio_samples import SPEECH, contents, lines, manifest, speech, write_noise
from tests.command_cases import flags_for, with_every_parameter
from tests.engines import FN_API

GOLDEN = Path(__file__).parent / "golden"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def batch(*words, output="out"):
    assert main(["batch", *map(str, words), "--output", output]) == 0
    return manifest(output)


def test_half_a_second_at_16_khz_is_8000_samples(capsys):
    batches = batch(SPEECH, "--time-window", 500)
    assert [b["shape"] for b in batches] == [[8000]] * 14 + [[1600]]
    assert [b["start_time"] for b in batches] == list(range(0, 7001, 500))
    assert [b["flags"] for b in batches] == [0] * 14 + [1]
    assert {(b["stream"], b["dtype"], b["sample_rate"]) for b in batches} == {
        (str(SPEECH), "float32", 16_000)
    }
    np.testing.assert_array_equal(np.concatenate([b["data"] for b in batches]), speech())
    assert capsys.readouterr() == (
        "1 file, 7.1 seconds of audio, 15 batches, 0 rejections. Wrote out/manifest.jsonl\n",
        "",
    )


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 44_100, 96_000])
def test_each_sample_goes_to_the_window_in_which_it_starts(rate):
    samples = write_noise("a.wav", 2, rate, channels=2)
    batches = batch("a.wav", "--time-window", 130)
    windows = np.arange(len(samples)) * 1000 // (130 * rate)
    assert len(batches) == 16
    for number, line in enumerate(batches):
        np.testing.assert_array_equal(line["data"], samples[windows == number], strict=True)


def test_files_as_people_name_them_do_not_collide():
    names = ["in/a/take.wav", "in/a/take.FLAC", "in/b/take.wav", "in/é [1]/my (2) 録音.WAV"]
    names += ["in/" + "長" * 80 + ".wav"]
    written = {name: write_noise(name, 0.2 + n / 100) for n, name in enumerate(names)}
    Path("in/notes.txt").write_text("not audio")
    batches = batch("in", "--time-window", -1)
    assert [b["stream"] for b in batches] == sorted(names)
    for line in batches:
        np.testing.assert_array_equal(line["data"], written[line["stream"]])


@with_every_parameter
def test_read_audio_and_time_batch_give_the_same_files(parameters, sink):
    write_noise("in/a.wav", 1.01)
    write_noise("in/b.flac", 0.77, 11_025, channels=2)
    assert len(batch("in", *flags_for(parameters))) > 5
    with FN_API.pipeline() as pipeline:
        (
            pipeline
            | df.ReadAudio("in")
            | "Shuffle" >> beam.Reshuffle()
            | df.TimeBatch(**{"batch_dim": 0, "straddle": "split", **parameters})
            | "Write" >> beam.FlatMap(write_batch, OutputFolder("transform"))
            | sink.write()
        )
    assert contents("transform/batches") == contents("out/batches")
    assert sorted(sink.elements(), key=lambda line: line["path"]) == lines("out/manifest.jsonl")


def test_the_mask_of_a_padded_batch_is_in_the_manifest():
    *_, full, last = batch(SPEECH, "--time-window=500", "--pad-to=8000", "--pad-value=nan")
    assert (full["real_items"], last["real_items"]) == ([[0, 8000]], [[0, 1600]])
    assert (last["start_time"], last["end_time"], last["shape"]) == (7000, 7500, [8000])
    np.testing.assert_array_equal(last["data"], np.r_[speech()[-1600:], [np.nan] * 6400])


def test_a_padded_batch_is_read_back_with_the_times_of_its_samples():
    write_noise("a.wav", 0.25)
    batch("a.wav", "--time-window=100", "--pad-to=4000")
    spans = [b.spans.tolist() for _, b in df.load_batches("out")]
    assert spans == [[[0, 100]], [[100, 200]], [[200, 250]]]


def test_padded_batches_that_share_a_window_are_all_kept(capsys):
    samples = write_noise("a.wav", 0.2)
    batches = batch("a.wav", "--time-window=100", "--pad-to=600")
    assert [b["start_time"] for b in batches] == [0, 0, 0, 100, 100, 100]
    real = [b["data"][start:stop] for b in batches for start, stop in b["real_items"]]
    np.testing.assert_array_equal(np.concatenate(real), samples)
    assert "closed early" in capsys.readouterr().err


def test_stacking_fills_up_the_last_frame_and_keeps_its_time():
    samples = write_noise("a.wav", 0.16)
    first, last = batch("a.wav", "--time-window=100", "--batch-dim=-1", "--frame-duration=25")
    assert (first["shape"], last["shape"], last["end_time"]) == ([4, 400], [3, 400], 160)
    np.testing.assert_array_equal(last["data"].ravel(), np.r_[samples[1600:], np.zeros(240)])


def test_a_folder_of_format_1_is_still_what_the_command_writes():
    shutil.copytree(GOLDEN / "input", "input")
    flags = ["--time-window=5", "--pad-to=40", "--output=out"]
    assert main(["batch", "input", *flags]) == 1
    written, golden = contents("out"), contents(GOLDEN / "format-1")
    for each in written, golden:  # A message's words are no part of the format.
        each["rejected.jsonl"] = each["rejected.jsonl"].partition(b"bad.wav: ")[0]
    assert written == golden


def test_plot_draws_the_cuts_and_overwrites_nothing_unasked(capsys):
    batch(SPEECH, "--time-window=500", "--pad-to=8000", "--plot=pictures/cuts.svg")
    picture = Path("pictures/cuts.svg").read_text()
    assert "speech.wav" in picture
    assert "padding" in picture
    again = ["batch", str(SPEECH), "--time-window=500", "--plot=pictures/cuts.svg", "--output=new"]
    assert main(again) == 2
    assert "cuts.svg exists" in capsys.readouterr().err
    assert Path("pictures/cuts.svg").read_text() == picture


def test_a_plot_that_cannot_be_written_costs_no_batch(capsys):
    words = ["batch", str(SPEECH), "--time-window=500", "--output=out"]
    assert main([*words, f"--plot={SPEECH}/a.png"]) == 1
    assert "the batches are complete, but --plot" in capsys.readouterr().err
    assert len(manifest("out")) == 15


def test_plot_without_matplotlib_says_what_to_do_before_any_work(monkeypatch, capsys):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "matplotlib" else find(name, *a),
    )
    assert main(["batch", str(SPEECH), "--time-window=500", "--plot=a.png", "--output=out"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "[plot]" in line
    assert not list(Path().iterdir())
