"""A Flink job loses nothing to a killed worker, or to a savepoint and a new parallelism."""

import contextlib
import copy
import os
import pickle
import subprocess
import sys
import time
import zlib
from pathlib import Path

import apache_beam as beam
import numpy as np
import psutil
import pytest
import soundfile
from apache_beam.transforms.periodicsequence import PeriodicImpulse

import beam_dataflow as df
from beam_dataflow.testing import equal_to_batches
from tests.audio_samples import write_noise
from tests.engines import FN_API, ROOT, Sink, wait_for
from tests.models import Digest, Native, digest, flat, flush, plain_loop
from tests.nodes import node
from tests.recordings import RATE, joined, sentences
from tests.streams import EOS, SEG

pytestmark = [pytest.mark.flink, pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")]
FIRST_RELEASE, SECOND_RELEASE, THIRD_RELEASE = "939de18", "d7e7ade", "8c647c3"
SECONDS = 30
SPLIT = {"batch_dim": 0, "straddle": "split"}
#: The segment lasts for the whole file, and the node's second input runs ahead of its first.
MODES = {
    "clock": {"time_window": 830, **SPLIT},
    "hop": {"time_window": 1700, "hop": 1300, "align": "stream", **SPLIT},
    "segment": {"time_window": -1, "batch_dim": 0},
}
NODE = MODES["segment"], {"time_window": 5000, "batch_dim": 0}
#: The third release needed this max_delay after the clock's batches.
AGAIN = {"time_window": 3320, "batch_dim": 0, "max_delay": 830}
COUNT = {"batch_size": 470, "slide_stride": 390, "batch_dim": 0}
#: A call that neither fills nor falls due, so that its batches are in the state at any fault.
LONG_WAIT = {"batch_size": 100_000, "max_wait": 3_600_000}
CHECKPOINTS = (
    "--checkpointing_interval=2000",
    f"--shutdown_sources_after_idle_ms={SECONDS * 1000}",
)


def multiplied(element, copies) -> list[tuple[str, df.Frame]]:
    path, frame = element
    return [(f"{path} {number}", frame) for number in range(copies)]


def negated(arrays):
    return [-array for array in arrays]


class Job:
    """Six files, each as one stream or, with shards, as 35.

    With ``counts`` it has what the second release added: a count, and a model that waits.
    """

    def __init__(self, flink, folder, num_shards=None, counts=True):
        self.flink, self.folder, self.counts = flink, folder, counts
        self.extra = {"num_shards": num_shards} if num_shards else {}
        self.copies = 35 if num_shards else 1
        self.frames = []
        for number in range(6):
            path = folder / "in" / f"{number}.wav"
            samples = write_noise(path, SECONDS - number / 7, 100)
            for frame in df.frames_from_array(samples, 100, 500):
                frame.meta = {"sample_rate": 100}
                self.frames += multiplied((str(path), frame), self.copies)
        names = [*MODES, "node", "count", "model", "rejected"]
        self.sinks = {name: Sink(folder / name) for name in names}

    def start(self, played, *flags):
        p = self.flink.pipeline(*CHECKPOINTS, *flags, streaming=True)
        files = p | df.PlayAudio(self.folder / "in", frame_duration=500, watermark_lag=1000)
        files | "Played" >> played.write()
        self.add_steps(files)
        result = p.run()
        self.path = self.flink.running_job()
        return result

    def add_steps(self, files):
        frames = files | beam.FlatMap(multiplied, self.copies)
        transforms = {
            name: (frames, df.TimeBatch(**mode, **self.extra)) for name, mode in MODES.items()
        }
        transforms["node"] = (frames, frames), node(np.append, NODE[0] | self.extra, NODE[1])
        if self.counts:
            transforms["count"] = frames, df.CountBatch(**COUNT, **self.extra)
        for name, (inputs, transform) in transforms.items():
            batches, rejected = inputs | name >> transform.with_exception_handling()
            batches | f"Write {name}" >> self.sinks[name].write()
            if name != "node":
                rejected | f"Reject {name}" >> self.sinks["rejected"].write()
            if name == "count":
                results = batches | "model" >> df.RunModel(negated, **LONG_WAIT)
                results | "Write model" >> self.sinks["model"].write()

    def checkpoints(self):
        return self.flink.rest(f"{self.path}/checkpoints")["counts"]

    def wait_for_batches(self):
        count = len(self.sinks["clock"].elements())
        wait_for(
            lambda: len(self.sinks["clock"].elements()) > count + 12 * self.copies, "more batches"
        )

    def wait_for_state(self):
        """Returns once every step has something to lose."""
        self.wait_for_batches()
        if self.counts:
            wait_for(self.sinks["count"].elements, "batches for the model")

    def assert_is_unfinished(self):
        assert not self.sinks["segment"].elements(), "the streams have ended"
        assert not self.sinks["model"].elements(), "the call has left"

    def expected(self):
        expected = {name: df.time_batch(self.frames, **mode) for name, mode in MODES.items()}
        firsts = {key: b for key, b in df.time_batch(self.frames, **NODE[1]) if not b.start_time}
        expected["node"] = [
            (
                key,
                df.Frame(
                    np.append(b.data, firsts[key].data), 0, b.end_time, flags=EOS, meta=b.meta
                ),
            )
            for key, b in expected["segment"]
        ]
        if self.counts:
            expected["count"] = df.count_batch(self.frames, **COUNT)
            expected["model"] = copy.deepcopy(expected["count"])
            for _, batch in expected["model"]:
                batch.data = -batch.data
        return expected

    def check(self):
        """A sink may see a batch twice, but never a wrong one."""
        for name, batches in self.expected().items():
            seen = self.sinks[name].elements()
            distinct = {(key, batch.to_bytes()): (key, batch) for key, batch in seen}
            equal_to_batches(batches)(distinct.values())
        assert self.sinks["rejected"].elements() == []


def marked(element) -> list[tuple[str, df.Frame]]:
    """34 streams of one file, each with its own data, and with a SEG at its own time."""
    path, frame = element
    streams = []
    for number in range(34):
        flags = frame.flags | SEG * (frame.end_time == 1000 * number)
        own = df.Frame(frame.data + number, frame.start_time, frame.end_time, flags=flags)
        streams.append((f"{path} {number}", own))
    return streams


class ModelJob(Job):
    """204 streams go through a model whose state pickles, and one whose state does not.

    Their batches are also batched again.
    """

    def __init__(self, flink, folder):
        super().__init__(flink, folder, counts=False)
        self.copies = 34
        self.frames = [
            each for path, frame in self.frames for each in marked((path.removesuffix(" 0"), frame))
        ]
        names = "clock", "native", "again", "rejected"
        self.sinks = {name: Sink(folder / name) for name in names}

    def add_steps(self, files):
        batches = files | beam.FlatMap(marked) | df.TimeBatch(**MODES["clock"], num_shards=3)
        for name, state in (("clock", Digest), ("native", Native)):
            model = df.RunModel(digest, state=state, finish=flush).with_exception_handling()
            results, rejected = batches | name >> model
            results | f"Write {name}" >> self.sinks[name].write()
            rejected | f"Reject {name}" >> self.sinks["rejected"].write()
        again = batches | "again" >> df.TimeBatch(**AGAIN, num_shards=3)
        again | "Write again" >> self.sinks["again"].write()

    def assert_is_unfinished(self):
        assert not [r for _, r in self.sinks["native"].elements() if r.flags & EOS]

    def expected(self):
        batches = df.time_batch(self.frames, **MODES["clock"])
        results = flat(plain_loop(batches)[0])
        return {"clock": results, "native": results, "again": df.time_batch(batches, **AGAIN)}


def as_calls(element) -> list[tuple[str, df.Frame]]:
    """Three calls of one file. The last drops in mid-word, and says nothing of it."""
    path, frame = element
    is_dropped = frame.start_time >= 26_000
    return [(f"{path} {number}", frame) for number in range(3 - is_dropped)]


def spelled(clips, elements):
    """It stands for a recogniser, and hears every sample."""
    return [
        f"{key} {zlib.crc32(clip.tobytes())}"
        for clip, (key, _) in zip(clips, elements, strict=True)
    ]


class VoiceJob(Job):
    """18 calls go from packets to transcripts."""

    def __init__(self, flink, folder):
        self.flink, self.folder, self.counts, self.copies = flink, folder, False, 1
        (folder / "in").mkdir()
        speech = joined(sentences()).samples
        for number in range(6):
            own = speech[number * 11_111 :][: SECONDS * RATE]
            soundfile.write(folder / "in" / f"{number}.wav", own, RATE)
        self.sinks = {name: Sink(folder / name) for name in ("clock", "segment")}

    def add_steps(self, files):
        speech = files | beam.FlatMap(as_calls) | df.DetectVoice()
        utterances = speech | df.TimeBatch(-1, 0, max_duration=30_000)
        results = utterances | df.RunModel(spelled, context=True)
        results | "Results" >> self.sinks["clock"].write()
        results | df.Collect() | "Transcripts" >> self.sinks["segment"].write()

    def assert_is_unfinished(self):
        assert not self.sinks["segment"].elements(), "the calls have ended"

    def transcripts(self):
        lists = self.sinks["segment"].elements()
        return {(key, *((r.start_time, r.end_time, r.data) for r in own)) for key, own in lists}

    def check(self):
        undisturbed = copy.copy(self)
        undisturbed.sinks = {name: Sink(self.folder / f"bounded {name}") for name in self.sinks}
        with FN_API.pipeline() as p:
            undisturbed.add_steps(p | df.ReadAudio(self.folder / "in", frame_duration=500))
        assert [len(each) > 4 for each in undisturbed.transcripts()] == [True] * 18
        assert self.transcripts() == undisturbed.transcripts()


KINDS = "no shards", "shards", "models with state"


def job_of(kind, flink, folder, counts=True):
    if kind == "voice":
        return VoiceJob(flink, folder)
    if kind == "models with state":
        return ModelJob(flink, folder)
    return Job(flink, folder, 3 if kind == "shards" else None, counts)


@pytest.fixture(params=[*KINDS, pytest.param("voice", marks=pytest.mark.speech)])
def job(request, flink, tmp_path):
    return job_of(request.param, flink, tmp_path)


def starts(played):
    return [frame.start_time for _, frame in played.elements()]


def test_a_killed_worker_costs_no_batch(job, tmp_path, monkeypatch):
    # Beam starts a worker process as plain `python`.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    others = set(psutil.Process().children())
    played = Sink(tmp_path / "played")
    result = job.start(played, "--experiments=use_loopback_process_worker=true")
    job.wait_for_state()
    completed = job.checkpoints()["completed"]
    wait_for(lambda: job.checkpoints()["completed"] > completed + 1, "a checkpoint")
    job.wait_for_batches()
    job.assert_is_unfinished()
    (set(psutil.Process().children()) - others).pop().kill()
    wait_for(lambda: job.checkpoints()["restored"], "the restore")
    result.wait_until_finish()
    assert starts(played).count(0) == 6, "the source started again"
    job.check()


def fail_five_times(element, folder):
    failures = len(list(folder.iterdir()))
    if failures < 5:
        (folder / str(failures)).touch()
        raise RuntimeError("A passing fault.")
    return element


def test_a_job_with_checkpoints_outlives_five_failures(flink, tmp_path, sink):
    (failures := tmp_path / "failures").mkdir()
    with flink.pipeline(*CHECKPOINTS, "--shutdown_sources_after_idle_ms=0", streaming=True) as p:
        p | beam.Create(["a"]) | beam.Map(fail_five_times, failures) | sink.write()
    assert len(list(failures.iterdir())) == 5
    assert sink.elements() == ["a"]


def save_and_resume(job, first_ended, *flags):
    """Stops the running job with a savepoint in mid-stream, and lets today's code finish it."""
    flink, after, target = job.flink, Sink(job.folder / "after"), job.folder / "savepoints"
    path = flink.running_job()
    job.wait_for_state()
    flink.rest(f"{path}/stop", {"targetDirectory": target.as_uri(), "drain": False})
    first_ended()
    [metadata] = target.glob("*/_metadata")
    job.assert_is_unfinished()

    with contextlib.ExitStack() as stack:
        stack.callback(flink.configure)
        # An embedded cluster ignores --savepoint_path.
        flink.configure({"execution.savepoint.path": metadata.parent.as_uri()})
        result = job.start(after, *flags)
        parallelism = max(step["parallelism"] for step in flink.rest(job.path)["vertices"])
        result.wait_until_finish()
    assert min(starts(after)) > 0, "the source started again"
    job.check()
    return parallelism


def test_a_savepoint_at_parallelism_2_resumes_at_3(job, tmp_path):
    result = job.start(Sink(tmp_path / "before"))
    assert save_and_resume(job, result.wait_until_finish, "--parallelism=3") == 3


RUN_THE_RELEASE = """
import inspect, os, pickle, sys
import beam_dataflow
assert inspect.getfile(beam_dataflow.TimeBatch).startswith(os.getcwd())
job, played = pickle.loads(bytes.fromhex(sys.argv[1]))
flags = "--finish_bundle_before_checkpointing", "--max_bundle_time_mills=50"
job.start(played, *flags).wait_until_finish()
"""


@pytest.mark.parametrize(
    ("release", "kind"),
    [
        (FIRST_RELEASE, KINDS[0]),
        *((SECOND_RELEASE, kind) for kind in KINDS[:2]),
        *((THIRD_RELEASE, kind) for kind in KINDS),
    ],
)
def test_a_savepoint_of_a_past_release_resumes(flink, release, kind, tmp_path):
    archive = ["git", "archive", release, "beam_dataflow", "transforms", "pipelines"]
    source = subprocess.check_output(archive, cwd=ROOT)
    subprocess.run(["tar", "x"], input=source, cwd=tmp_path, check=True)
    job = job_of(kind, flink, tmp_path, counts=release != FIRST_RELEASE)
    bare = copy.copy(job)
    bare.frames = []
    arguments = pickle.dumps((bare, Sink(tmp_path / "before"))).hex()
    command = [sys.executable, "-c", RUN_THE_RELEASE, arguments]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ROOT}) as first:
        try:
            save_and_resume(job, lambda: first.wait(120))
        finally:
            first.kill()


def test_flink_cannot_checkpoint_the_side_inputs_of_beams_own_sink(flink, tmp_path):
    """Once this fails, docs/reference/runners.md need not warn of it."""
    flags = ["--checkpointing_interval=1000", "--number_of_execution_retries=0"]
    # Our transforms set this. Without it, a checkpoint may keep the ticks from the sink.
    flags.append("--finish_bundle_before_checkpointing")
    p = flink.pipeline(*flags, "--shutdown_sources_after_idle_ms=60000", streaming=True)
    ticks = p | PeriodicImpulse(stop_timestamp=time.time() + 60, fire_interval=1)
    ticks | beam.io.WriteToText(str(tmp_path / "ticks"), triggering_frequency=1)
    with pytest.raises(RuntimeError, match=r"ClassCastException.*WindowedValue"):
        p.run().wait_until_finish()
