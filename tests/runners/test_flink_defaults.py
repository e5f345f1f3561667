"""A live job on Flink needs no flag to be right, or to keep moving."""

import contextlib

import apache_beam as beam
import pytest

import beam_dataflow as df
from tests.audio_samples import write_noise
from tests.engines import Sink, wait_for

pytestmark = [pytest.mark.flink, pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")]


def start(flink, folder, sink, transform, *flags):
    """Plays ten minutes of sound, with a gap in each batch, into a grouping by the second."""
    write_noise(folder / "a.wav", 600, 100)
    p = flink.pipeline("--parallelism=1", *flags, streaming=True)
    frames = p | df.PlayAudio(folder / "a.wav") | beam.Filter(lambda e: e[1].start_time % 100)
    seconds = frames | transform | beam.WindowInto(beam.window.FixedWindows(1))
    seconds | beam.GroupByKey() | sink.write()
    return p.run()


@contextlib.contextmanager
def running(flink, result):
    job = flink.running_job()
    try:
        yield job
    finally:
        flink.rest(job, method="PATCH")
        with contextlib.suppress(RuntimeError):
            result.wait_until_finish()


@pytest.mark.parametrize(
    "cut", [{"time_window": 1000}, {"time_window": 100, "max_delay": 300}], ids=str
)
def test_the_flags_arrive_and_later_windows_close_while_the_job_runs(flink, cut, tmp_path, sink):
    with running(flink, start(flink, tmp_path, sink, df.TimeBatch(**cut))) as job:
        options = flink.rest(f"{job}/config")["execution-config"]["user-config"]
        assert (options["finishBundleBeforeCheckpointing"], options["maxBundleTimeMills"]) == (
            "true",
            "50",
        )
        wait_for(lambda: len(sink.records()) > 15, "fifteen windows", seconds=60)


@pytest.mark.parametrize(("before", "after"), [(None, 2), (2, None)])
def test_a_restore_with_shards_switched_on_or_off_fails_before_any_batch(
    flink, before, after, tmp_path
):
    """An open count has no timer before the end of the input, so only the keeper can tell."""

    def start_with(shards, sink):
        write_noise(tmp_path / "a.wav", 600, 100)
        # No savepoint completes once a source has shut down.
        p = flink.pipeline("--shutdown_sources_after_idle_ms=600000", streaming=True)
        frames = p | df.PlayAudio(tmp_path / "a.wav")
        frames | "Played" >> played.write()
        frames | df.CountBatch(2000, num_shards=shards) | "Batches" >> sink.write()
        return p.run()

    played, batches = Sink(tmp_path / "played"), Sink(tmp_path / "batches")
    result = start_with(before, batches)
    job = flink.running_job()
    wait_for(lambda: len(played.records()) > 100, "frames")
    flink.rest(f"{job}/stop", {"targetDirectory": (tmp_path / "saved").as_uri(), "drain": False})
    result.wait_until_finish()
    [metadata] = tmp_path.glob("saved/*/_metadata")
    flink.configure({"execution.savepoint.path": metadata.parent.as_uri()})
    try:
        with pytest.raises(RuntimeError, match=f"written with num_shards={before}, and it now"):
            start_with(after, batches).wait_until_finish()
    finally:
        flink.configure()
    assert not batches.elements()
