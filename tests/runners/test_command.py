"""``beam-dataflow batch`` on Prism and Flink gives the files of a local run."""

import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from beam_dataflow.pipelines.command import main
from tests.audio_samples import contents, lines, running, write_noise
from tests.command_cases import flags_for, with_every_parameter
from tests.engines import wait_for
from tests.media_samples import overwritten


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_noise("in/a.wav", 4.01)
    write_noise("in/b.flac", 2.5, 11_025, channels=2)
    write_noise("in/deep/a.mp3", 3, 44_100)
    Path("in/bad.wav").write_text("not audio")


def local_run(*flags):
    assert main(["batch", "in", *flags, "--output=local"]) == 1
    return contents("local")


def started(*flags):
    return running("batch", "in", "--output=out", *flags, stderr=subprocess.PIPE)


def written():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("batches/*/*.npy")}


@pytest.mark.parametrize(
    ("cutting", "live"),
    [
        (["--time-window=330"], []),
        (["--time-window=330"], ["--live", "--speed=4"]),
        (["--time-window=400", "--hop=150", "--align=stream"], ["--live", "--speed=inf"]),
        (["--time-window=330"], ["--live", "--speed=4", "--num-shards=2"]),
    ],
    ids=["files", "live", "live at full speed", "live with shards"],
)
def test_the_files_are_those_of_a_local_run(portable_engine, cutting, live):
    with started(*cutting, *live, *portable_engine.flags()) as process:
        err = process.communicate(timeout=240)[1]
    assert err.splitlines() == [
        f"beam-dataflow: error: {lines('out/rejected.jsonl')[0]['message']}"
    ]
    assert process.returncode == 1
    assert contents("out") == local_run(*cutting)


@pytest.mark.runners
@pytest.mark.parametrize("flags", [[], ["--allow-partial"]], ids=["rejected", "in part"])
def test_a_damaged_file_gives_live_on_prism_what_it_gives_in_the_reader(flags, prism):
    write_noise(path := Path("in/damaged.flac"), 4)
    path.write_bytes(overwritten(path.read_bytes(), 0.5, 0.6))
    with started("--time-window=700", *flags, "--live", "--speed=4", *prism.flags()) as process:
        process.communicate(timeout=240)
    assert contents("out") == local_run("--time-window=700", *flags)
    assert any(Path("out/batches").glob("damaged-*")) == bool(flags)


@pytest.mark.runners
@with_every_parameter
def test_every_parameter_cuts_live_on_prism_as_it_does_in_the_reader(parameters, prism):
    live = ["--live", "--speed=8", "--output=out", *prism.flags()]
    assert main(["batch", "in", *flags_for(parameters), *live]) == 1
    assert contents("out") == local_run(*flags_for(parameters))


@pytest.mark.runners
def test_live_on_prism_lists_the_frames_that_the_reader_rejects(prism):
    cutting = ["--time-window=500", "--max-batch-bytes=1500"]
    assert main(["batch", "in", *cutting, "--live", "--speed=8", "--output=out", *prism.flags()])
    assert len(lines("out/rejected.jsonl")) > 200
    assert contents("out") == local_run(*cutting)


@pytest.mark.runners
def test_live_runs_on_prism_by_default_and_writes_each_batch_as_it_leaves(prism):
    write_noise("in/long.wav", 600)
    location = [flag for flag in prism.flags() if flag.startswith("--prism_location")]
    with started("--time-window=500", "--live", *location) as process:
        wait_for(lambda: len(list(Path("out").glob("batches/long-*/*.npy"))) >= 3, "batches")
        servers = psutil.Process(process.pid).children()
        assert [server.name() for server in servers] == ["prism"]
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=60)[1]
        assert not any(server.is_running() for server in servers)
    assert process.returncode == 130
    assert err == "beam-dataflow: error: interrupted, so the result is unfinished.\n"
    assert len(written()) < 600
    assert not Path("out/manifest.jsonl").exists()


def test_a_worker_that_fails_is_one_line_and_leaves_no_manifest(portable_engine):
    write_noise("in/long.wav", 600)
    with started("--time-window=500", "--live", *portable_engine.flags()) as process:
        [first] = wait_for(lambda: list(Path("out").glob("batches/long-*")), "batches")
        (first / f"{40_000:012d}-{48_000:012d}.npy").mkdir()
        err = process.communicate(timeout=240)[1]
    [line] = err.splitlines()
    assert "the pipeline failed" in line
    assert "Is a directory" in line
    assert process.returncode == 1
    assert not Path("out/manifest.jsonl").exists()


@pytest.mark.flink
def test_several_players_share_the_files_on_flink(flink):
    flags = ["--time-window=330", "--live", "--speed=2", "--players=3", *flink.flags()]
    with started(*flags) as process:
        process.communicate(timeout=240)
    assert contents("out") == local_run("--time-window=330")


@pytest.mark.flink
def test_a_killed_worker_costs_no_batch_and_the_manifest_lists_each_once(flink):
    write_noise("in/long.ogg", 25)
    flags = ["--time-window=200", "--live", "--experiments=use_loopback_process_worker=true"]
    with started(*flags, *flink.flags(), "--", "--checkpointing_interval=3000") as process:
        job = flink.running_job()

        def checkpoints():
            return flink.rest(f"{job}/checkpoints")["counts"]

        wait_for(lambda: len(written()) > 10, "the first batches")
        early, completed = written(), checkpoints()["completed"]
        wait_for(lambda: checkpoints()["completed"] > completed + 1, "a checkpoint after them")
        count = len(written())
        wait_for(lambda: len(written()) > count + 3, "batches that no checkpoint covers")
        workers = psutil.Process(process.pid).children()
        assert workers
        workers[0].kill()
        before = written()
        wait_for(lambda: checkpoints()["restored"], "the restore")
        process.communicate(timeout=240)

    after = written()
    assert any(after[path] != before[path] for path in before), "nothing was written twice"
    assert all(after[path] == early[path] for path in early), "the source started again"
    assert contents("out") == local_run("--time-window=200")
