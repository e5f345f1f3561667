"""The keeper holds the watermark, and knows the job's layout. The engine is tests.worker."""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import Digest, digest
from tests.streams import frame
from tests.worker import ModelWorker, Worker

NOW = 1_700_000_000_000
STARTS = {
    "no shards": functools.partial(Worker, time_window=10),
    "shards": functools.partial(Worker, time_window=10, num_shards=2),
    "node": lambda trouble, **more: Worker({"time_window": 10} | more, None, trouble=trouble),
    "model": functools.partial(ModelWorker, model=digest, state=Digest),
}


@given(st.randoms(use_true_random=True))
def test_the_watermark_stays_max_delay_behind_and_at_most_a_second_more(rng):
    def trouble():
        return rng.choice([None] * 6 + ["fail", "uncommitted", "twice"])

    max_delay, watermark = rng.choice([1, 2500, 3_600_000]), rng.choice([-5000, 0, NOW])
    worker = STARTS[rng.choice(list(STARTS))](max_delay=max_delay, trouble=trouble)
    worker.send(("s", frame(watermark + rng.choice([0, 10**4, 10**9]))))
    for _ in range(12):
        watermark += rng.randrange(10 ** rng.randint(1, 11))
        worker.advance(watermark)
        assert watermark - max_delay - 1000 <= worker.watermark <= watermark - max_delay
        assert len(worker.keeper_timers) < 50
    worker.finish()


def test_it_catches_up_with_a_jump_of_a_day_in_a_few_rounds():
    worker = Worker(time_window=10, max_delay=500)
    worker.send(("s", frame(NOW)))
    assert worker.advance(NOW, rounds=4)
    assert worker.advance(NOW + 86_400_000, rounds=17)


def test_without_max_delay_it_has_no_timer_and_holds_nothing():
    worker = Worker(time_window=10)
    worker.send(("s", frame(0)))
    worker.advance(12_345)
    assert (worker.keeper_timers, worker.watermark) == ({}, 12_345)


@pytest.mark.parametrize(("before", "after"), [(0, 5000), (5000, 0), (5000, 200), (200, 5000)])
def test_it_follows_another_max_delay_after_a_restore(before, after):
    worker = Worker(time_window=10, max_delay=before)
    worker.send(("s", frame(0)))
    worker.advance(10_000)
    worker.restart(time_window=10, max_delay=after)
    worker.send(("s", frame(10_000)))
    worker.advance(20_500)
    assert worker.watermark == (20_500 - after) // 1000 * 1000 + 500 * (not after)


@pytest.mark.parametrize(("before", "after"), [(None, 2), (2, None), (2, 8)])
def test_another_num_shards_fails_on_the_first_bundle_before_any_batch_leaves(before, after):
    worker = Worker(time_window=10, num_shards=before)
    worker.send(("s", frame(0, 2)))
    worker.restart(time_window=10, num_shards=after)
    with pytest.raises(ValueError, match=f"with num_shards={before}, .* num_shards={after}"):
        worker.send(("new", frame(2, 10)))


def test_so_does_that_of_a_model():
    worker = ModelWorker(model=digest, state=Digest, num_shards=1)
    worker.send(("s", frame(0, 2)))
    worker.restart(model=digest, state=Digest, num_shards=1000)
    with pytest.raises(ValueError, match="written with num_shards=1,"):
        worker.send(("s", frame(2, 4)))


def test_a_long_job_is_seldom_nudged():
    worker = Worker(time_window=10)
    for time in range(100):
        worker.send(("s", frame(time)))
    assert len(worker.nudges) == 7
