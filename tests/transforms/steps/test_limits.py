"""Nothing outgrows what a runner can store or read back. The engine is ``tests.worker``."""

from unittest import mock

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_stream import TestStream as Stream

import beam_dataflow as df
from beam_dataflow.testing.matching import differences
from beam_dataflow.transforms.state import bags, shard_log
from tests.engines import BUNDLE_BASED
from tests.models import Digest, Native, by_key, digest, plain_loop
from tests.stages import Stage
from tests.streams import EOS, frame
from tests.worker import ModelWorker, Worker

#: Calls that drop without an EOS.
CALLS = [(n // 10, frame(10 * n, 10 * n + 10, np.full(100, n))) for n in range(100)]
TRANSFORMS = {
    "cutter": (lambda: df.TimeBatch(-1, num_shards=1), df.time_batch(CALLS, -1)),
    "model": (
        lambda: df.RunModel(digest, state=Native, num_shards=1),
        [(k, r) for k, own in plain_loop(CALLS, finish=lambda _: None)[0].items() for r in own],
    ),
}


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shard_log, "MOST_SHARD_BYTES", 50_000)


def job(transform, *flags):
    pipeline = BUNDLE_BASED.pipeline(*flags, streaming=True)
    pipeline | Stream() | transform
    return Stage(pipeline.transforms_stack[0].parts[-1]).worker


def send(worker, element):
    """As on a runner, nothing of a bundle that fails is kept."""
    stored = {bag: list(bag.values) for own in worker.state.values() for bag in own}
    try:
        worker.send(element)
    except df.ShardFullError:
        for bag, values in stored.items():
            bag.values = values
        raise
    worker.advance(element[1].start_time)


@pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_job_that_is_stuck_on_a_full_shard_gets_out_as_the_error_says(name, small_shards):
    transform, expected = TRANSFORMS[name]
    worker, left = job(transform()), list(CALLS)
    for _ in range(2):  # The runner tries again.
        with pytest.raises(df.ShardFullError, match=r"option --no_shard_limit, and drain it"):
            while left:
                send(worker, left[0])
                del left[0]
    assert 30 < len(left) < 70

    updated = job(transform(), "--no_shard_limit")
    worker.use(updated.packs, updated.step)
    for element in left:
        send(worker, element)
    assert not differences(expected, worker.finish())


@pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
@pytest.mark.parametrize(
    "afresh",
    [
        df.TimeBatch(-1, num_shards=8),
        df.TimeBatch(-1, num_shards=1, max_gap=50, max_duration=200),
        df.RunModel(digest, state=Native, num_shards=8),
        df.RunModel(digest, state=Native, num_shards=1, max_replay_bytes=2000),
    ],
)
def test_each_way_to_start_afresh_that_it_names_has_room(afresh, small_shards):
    worker = job(afresh)
    for element in CALLS:
        send(worker, element)
    assert len(worker.finish()) >= 10


@pytest.mark.parametrize("name", TRANSFORMS)
def test_with_a_handler_what_does_not_fit_is_set_aside_until_flags_make_room(name, small_shards):
    worker = job(TRANSFORMS[name][0]().with_exception_handling())
    for element in CALLS:
        send(worker, element)
    count = len(worker.rejected)
    assert 30 < count < 70
    assert [element for element, _ in worker.rejected] == CALLS[-count:]
    assert {kind for _, (kind, _, _) in worker.rejected} == {df.ShardFullError}
    for key in range(10):
        send(worker, (key, frame(1000, 1010, np.zeros(100, int), EOS)))
    worker.advance(1001)
    send(worker, ("next", frame(1010, 1020, np.zeros(100, int))))
    results = [result for _, result in worker.finish()]
    frames = sum(max(len(result.spans), 1) for result in results)
    assert (len(worker.rejected), frames) == (count, len(CALLS) - count + 11)


def test_a_full_shard_of_a_node_sets_frames_aside_too(small_shards):
    worker = Worker(*[{"time_window": -1, "num_shards": 1}] * 2)
    for element in CALLS:
        send(worker, element)
    assert worker.rejected[-1][0] == CALLS[-1]
    assert worker.rejected[-1][1][0] is df.ShardFullError


def largest_value(worker):
    return max(len(value) for own in worker.state.values() for bag in own for value in bag.values)


def test_no_value_is_over_64_mib():
    assert bags.PIECE_BYTES < 64 * 2**20 - 100


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(bags, "PIECE_BYTES", 1000)


def test_a_large_state_is_stored_in_pieces(small_pieces):
    worker = ModelWorker(model=digest, state=lambda: Digest(ballast=10_000), num_shards=1)
    batches = [("a", frame(t, t + 10, [t])) for t in (0, 10)]
    for batch in batches:
        worker.drop_cache()
        worker.send(batch)
        worker.advance(1)
        assert largest_value(worker) < 1100 < worker.stored_bytes
    assert by_key(worker.finish()) == plain_loop(batches, finish=lambda _: None)[0]


@pytest.mark.parametrize("num_shards", [None, 1])
def test_so_are_a_large_frame_and_a_batch_that_waits_for_its_partner(num_shards, small_pieces):
    worker = Worker(*[{"time_window": 10, "num_shards": num_shards, "max_delay": 100}] * 2)
    large = np.arange(1000)
    for input in (0, 1):
        worker.send(("a", frame(0, 10, large)), ("a", frame(10, 15, large)), input=input)
        worker.advance(101)
        assert largest_value(worker) < 1100 < worker.stored_bytes
    assert [result.data.tolist() for _, result in worker.finish()] == [[*large, *large]] * 2


def test_so_is_a_batch_that_waits_for_its_call(small_pieces, sink):
    with (
        mock.patch.object(bags, "_put_together", wraps=bags._put_together) as put_together,
        BUNDLE_BASED.pipeline(streaming=True) as p,
    ):
        source = p | Stream().add_elements([0]).advance_watermark_to_infinity()
        batches = source | beam.Map(lambda _: frame(0, 10, np.arange(1000)))
        batches | df.RunModel(lambda datas: datas, batch_size=2, max_wait=1000) | sink.write()
    assert sink.elements() == [frame(0, 10, np.arange(1000))]
    assert put_together.call_count
