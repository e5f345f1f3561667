"""The distributions. The engines are ``tests.worker`` and FnApiRunner."""

import time

import apache_beam as beam
import pytest

import beam_dataflow as df
from tests.engines import FN_API, distributions
from tests.models import Digest, digest
from tests.streams import EOS, frame, marker
from tests.worker import ModelWorker, Worker

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
each_backend = pytest.mark.parametrize("num_shards", [None, 1])
#: A full window of 4 ms, one with a single frame, and a marker that passes through.
FRAMES = [("a", each) for each in [*(frame(t, t + 1) for t in (0, 1, 2, 3, 4)), marker(20, EOS)]]


def measured(*transforms):
    pipeline = FN_API.pipeline()
    elements = pipeline | beam.Create(FRAMES[::-1])
    for transform in transforms:
        elements |= transform
    found = distributions(pipeline.run())
    return {name: (each.count, each.min, each.max) for name, each in found.items()}


def test_each_batch_tells_its_frames():
    assert measured(df.TimeBatch(4)) == {"batch_frames": (2, 1, 4)}


@pytest.mark.parametrize(
    ("transform", "most"),
    [
        (df.TimeBatch(4, pad_to=4), 75),
        (df.TimeBatch(4, resample_to=4), 50),
        (df.CountBatch(4, padding=True), 75),
    ],
)
def test_a_batch_of_a_fixed_shape_tells_its_padding(transform, most):
    assert measured(transform)["batch_padding_percent"] == (2, 0, most)


def test_so_does_each_input_of_a_node():
    worker = Worker({"time_window": 4, "pad_to": 4}, {"time_window": 4})
    for input in (0, 1):
        worker.send(*FRAMES, input=input)
    worker.finish()
    assert worker.observed["batch_frames"] == [4, 4, 1, 1]
    assert worker.observed["batch_padding_percent"] == [0, 75]


def slow(datas):
    time.sleep(0.02)
    yield from datas


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        (df.RunModel(slow, batch_size=3), (2, 2, 3)),
        (df.RunModel(lambda datas, states: (list(slow(datas)), states), state=int), (5, 1, 1)),
    ],
)
def test_each_call_of_a_model_tells_its_batches_and_its_time(model, calls):
    found = measured(model)
    assert found["model_call_batches"] == calls
    assert found["model_call_micros"][0] == calls[0]
    assert found["model_call_micros"][1] >= 20_000


@pytest.mark.parametrize(("align", "lag"), [("clock", 9000), ("stream", 2000)])
def test_the_oldest_frame_of_each_bundle_tells_its_lag(align, lag):
    worker, before = Worker(time_window=10, align=align), int(1000 * time.time())
    worker.send(("a", frame(before - 9000)), ("b", frame(before - 5000)), stamp=before - 2000)
    [found] = worker.observed["frame_lag_ms"]
    assert lag <= found <= lag + 1000 * time.time() - before + 1


@each_backend
def test_each_frame_behind_a_later_one_tells_by_how_much_late_or_not(num_shards):
    worker = Worker(time_window=100, num_shards=num_shards, processes=2)
    for starts in [0, 10], [20], [50], [30, 60, 55], [70], [150]:
        worker.send(*[("a", frame(start, start + 1)) for start in starts], ("b", frame(1000)))
    worker.advance(120)
    worker.send(("a", frame(5)))
    assert len(worker.rejected) == 1
    assert worker.observed["frame_disorder_ms"] == [20, 5, 145]


@pytest.mark.parametrize(
    "start",
    [
        lambda: Worker(time_window=-1, num_shards=1),
        lambda: ModelWorker(model=digest, state=Digest, num_shards=1),
    ],
)
def test_each_shard_tells_its_streams_and_bytes_in_each_bundle(start):
    worker = start()
    for key in range(3):
        worker.send((key, frame(0, 1, [0] * 10_000)), (key, frame(1, 2, [0] * 10_000)))
    assert worker.observed["shard_streams"] == [1, 2, 3]
    assert [size // 160_000 for size in worker.observed["shard_bytes"]] == [1, 2, 3]
    worker.finish()
    assert worker.observed["shard_streams"][-1] == worker.observed["shard_bytes"][-1] == 0
