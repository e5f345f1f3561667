"""Silero VAD on live calls: with ``RunModel``, and as a Beam expert would write it by hand."""

import functools
from collections.abc import Iterator
from importlib.metadata import distribution
from typing import Any

import apache_beam as beam
import numpy as np
import onnxruntime
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

import beam_dataflow as df
from benchmarks.jobs import FRAMES, Job
from benchmarks.rivals import Form, fixed_windows

CALLS = Job("300 calls through Silero", streams=300, frames=400, time_window=160, num_shards=4)
_CHUNK, _CONTEXT, _MEMORY = 512, 64, 256
_RATE = np.array(16_000)


@functools.cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    return onnxruntime.InferenceSession(str(path), options)


def fresh() -> np.ndarray:
    """The detector's memory, and the last samples that it has seen."""
    return np.zeros(_MEMORY + _CONTEXT, np.float32)


def silero(
    clips: list[np.ndarray], states: list[np.ndarray], scale: int = 256
) -> tuple[np.ndarray, np.ndarray]:
    count, stacked = len(clips), np.array(states)
    memory = np.ascontiguousarray(stacked[:, :_MEMORY].reshape(count, 2, -1).swapaxes(0, 1))
    samples = np.hstack([stacked[:, _MEMORY:], np.array(clips) / scale])
    voiced = []
    for at in range(0, samples.shape[1] - _CONTEXT, _CHUNK):
        inputs = {"input": samples[:, at : at + _CONTEXT + _CHUNK], "state": memory, "sr": _RATE}
        probability, memory = _session().run(None, inputs)
        voiced.append(probability)
    memory = memory.swapaxes(0, 1).reshape(count, -1)
    return np.hstack(voiced), np.hstack([memory, samples[:, -_CONTEXT:]])


def ours(job: Job, frames: beam.PCollection) -> beam.PCollection:
    return job.ours(frames) | df.RunModel(silero, state=fresh, num_shards=job.num_shards)


class _Detect(beam.DoFn):
    """It trusts its batches to come in order. Beam's state cannot be read for several keys."""

    SPEC = ReadModifyWriteStateSpec("state", beam.coders.BytesCoder())

    def process(
        self, element: tuple[str, df.Frame], state: Any = beam.DoFn.StateParam(SPEC)
    ) -> Iterator[tuple[str, df.Frame]]:
        key, batch = element
        stored = state.read()
        [voiced], [after] = silero(
            [batch.data], [np.frombuffer(stored, np.float32) if stored else fresh()]
        )
        state.write(after.tobytes())
        yield key, df.Frame(voiced, batch.start_time, batch.end_time)


def by_hand(job: Job, frames: beam.PCollection) -> beam.PCollection:
    batches = fixed_windows(frames, Form(job, as_bytes=True))
    in_one_window = batches | "Global" >> beam.WindowInto(beam.window.GlobalWindows())
    return in_one_window | beam.ParDo(_Detect()).with_output_types(FRAMES)


CONTENDERS = {"TimeBatch + RunModel": ours, "FixedWindows + GroupByKey + stateful DoFn": by_hand}
