"""A shard's bundles go to several processes, as on Dataflow. The engine is ``tests.worker``."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.streaming.shards import Shard
from beam_dataflow.testing.matching import differences
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.state import bags, log, shard_cache
from tests.models import Digest, Native, by_key, digest, flat, flush, frail, heavy, plain_loop
from tests.streams import SEG, frame
from tests.worker import ModelWorker, Worker


def bytes_read(worker):
    return sum(bag.bytes_read for own in worker.state.values() for bag in own)


def calls(streams, count, size):
    times = range(0, 20 * count, 20)
    return [(key, frame(t, t + 20, np.full(size, t))) for t in times for key in range(streams)]


def send_one_by_one(worker, elements):
    for element in elements:
        worker.send(element)
        worker.advance(element[1].start_time)


def test_each_process_of_a_cutter_takes_each_frame_once_and_reads_only_the_newest():
    frames, worker = calls(10, 150, 160), Worker(time_window=-1, num_shards=1, processes=2)
    with mock.patch.object(Shard, "receive", autospec=True, side_effect=Shard.receive) as receive:
        send_one_by_one(worker, frames)
    assert 1.9 * len(frames) < receive.call_count <= 2 * len(frames)
    # To read it whole, it would be half the log for each frame that changes process.
    assert bytes_read(worker) < len(frames) / 2 * worker.stored_bytes / 2 / 3
    assert not differences(df.time_batch(frames, -1), worker.finish())


@pytest.mark.parametrize("processes", [2, 3])
def test_a_state_that_does_not_pickle_stays_exact_far_beyond_what_is_kept(processes):
    batches = calls(3, 300, 100)
    worker = ModelWorker(
        model=digest, state=Native, num_shards=1, max_replay_bytes=40_000, processes=processes
    )
    send_one_by_one(worker, batches)
    assert by_key(worker.finish()) == plain_loop(batches, finish=lambda _: None)[0]
    assert all(result.is_exact for _, result in worker.outputs)
    assert len(batches) < sum(worker.observed["model_call_batches"]) <= processes * len(batches)


def test_a_models_process_reads_only_the_newest_batches():
    batches = calls(3, 500, 100)
    worker = ModelWorker(model=digest, state=Native, num_shards=1, processes=2)
    send_one_by_one(worker, batches)
    assert bytes_read(worker) < len(batches) / 2 * worker.stored_bytes / 2 / 2


def test_a_state_of_a_bundle_that_was_never_committed_is_not_used(monkeypatch):
    first, second = shard_cache.ShardCache(), shard_cache.ShardCache()
    batches = [("a", frame(t, t + 10, [t])) for t in (0, 10, 20, 30)]
    worker = ModelWorker(model=digest, state=Native, num_shards=1)
    monkeypatch.setattr(shard_cache, "CACHE", first)
    worker.send(batches[0])
    worker.advance(1)
    stored = {bag: list(bag.values) for own in worker.state.values() for bag in own}
    worker.send(("a", frame(10, 20, [99])))
    for bag, values in stored.items():
        bag.values = values
    worker.outputs.pop()
    for cache, batch in zip((second, second, first), batches[1:], strict=True):
        monkeypatch.setattr(shard_cache, "CACHE", cache)
        worker.send(batch)
    assert by_key(worker.finish()) == plain_loop(batches, finish=lambda _: None)[0]


@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_processes_failures_and_waiting_change_no_result_of_a_model(rng):
    batches = [
        (key, frame(t, t + 10, [rng.randrange(10**6)], SEG * (rng.random() < 0.15)))
        for key in range(5)
        for t in range(0, 200, 10)
        if rng.random() < 0.9
    ]
    results, failed = plain_loop(batches, frail)
    worker = ModelWorker(
        model=frail,
        state=rng.choice([Digest, Native, heavy]),
        finish=flush,
        num_shards=rng.choice([1, 2]),
        batch_size=rng.choice([2, 3, 64]),
        max_wait=rng.choice([0, 100]),
        processes=rng.randint(1, 3),
        trouble=lambda: rng.choice([None] * 8 + ["fail", "uncommitted", "twice"]),
    )
    with (
        mock.patch.object(log, "RECENT_ENTRIES", rng.choice([1, 4, 128])),
        mock.patch.object(bags, "PIECE_BYTES", rng.choice([200, 10**6])),
    ):
        for step in deliveries(batches, rng.random(), rng.choice([0, 50]), rng.choice([1, 8])):
            worker.play([step])
            if rng.random() < 0.2:
                worker.stop_waiting()
        assert by_key(worker.finish()) == results
    assert not differences(flat(failed), [element for element, _ in worker.rejected])
    assert not worker.behind
