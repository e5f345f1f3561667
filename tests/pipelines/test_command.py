"""The command's manners: flags, bad files, earlier results, interrupts and the terminal."""

import contextlib
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from beam_dataflow.pipelines.cli import batch_command
from beam_dataflow.pipelines.command import main
from tests.audio_samples import (
    COMMAND,
    SPEECH,
    contents,
    lines,
    manifest,
    speech,
    with_wav_sizes,
    write_noise,
)
from tests.engines import FN_API_PROCESSES, wait_for

USUAL = ["batch", str(SPEECH), "--time-window", "500", "--output", "out"]
#: Makes a run long enough to be watched.
SAMPLE_BY_SAMPLE = "--frame-duration=0.06"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "COMMAND"),
        (["bath"], "invalid choice"),
        (USUAL[:4], "--output"),
        (["batch", "typo.wav", *USUAL[2:]], "no audio found in 'typo.wav'"),
        (["batch", "nowhere://a.wav", *USUAL[2:]], "nowhere://a.wav"),
        ([*USUAL, "--time-window", "0"], "--time-window"),
        ([*USUAL, "--time-window", "-2"], "--time-window must be a positive"),
        ([*USUAL, "--time-window", "0.5"], "--time-window"),
        ([*USUAL, "--batch-dim", "1"], "--batch-dim"),
        ([*USUAL, "--batch-dim", "-1", "--straddle", "split"], "--straddle split"),
        ([*USUAL, "--hop", "600"], "--hop must be at most --time-window"),
        ([*USUAL, "--max-gap", "5"], "--max-gap needs segments"),
        ([*USUAL, "--pad-to", "8000", "--pad-value", "1e99"], "--pad-value"),
        ([*USUAL, "--pad-value", "1"], "--pad-value needs --pad-to"),
        ([*USUAL, "--frame-duration", "nan"], "--frame-duration"),
        ([*USUAL, "--frame-duration", "1e300"], "at most 3600000"),
        ([*USUAL, "--live", "--watermark-lag", "inf"], "at most 3600000"),
        ([*USUAL, "--max-delay", "2"], "--max-delay needs --live"),
        ([*USUAL, "--num-shards", "2"], "--num-shards needs --live"),
        ([*USUAL, "--speed", "2"], "--speed needs --live"),
        ([*USUAL, "--live", "--speed", "0"], "--speed"),
        ([*USUAL, "--live", "--players", "2"], "--players must be 1 on Prism"),
        ([*USUAL, "--live", "--runner", "FnApiRunner"], "Leave --runner out"),
        ([*USUAL, "--live", "--runner", "DirectRunner"], "Leave --runner out"),
        ([*USUAL, "--plot", "cuts.doc"], "cuts.doc"),
        ([*USUAL, "--overwrit"], "Did you mean --overwrite?"),
        ([*USUAL, "--runer", "FnApiRunner"], "Did you mean --runner?"),
        ([*USUAL, "--checkpointing_interval=5"], "go after --"),
        ([*USUAL, "--runner", "Nonesuch"], "--runner Nonesuch"),
        ([*USUAL, "--runner"], "--runner"),
        ([*USUAL, "--direct_num_workers", "two"], "--direct_num_workers"),
        ([*USUAL, "--output", ""], "--output"),
        ([*USUAL, "--output", str(SPEECH)], "is a file"),
        ([*USUAL, "--output", f"{SPEECH}/out"], "cannot write"),
    ],
)
def test_a_wrong_command_line_is_one_line_and_nothing_is_done(words, said, capsys):
    assert main(words) == 2
    out, err = capsys.readouterr()
    [line] = err.splitlines()
    assert said in line
    assert not out
    assert not list(Path().iterdir())


def test_bad_files_are_named_and_the_others_are_done(capsys):
    Path("in").mkdir()
    wav = SPEECH.read_bytes()
    Path("in/bad.wav").write_text("not audio")
    Path("in/cut.wav").write_bytes(wav[: 44 + 20_001])
    Path("in/gone.wav").symlink_to("nowhere")
    Path("in/piped.wav").write_bytes(with_wav_sizes(wav, 0))
    assert (
        main(["batch", "in", "typo.wav", "--time-window=-1", "--allow-partial", "--output=out"])
        == 1
    )

    cut, piped = manifest("out")
    np.testing.assert_array_equal(cut["data"], speech()[:10_000])
    np.testing.assert_array_equal(piped["data"], speech())
    rejected = lines("out/rejected.jsonl")
    assert [line["stream"] for line in rejected] == ["in/bad.wav", "in/gone.wav", "typo.wav"]
    out, err = capsys.readouterr()
    assert err.splitlines()[0].startswith("beam-dataflow: warning: in/cut.wav was read in part")
    assert err.splitlines()[1:] == [f"beam-dataflow: error: {r['message']}" for r in rejected]
    assert out.startswith("2 files, 7.7 seconds of audio, 2 batches, 3 rejections.")


def test_a_pipe_is_rejected_instead_of_waited_on(capsys):
    os.mkfifo("pipe")
    assert main([*USUAL, "pipe"]) == 1
    assert "cannot read pipe: it is a pipe" in capsys.readouterr().err
    assert len(manifest("out")) == 15


def test_rejected_frames_are_all_listed_and_named_once(capsys):
    write_noise("a.wav", 0.065)
    words = ["batch", "a.wav", "--time-window=500", "--max-batch-bytes=1000", "--output=out"]
    assert main(words) == 1
    assert [(r["error"], r["start_time"], r["end_time"]) for r in lines("out/rejected.jsonl")] == [
        ("InvalidFrameError", start, start + 20) for start in (0, 20, 40)
    ]
    assert [line["shape"] for line in manifest("out")] == [[80]]
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_pipeline_that_fails_is_one_line_and_leaves_no_manifest(monkeypatch, capsys):
    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(batch_command, "write_batch", full_disk)
        assert main(USUAL) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "No space left on device" in line
    assert not contents("out")
    assert main(USUAL) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_manifest(number, capsys):
    assert main(USUAL) == 0
    write_noise("long.wav", 600)
    words = ["batch", "long.wav", *USUAL[2:], "--overwrite", SAMPLE_BY_SAMPLE]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: not Path("out/manifest.jsonl").exists(), "the old result to go")
            wait_for(Path("out/.unfinished").exists, "the run to begin")
            process.send_signal(number)
            err = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert not Path("out/manifest.jsonl").exists()
    if number == signal.SIGKILL:
        assert main(USUAL) == 2
        assert "an unfinished run" in capsys.readouterr().err
    else:
        assert process.returncode == 130
        assert err == "beam-dataflow: error: interrupted, so the result is unfinished.\n"


def on_a_terminal(*words):
    """The progress line's updates, and the summary."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *words], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    *updates, summary = shown.decode().split("\r\x1b[K")
    assert process.returncode == 0, summary
    return updates, summary


def test_a_terminal_shows_the_rows_that_are_cut_in_order():
    Path("t.csv").write_text("x\n" + "1.25\n" * 2_000_000)
    flags = "--sample-rate=100 --time-window=5000 --in-order --format=parquet --output=out"
    updates, _ = on_a_terminal("batch", "t.csv", *flags.split())
    assert any(re.match(r" *[1-9]\d+% \[[#.]{20}\] [\d,]{7,} rows read", each) for each in updates)


def test_a_terminal_shows_progress_and_no_log():
    updates, summary = on_a_terminal(*USUAL, SAMPLE_BY_SAMPLE)
    assert any(re.match(r" *\d+% \[[#.]{20}\] [01]/1 files", update) for update in updates)
    assert not any("\n" in update for update in updates)
    assert re.fullmatch(r"1 file, 7.1 seconds of audio, 15 batches, [^\n]*\n", summary)


def test_beams_own_messages_are_shown_only_with_verbose():
    write_noise("cut.mp3", 2)
    os.truncate("cut.mp3", os.path.getsize("cut.mp3") // 2)
    command = [*COMMAND, "batch", "cut.mp3", *USUAL[2:], "--overwrite", "--allow-partial"]
    quiet, verbose = (
        subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stderr
        for words in (command, [*command, "--verbose"])
    )
    [line] = quiet.splitlines()
    assert line.startswith("beam-dataflow: warning: cut.mp3 was read in part: it is truncated")
    assert "INFO:apache_beam" in verbose


def test_the_default_run_opens_no_connection_and_starts_no_program():
    guard = (
        "import sys\n"
        "from beam_dataflow.pipelines.command import main\n"
        "seen = []\n"
        "def refuse(event, args):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo') or (\n"
        "        event == 'subprocess.Popen' and 'prism' in str(args[:2])\n"
        "    ):\n"
        "        seen.append(event)\n"
        "        raise OSError(event)\n"
        "sys.addaudithook(refuse)\n"
        "sys.exit(main() or seen or 0)\n"
    )
    done = subprocess.run([COMMAND[0], "-c", guard, *USUAL], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_beams_flags_work_among_the_inputs():
    for number in range(3):
        write_noise(f"{number}.wav", 1 + number)
    words = ["batch", "0.wav", "--time-window=300", "1.wav"]
    assert main([*words, "2.wav", "--output=one"]) == 0
    flags = [*FN_API_PROCESSES.flags(), "--job_name", "cuts", "2.wav", "--output=two"]
    assert main([*words, *flags, "--", "--known_only_to_the_runner=1"]) == 0
    assert contents("two") == contents("one")


@pytest.mark.parametrize(
    ("words", "stream"),
    [
        ("in", "in/café.wav"),
        ("t.csv --time-column=durée --time-unit=s --key-column=who", "café"),
    ],
)
def test_an_ascii_locale_replaces_a_result_with_the_same_one(words, stream):
    write_noise("in/café.wav", 0.1)
    Path("in/notes.é").touch()
    Path("t.csv").write_text("durée,who,x\n0,café,1.5\n", "utf-8")
    words = ["batch", *words.split(), "--time-window=50", "--overwrite", "--runner=FnApiRunner"]
    assert main([*words, "--output=fresh"]) == main([*words, "--output=é", "--time-window=20"]) == 0
    in_ascii = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([*COMMAND, *words, "--output=é"], env=in_ascii, check=True)
    assert contents("é") == contents("fresh")
    assert {line["stream"] for line in manifest("é")} == {stream}
