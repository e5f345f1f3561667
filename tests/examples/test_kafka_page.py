"""The commands and the code of the Kafka recipe, on Flink. Run them with ``make test-kafka``."""

import json
import shutil
import time

import pytest
from apache_beam.utils.subprocess_server import JavaJarServer

import beam_dataflow as df
from tests.engines import Flink, Sink, beam_jar, wait_for
from tests.examples import older_connector
from tests.examples.transcripts import text_of, transcripts_in
from tests.recordings import sentences, word_error
from tests.terminals import block, replaced

pytestmark = pytest.mark.kafka
PAGE = "recipes/kafka.md"
MINUTE = 60_000


def beam_services():
    return {"sdks:java:io:expansion-service:shadowJar": beam_jar("EXPANSION_SERVICE_JAR")}


def start_job(broker, settings):
    Flink(settings, port=None)  # Writes a configuration that keeps Flink on loopback.
    command = replaced(block(PAGE, "kafka_calls.py"), "python ", 'python "$OLDER_CONNECTOR" ')
    return broker.run(
        f'{command} --flink_job_server_jar="$JAR" --beam_services="$SERVICES"',
        OLDER_CONNECTOR=older_connector.__file__,
        JAR=beam_jar("FLINK_JOB_SERVER_JAR"),
        SERVICES=json.dumps(beam_services()),
        FLINK_CONF_DIR=settings,
        TMPDIR=settings,
    )


def test_the_commands_transcribe_a_call_on_flink_and_a_fresh_start_does_so_again(broker, tmp_path):
    out = broker.folder / "out"

    def check_transcript(job):
        [(call, utterances)] = job.wait_for(lambda: transcripts_in(out / "calls"), "it").items()
        assert call == "speech"
        assert word_error(sentences()[0].text, text_of(utterances)) < 0.2
        assert not (out / "calls" / "rejected").exists()

    job = start_job(broker, tmp_path)
    broker.run(block(PAGE, "kafka_producer.py")).finish()
    check_transcript(job)
    saved = set(out.glob("checkpoints/*/*/_metadata"))
    job.wait_for(lambda: set(out.glob("checkpoints/*/*/_metadata")) - saved, "a checkpoint")
    job.close()

    shutil.rmtree(out / "calls")
    check_transcript(start_job(broker, tmp_path))


def test_old_json_readings_are_late_on_flink_unless_max_delay_covers_their_age(
    broker, flink, tmp_path, monkeypatch
):
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": broker.address})
    start = int(time.time()) * 1000 - MINUTE

    def send(*values, at):
        for value in values:
            producer.produce("readings", value, timestamp=at)
        assert not producer.flush(60)

    def send_reading(n):
        at = start + 250 * n
        send(json.dumps({"at": at, "device": "a", "x": n / 2 if n % 2 else n, "y": 1}), at=at)

    send_reading(0)
    send("{", '{"device": "a"}', at=start)

    monkeypatch.setattr("apache_beam.io.kafka.ReadFromKafkaSchema", older_connector.older_schema)
    names = {"pipeline": flink.pipeline("--parallelism=1", streaming=True)}
    with JavaJarServer.beam_services(beam_services()):
        exec(broker.on_this_port(block(PAGE, "create_time_policy", "python")), names)
    exec(block(PAGE, "ToFrames", "python"), names)
    patient = df.TimeBatch(1000, max_delay=60 * MINUTE).with_exception_handling()
    names["patient"], names["patient_rejected"] = names["frames"] | "Patient" >> patient
    outputs = "not_json", "unreadable", "batches", "rejected", "patient", "patient_rejected"
    sinks = {name: Sink(tmp_path / name) for name in outputs}
    for name, sink in sinks.items():
        names[name] | f"Write {name}" >> sink.write()
    result = names["pipeline"].run()
    job = flink.running_job()

    # No reading closes this batch: only a watermark that has gone on to the wall clock can.
    wait_for(sinks["batches"].elements, "the first batch")
    for n in range(1, 4):
        send_reading(n)
    wait_for(lambda: len(sinks["rejected"].elements()) == 3, "the late readings")
    flink.rest(f"{job}/stop", {"targetDirectory": tmp_path.as_uri(), "drain": True})
    result.wait_until_finish()

    def batches(name):
        found = sinks[name].elements()
        return sorted((key, b.start_time - start, b.data.tolist()) for key, b in found)

    def errors(name):
        return [failure[0] for _, failure in sinks[name].elements()]

    assert batches("batches") == [("a", 0, [[0, 1]])]
    assert errors("rejected") == [df.LateFrameError] * 3
    assert batches("patient") == [("a", 0, [[0, 1], [0.5, 1], [2, 1], [1.5, 1]])]
    assert errors("patient_rejected") == []
    assert errors("not_json") == [json.JSONDecodeError]
    assert errors("unreadable") == [df.TableError]
