"""The Kafka example, on Flink, from a real broker on loopback. Run it with ``make test-kafka``."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import soundfile

from beam_dataflow.pipelines.command import main
from examples.kafka_producer import as_ulaw, messages_of, play
from tests.engines import ROOT, beam_jar, free_port, server, wait_for
from tests.examples import older_connector
from tests.examples.transcripts import bounded_transcripts, text_of, transcripts_in
from tests.recordings import MODEL, RATE, joined, sentences, word_error

pytestmark = pytest.mark.kafka


@pytest.fixture
def expansion_service(tmp_path):
    port, jar = free_port(), beam_jar("EXPANSION_SERVICE_JAR")
    command = ["java", "-Xmx1g", "-jar", jar, str(port), f"--filesToStage={jar}"]
    # The connector's steps run inside Flink. A loopback worker here would not survive a restore.
    command += ["--experiments=use_deprecated_read", "--defaultEnvironmentType=EMBEDDED"]
    with server(command, port, tmp_path / "expansion.log"):
        yield f"localhost:{port}"


@contextlib.contextmanager
def example(log, *flags):
    command = [sys.executable, older_connector.__file__, ROOT / "examples/kafka_calls.py", *flags]
    # Beam starts a worker process as plain `python`.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stderr=output, process_group=0) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_after_a_bad_message_and_a_killed_worker_the_transcripts_are_those_of_a_bounded_run(
    broker, expansion_service, flink, tmp_path, capsys
):
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    out, sounds = tmp_path / "out", {}
    spoken = {"book": joined(sentences()[:5]), "cards": joined(sentences()[5:])}
    for call, speech in spoken.items():
        soundfile.write(tmp_path / f"{call}.wav", speech.samples, RATE)
        sounds[call] = as_ulaw(tmp_path / f"{call}.wav")
        (tmp_path / f"{call}.ulaw").write_bytes(sounds[call])

    def checkpoints():
        return flink.rest(f"{job}/checkpoints")["counts"]

    backlog = messages_of("backlog", sounds["cards"], "en", 1000 * (int(time.time()) - 3600))
    producer.produce("calls", b"not a packet", b"book", timestamp=backlog[0].time)
    play(producer, "calls", backlog)
    flags = [f"--brokers={broker.address}", f"--output={out}", f"--model={MODEL}"]
    flags += [f"--expansion-service={expansion_service}", "--checkpointing_interval=5000"]
    flags += [*flink.flags(), "--parallelism=1", "--experiments=use_loopback_process_worker=true"]
    log = tmp_path / "example.log"
    with example(log, *flags) as process, ThreadPoolExecutor() as pool:
        wait_for(lambda: process.poll() is not None or "RUNNING" in log.read_text(), "the job")
        assert process.poll() is None, log.read_text()
        job = flink.running_job()
        wait_for(lambda: transcripts_in(out), "the backlog")
        began, sounds["silent"] = 1000 * (int(time.time()) + 1), b"\xff" * 8000 * 40
        live = [each for call in sounds for each in messages_of(call, sounds[call], "en", began)]
        playing = pool.submit(play, producer, "calls", live)
        wait_for(lambda: "cards" in transcripts_in(out), "the shorter call")
        delay = time.time() - began / 1000 - len(sounds["cards"]) / 8000
        completed = checkpoints()["completed"]
        wait_for(lambda: checkpoints()["completed"] > completed, "a checkpoint")
        assert "book" not in transcripts_in(out), "the longer call ended before the fault"
        psutil.Process(process.pid).children()[0].kill()
        wait_for(lambda: checkpoints()["restored"], "the restore")
        playing.result()
        wait_for(lambda: len(transcripts_in(out)) == 4, "the last transcripts")
        flink.rest(job, method="PATCH")

    found = transcripts_in(out)
    assert found == bounded_transcripts(backlog + live, MODEL, tmp_path / "bounded")
    [letter] = [json.loads(path.read_text()) for path in out.glob("rejected/*")]
    assert "not a packet" in letter["element"]

    words = ["transcribe", f"{tmp_path}/*.ulaw", f"--model={MODEL}", "--language=en"]
    assert main([*words, f"--output={tmp_path}/text"]) == 0
    lines = map(json.loads, (tmp_path / "text" / "transcript.jsonl").read_text().splitlines())
    said = " ".join(speech.text for speech in spoken.values())
    ours = word_error(said, text_of(found["book"] + found["cards"]))
    of_the_command = word_error(said, text_of(lines))
    with capsys.disabled():
        print(f"\nWord error {ours:.1%}, and {of_the_command:.1%} with transcribe.")
        print(f"From a call's end to its transcript: {delay:.1f} s")
    assert ours <= of_the_command + 0.05
