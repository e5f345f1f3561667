"""The Kafka example, on Flink, from a real broker on loopback. Run it with ``make test-kafka``."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import beam_dataflow as df
from tests.engines import ROOT, beam_jar, free_port, server, wait_for
from tests.examples import older_connector

pytestmark = pytest.mark.kafka
CALLS, SECONDS, BACKLOG = 50, 80, 2
#: The JVMs take so many seconds to warm up.
WARM = 25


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


def test_live_calls_come_through_an_idle_partition_a_bad_message_and_a_killed_worker(
    broker, expansion_service, flink, tmp_path, capsys
):
    from confluent_kafka import Producer

    from examples.kafka_producer import frames_of, play

    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    out = tmp_path / "out"

    def send(key, value):
        producer.produce("calls", value, key, partition=zlib.crc32(key) % 2)
        producer.poll(0)

    def written():
        return {path: path.stat().st_mtime for path in out.glob("batches/*")}

    def checkpoints():
        return flink.rest(f"{job}/checkpoints")["counts"]

    for each in frames_of(CALLS, BACKLOG):
        send(b"backlog", each.to_bytes())
    send(b"call-0", b"not a frame")
    assert not producer.flush(30)
    flags = [f"--brokers={broker.address}", f"--output={out}"]
    flags += [f"--expansion-service={expansion_service}"]
    flags += [*flink.flags(), "--parallelism=1", "--experiments=use_loopback_process_worker=true"]
    flags += ["--checkpointing_interval=10000", "--finish_bundle_before_checkpointing"]
    flags += ["--max_bundle_time_mills=50", "--auto_watermark_interval=100"]
    log = tmp_path / "example.log"
    with example(log, *flags) as process, ThreadPoolExecutor() as pool:
        wait_for(lambda: process.poll() is not None or "RUNNING" in log.read_text(), "the job")
        assert process.poll() is None, log.read_text()
        job = flink.running_job()
        wait_for(lambda: len(written()) == BACKLOG, "the backlog")
        playing = pool.submit(play, send, CALLS, SECONDS)
        wait_for(lambda: len(written()) > CALLS * 2 * WARM, "live batches")
        completed = checkpoints()["completed"]
        wait_for(lambda: checkpoints()["completed"] > completed, "a checkpoint")
        saved = len(written())
        wait_for(lambda: len(written()) > saved + CALLS, "batches that no checkpoint holds")
        before = written()
        first_copies = {path: path.read_bytes() for path in before if path.stat().st_size}
        assert not playing.done(), "the calls ended before the fault"
        psutil.Process(process.pid).children()[0].kill()
        wait_for(lambda: checkpoints()["restored"], "the restore")
        began = playing.result()
        assert not producer.flush(30)
        wait_for(lambda: len(written()) >= CALLS * SECONDS + BACKLOG, "the last batches")
        time.sleep(1)
        flink.rest(job, method="PATCH")

    calls = {f"call-{n}": frames_of(n, SECONDS) for n in range(CALLS)}
    expected = {
        out / "batches" / f"{call}@{batch.start_time}.npy": batch
        for call, frames in (calls | {"backlog": frames_of(CALLS, BACKLOG)}).items()
        for batch in df.time_batch(frames, 1000, 0, align="stream")
    }
    after = written()
    assert after.keys() == expected.keys()
    assert all(np.array_equal(np.load(path), batch.data) for path, batch in expected.items())
    assert any(after[path] > before[path] for path in before), "nothing was written twice"
    assert all(path.read_bytes().startswith(data) for path, data in first_copies.items())
    [letter] = [json.loads(path.read_text()) for path in out.glob("rejected/*")]
    assert "The bytes are not a frame" in letter["error"]

    ends = {path: expected[path].end_time / 1000 for path in before}
    delays = [before[path] - began - end for path, end in ends.items() if end > WARM]
    with capsys.disabled():
        print("\nDelay: median {:.2f} s, 99% {:.2f} s".format(*np.percentile(delays, [50, 99])))
