"""A live call of a model with state waits to fill. The engine is the test worker."""

import time

import pytest

from tests.models import Digest, by_key, digest, plain_loop
from tests.streams import frame
from tests.worker import ModelWorker

PARAMETERS = {"model": digest, "state": Digest, "num_shards": 1, "batch_size": 4, "max_wait": 500}


def started(streams):
    """Each stream's next batch follows on, from 10 ms."""
    worker = ModelWorker(**PARAMETERS)
    worker.send(*[(key, frame(0, 10)) for key in range(streams)])
    worker.advance(1)
    worker.stop_waiting()
    worker.observed.clear()
    return worker


def test_a_call_leaves_as_soon_as_it_is_full():
    worker = started(4)
    for key in range(4):
        assert not worker.observed["model_call_batches"]
        worker.send((key, frame(10, 20)))
    assert worker.observed["model_call_batches"] == [4]
    assert not worker.clocks


def test_the_wait_counts_from_the_first_batch_and_holds_the_watermark_for_the_earliest():
    worker, before = started(4), time.time()
    worker.send((0, frame(10, 20)), stamp=300)
    after = time.time()
    worker.send((1, frame(10, 20)), stamp=200)
    [(until, _)] = worker.clocks.values()
    assert before + 0.499 <= until / 1e6 <= after + 0.501
    worker.advance(5000)
    assert (worker.watermark, worker.observed["model_call_batches"]) == (199, [])
    worker.stop_waiting()
    worker.advance(5000)
    assert (worker.watermark, worker.observed["model_call_batches"]) == (5000, [2])
    assert not worker.behind


def test_the_backlog_of_one_stream_fills_no_call():
    worker = started(4)
    for key in range(4):
        worker.send(*[(key, frame(start, start + 10)) for start in (10, 20, 30)])
    assert worker.observed["model_call_batches"] == [4, 4, 4]


@pytest.mark.parametrize("length", [1000, 500], ids=["following on", "with gaps"])
def test_calls_are_full_though_each_bundle_has_one_batch(length):
    batches = [
        (key, frame(t + key, t + key + length)) for t in range(0, 10_000, 1000) for key in range(50)
    ]
    worker = ModelWorker(**PARAMETERS | {"batch_size": 10})
    for batch in batches:
        worker.send(batch)
        worker.advance(batch[1].start_time + 1)
    assert by_key(worker.finish()) == plain_loop(batches, finish=lambda _: None)[0]
    assert worker.observed["model_call_batches"] == [10] * 50


@pytest.mark.parametrize("max_wait", [0, 500])
def test_batches_that_wait_outlast_a_restore(max_wait):
    worker = started(1)
    worker.send((0, frame(10, 20)))
    worker.clocks.clear()
    worker.restart(**PARAMETERS | {"max_wait": max_wait})
    worker.send((0, frame(20, 30)))
    batches = [(0, frame(start, start + 10)) for start in (0, 10, 20)]
    assert by_key(worker.finish()) == plain_loop(batches, finish=lambda _: None)[0]
