"""``transcribe --live`` cuts with the transform, and gives what the reader's twin gives."""

import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from beam_dataflow.pipelines.command import main
from beam_dataflow.transforms.io import playing
from tests.audio_samples import contents, running
from tests.engines import wait_for
from tests.recordings import MODEL, RATE, joined, sentences, write_stereo

pytestmark = pytest.mark.speech

TRANSCRIBE = ["transcribe", "in", "--model", MODEL, "--language", "en"]
ENGINES = ["prism", pytest.param("flink", marks=pytest.mark.flink)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def from_files(*flags):
    assert main([*TRANSCRIBE, *flags, "--output=local", "--runner=FnApiRunner"]) == 0
    return contents("local")


def started(*flags):
    return running(*TRANSCRIBE, "--output=out", *flags, stdout=subprocess.PIPE)


def still_playing():
    return not list(Path("out").glob(".unfinished/*/endings/*"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cutting", [[], ["--time-window=5000"]], ids=["utterances", "windows"])
def test_live_gives_the_same_files_even_if_it_resumes_at_every_step(
    engine, cutting, request, monkeypatch
):
    # With no file kept open between calls, each call rebuilds resampler and detector from state.
    monkeypatch.setattr(playing, "_MOST_OPEN_TRACKS", 0)
    write_stereo("in/a.flac", joined(sentences()[1:3]).samples)
    write_stereo("in/cut off.wav", sentences()[4].samples[:-4321])
    flags = [*cutting, "--live", "--speed=4", *request.getfixturevalue(engine).flags()]
    assert main([*TRANSCRIBE, "--output=out", *flags]) == 0
    assert len(Path("out/transcript.jsonl").read_text().splitlines()) >= 3
    assert contents("out") == from_files(*cutting)


@pytest.mark.parametrize("engine", ENGINES)
def test_text_comes_during_the_silence_after_its_utterance(engine, request):
    write_stereo("in/a.wav", np.pad(sentences()[1].samples, (RATE, 40 * RATE)))
    with started("--live", *request.getfixturevalue(engine).flags()) as process:
        assert "young man" in process.stdout.readline()
        assert still_playing()
        # An embedded Flink job would outlive the command.
        assert process.wait(120) == 0


@pytest.mark.flink
def test_a_killed_worker_resumes_from_the_checkpoint_and_changes_no_line(flink):
    write_stereo("in/a.flac", joined(sentences(), pause=4).samples)
    flags = ["--live", "--experiments=use_loopback_process_worker=true", *flink.flags(), "--"]
    flags += ["--checkpointing_interval=2000", "--number_of_execution_retries=3"]
    flags += ["--execution_retry_delay=100", "--shutdown_sources_after_idle_ms=90000"]
    with started(*flags) as process:
        job = flink.running_job()

        def checkpoints():
            return flink.rest(f"{job}/checkpoints")["counts"]

        def pages():
            return sorted(
                int(page.name.split("_")[0])
                for page in Path("out").glob(".unfinished/*/results/*/*")
            )

        first = wait_for(pages, "the first line")[0]
        completed = checkpoints()["completed"]
        wait_for(lambda: checkpoints()["completed"] > completed + 1, "a checkpoint after it")
        psutil.Process(process.pid).children()[0].kill()
        assert still_playing()
        reached = pages()[-1]
        wait_for(lambda: checkpoints()["restored"], "the restore")
        wait_for(lambda: pages()[-1] > reached, "a line after the restore")
        assert pages().count(first) == 1, "the source started again"
        *captions, _ = process.communicate(timeout=300)[0].splitlines()
    assert process.returncode == 0
    assert len(captions) == 10
    assert contents("out") == from_files()
