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

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from tests.engines import ROOT, beam_jar, free_port, server, wait_for
from tests.examples import older_connector
from tests.examples.rows import bounded_rows, rows_in

pytestmark = pytest.mark.kafka
CALLS, SECONDS, BACKLOG = 50, 90, 2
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


@pytest.mark.parametrize("beam_sink", [False, True], ids=["checkpoints", "WriteToParquet"])
def test_after_a_bad_message_and_a_killed_worker_the_rows_are_those_of_a_bounded_run(
    broker, expansion_service, flink, tmp_path, capsys, beam_sink
):
    from confluent_kafka import Producer

    from examples.kafka_producer import frames_of, play

    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    out = tmp_path / "out"

    def send(key, frame):
        producer.produce("calls", frame.to_bytes(), key, timestamp=int(frame.start_time))
        producer.poll(0)

    def written():
        return {path: path.stat().st_mtime for path in out.glob("rows*")}

    def checkpoints():
        return flink.rest(f"{job}/checkpoints")["counts"]

    backlog = CALLS, BACKLOG, 1000 * (int(time.time()) - 3600)
    for each in frames_of(*backlog):
        send(b"backlog", each)
    producer.produce("calls", b"not a frame", b"call-0")
    assert not producer.flush(30)
    flags = [f"--brokers={broker.address}", f"--output={out}"]
    flags += [f"--expansion-service={expansion_service}"]
    if beam_sink:
        flags += ["--beam-sink", "--number_of_execution_retries=3"]
    else:
        flags += ["--checkpointing_interval=15000"]
    flags += [*flink.flags(), "--parallelism=1", "--experiments=use_loopback_process_worker=true"]
    log = tmp_path / "example.log"
    with example(log, *flags) as process, ThreadPoolExecutor() as pool:
        wait_for(lambda: process.poll() is not None or "RUNNING" in log.read_text(), "the job")
        assert process.poll() is None, log.read_text()
        job = flink.running_job()
        wait_for(lambda: len(rows_in(out)) == BACKLOG, "the backlog")
        playing = pool.submit(play, send, CALLS, SECONDS)
        wait_for(lambda: len(rows_in(out)) > CALLS * (WARM + 10), "live rows")
        if not beam_sink:
            completed = checkpoints()["completed"]
            wait_for(lambda: checkpoints()["completed"] > completed, "a checkpoint")
        saved = len(written())
        wait_for(lambda: len(written()) > saved, "a file that no checkpoint knows of")
        before = {path: (moment, pq.read_table(path)) for path, moment in written().items()}
        assert not playing.done(), "the calls ended before the fault"
        psutil.Process(process.pid).children()[0].kill()
        killed = time.time()
        wait_for(lambda: written().get(max(before), 0) > killed, "a file that comes again")
        assert beam_sink or checkpoints()["restored"]
        began = playing.result()
        assert not producer.flush(30)
        wait_for(lambda: len(rows_in(out)) >= CALLS * SECONDS + BACKLOG, "the last rows")
        time.sleep(10)
        flink.rest(job, method="PATCH")

    calls = {f"call-{n}": (n, SECONDS, began) for n in range(CALLS)}
    assert rows_in(out) == bounded_rows(calls | {"backlog": backlog}, tmp_path / "bounded")
    [letter] = [json.loads(path.read_text()) for path in out.glob("rejected/*")]
    assert "The bytes are not a frame" in letter["error"]

    ends = [(moment, max(table["end_time"].to_pylist())) for moment, table in before.values()]
    delays = [moment - end / 1000 for moment, end in ends if end > began + 1000 * WARM]
    with capsys.disabled():
        print(f"\nFrom a file's last frame to the file: median {np.median(delays):.1f} s")
