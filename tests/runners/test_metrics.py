"""An operator reads the distributions of a running job from Flink's REST API."""

import re
import urllib.parse

import apache_beam as beam
import pytest

import beam_dataflow as df
from tests.audio_samples import write_noise
from tests.engines import wait_for
from tests.models import Digest, digest

pytestmark = [pytest.mark.flink, pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")]
NAMES = {"batch_frames", "batch_padding_percent", "frame_lag_ms", "frame_disorder_ms"}
NAMES |= {"shard_bytes", "shard_streams", "model_call_batches", "model_call_micros"}


def swapped(path, frame):
    """Three streams, in which the frames at 0 and 100 ms of each second change places."""
    shift = {0: 100, 100: -100}.get(frame.start_time % 1000, 0)
    frame = df.Frame(frame.data, frame.start_time + shift, frame.end_time + shift)
    return [(stream, frame) for stream in range(3)]


def distributions(flink, job):
    """For each name, the count, least and greatest value in each step that has any."""
    found = {}
    for vertex in flink.rest(job)["vertices"]:
        path = f"{job}/vertices/{vertex['id']}/metrics"
        for each in flink.rest(path):
            if (name := each["id"].partition(".beam_dataflow_")[2]) in NAMES:
                for metric in flink.rest(f"{path}?get={urllib.parse.quote(each['id'])}"):
                    values = {k: int(v) for k, v in re.findall(r"(\w+)=(-?\d+)", metric["value"])}
                    if values["count"]:
                        found.setdefault(name, []).append(values)
    return found


def test_each_distribution_shows_while_the_job_runs(flink, tmp_path):
    write_noise(tmp_path / "a.wav", 20, 100)
    flink.configure({"metrics.fetcher.update-interval": 500})
    try:
        p = flink.pipeline("--parallelism=1", streaming=True)
        (
            p
            | df.PlayAudio(tmp_path / "a.wav", frame_duration=100)
            | beam.FlatMapTuple(swapped)
            | df.TimeBatch(1000, pad_to=20, max_delay=200, num_shards=1)
            | df.RunModel(digest, state=Digest, num_shards=1, batch_size=3, max_wait=500)
        )
        result = p.run()
        job = flink.running_job()

        def all_of_them():
            found = distributions(flink, job)
            return found.keys() == NAMES and found

        found = wait_for(all_of_them, "all distributions", seconds=40)
        result.wait_until_finish()
    finally:
        flink.configure()

    def ranges(name):
        return [(each["min"], each["max"]) for each in found[name]]

    assert ranges("batch_frames") == [(10, 10)]
    assert ranges("batch_padding_percent") == [(50, 50)]
    assert ranges("frame_disorder_ms") == [(100, 100)]
    assert [most for _, most in ranges("model_call_batches")] == [3]
    assert [most for _, most in ranges("shard_streams")] == [3, 3]
