"""A command removes only what it wrote, and status 0 means a whole folder. On FnApiRunner."""

from pathlib import Path

import pytest

from beam_dataflow.pipelines.cli.job import Job
from beam_dataflow.pipelines.command import main
from tests.audio_samples import SPEECH, contents, manifest, write_noise

USUAL = ["batch", str(SPEECH), "--time-window", "500", "--output", "out"]

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_an_earlier_result_is_replaced_only_with_overwrite_and_never_mixed_in(capsys):
    Path("bad.wav").touch()
    assert main([*USUAL, "bad.wav"]) == 1
    Path("out/mine.txt").write_text("keep")
    before = contents("out")
    assert main([*USUAL, "--time-window=700"]) == 2
    assert "Add --overwrite" in capsys.readouterr().err
    assert contents("out") == before

    assert main([*USUAL, "--time-window=700", "--overwrite"]) == 0
    assert main([*USUAL, "--time-window=700", "--output=fresh"]) == 0
    assert contents("out") == {**contents("fresh"), "mine.txt": b"keep"}


def test_overwrite_spares_a_folder_that_the_command_did_not_write(capsys):
    write_noise("out/batches/mine.wav", 0.1)
    assert main([*USUAL, "--overwrite"]) == 2
    assert "not written by this command" in capsys.readouterr().err
    assert list(contents("out")) == ["batches/mine.wav"]


def test_overwrite_spares_its_own_inputs(capsys):
    assert main(USUAL) == 0
    write_noise("out/batches/mine.wav", 0.1)
    assert main([*USUAL, "out/batches/mine.wav", "--overwrite"]) == 2
    assert "would delete the input" in capsys.readouterr().err
    assert Path("out/batches/mine.wav").exists()


@pytest.mark.parametrize("label", [None, "[]", '{"tool": "beam-dataflow"}', "beam-dataflow"])
@pytest.mark.parametrize("name", ["manifest.jsonl", "rejected.jsonl"])
def test_overwrite_spares_a_file_that_no_label_vouches_for(name, label, capsys):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    if label:
        Path("out/format.json").write_text(label)
    before = contents("out")
    assert main([*USUAL, "--overwrite"]) == 2
    assert f"{name} was not written by this command" in capsys.readouterr().err
    assert contents("out") == before


def test_overwrite_spares_what_the_user_has_put_beside_or_into_a_result():
    assert main(USUAL) == 0
    [stream] = Path("out/batches").iterdir()
    mine = ["transcript.jsonl", "subtitles/a.srt", f"batches/{stream.name}/labels.npy"]
    for name in mine:
        Path("out", name).parent.mkdir(exist_ok=True)
        Path("out", name).write_text("mine")
    assert main([*USUAL, "--time-window=700", "--overwrite"]) == 0
    assert main([*USUAL, "--time-window=700", "--output=fresh"]) == 0
    assert contents("out") == contents("fresh") | dict.fromkeys(mine, b"mine")


@pytest.mark.parametrize(
    "earlier",
    [
        "call.wav --time-window=300 --channels=split",
        "call.wav --time-window=300 --channels=split --format=parquet",
        "call.wav --time-window=300 --hop=100 --batch-dim=-1",
        "t.csv --time-window=300 --time-column=t --time-unit=s --key-column=id",
    ],
)
def test_overwrite_leaves_no_file_of_any_kind_of_result(earlier):
    write_noise("call.wav", 1, channels=2)
    Path("t.csv").write_text("t,id,x\n-1.5,é,1\n2,,2\n3,a/b,3\n", "utf-8")
    assert main(["batch", *earlier.split(), "--output=out"]) < 2
    assert contents("out/batches")
    assert main([*USUAL, "--overwrite"]) == main([*USUAL, "--output=fresh"]) == 0
    assert contents("out") == contents("fresh")


def with_a_second_run(monkeypatch, first, second):
    """Runs the second command whole, as the first one's pipeline ends. Returns both statuses."""
    run_pipeline, statuses = Job._run_pipeline, []

    def both(job):
        run_pipeline(job)
        monkeypatch.setattr(Job, "_run_pipeline", run_pipeline)
        statuses.append(main(second))

    monkeypatch.setattr(Job, "_run_pipeline", both)
    return [main(first), *statuses]


def test_a_folder_that_a_run_is_writing_is_refused(monkeypatch, capsys):
    second = [*USUAL, "--time-window=700", "--overwrite"]
    assert with_a_second_run(monkeypatch, USUAL, second) == [0, 2]
    assert "another run is writing" in capsys.readouterr().err
    assert len(manifest("out")) == 15


def remote(store, *words):
    return ["batch", str(SPEECH), f"--output={store.root}/out", *words, *store.flags]


def test_without_a_lock_the_run_that_is_overwritten_fails(store, monkeypatch, capsys):
    first, second = (remote(store, f"--time-window={ms}", "--overwrite") for ms in (4000, 5000))
    assert with_a_second_run(monkeypatch, first, second) == [1, 0]
    assert "another run has taken over" in capsys.readouterr().err
    assert main([*USUAL, "--time-window=5000"]) == 0
    assert store.contents() == {f"out/{name}": data for name, data in contents("out").items()}


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_without_a_lock_a_run_fails_if_another_has_written_meanwhile(store, monkeypatch, capsys):
    run_pipeline = Job._run_pipeline
    monkeypatch.setattr(
        Job,
        "_run_pipeline",
        lambda job: run_pipeline(job) or store.put("out/.unfinished/a/b", b"1"),
    )
    assert main(remote(store, "--time-window=5000")) == 1
    assert "another run has written" in capsys.readouterr().err
    assert "out/manifest.jsonl" not in store.contents()
