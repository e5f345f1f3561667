"""Shards give what one key for each stream gives, whatever becomes of their memory.

The engine is ``tests.worker``.
"""

import contextlib
import random
from collections import Counter
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.streaming import pending
from beam_dataflow.streaming.releasing import Stream
from beam_dataflow.testing.matching import differences
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.encoding import frame_bytes
from beam_dataflow.transforms.state import bags, log, shard_cache, shard_log, stream_state
from tests.streams import EOS, SEG, frame, live_twin_of, random_frames, random_settings
from tests.worker import Worker

randoms = st.randoms(use_true_random=True)


@contextlib.contextmanager
def troubled(rng):
    """Makes all limits small at random, and gives a ``trouble`` that also empties the cache."""

    def trouble():
        if rng.random() < 0.2:
            shard_cache.CACHE = shard_cache.ShardCache()
        return rng.choice([None] * 6 + ["fail", "uncommitted", "twice"])

    growth, slack = rng.choice([(0, 0), (2, 0), (3, 10**6)])
    with (
        mock.patch.multiple(shard_log, GROWTH=growth, SLACK_BYTES=slack),
        mock.patch.object(stream_state, "HEAD_ENTRIES", rng.choice([1, 3, 32])),
        mock.patch.object(log, "RECENT_ENTRIES", rng.choice([1, 4, 128])),
        mock.patch.object(bags, "PIECE_BYTES", rng.choice([200, 10**6])),
        mock.patch.object(pending, "SMALLEST_PORTION", 1),
        mock.patch.object(shard_log, "CHUNK_BYTES", rng.choice([300, 10**6])),
    ):
        yield trouble


def random_streams(rng, parameters, faults):
    return [(k, f) for k in range(4) for f in random_frames(rng, parameters, 20, faults)]


def causes(worker):
    return Counter(message for _, (_, message, _) in worker.rejected)


@settings(max_examples=100)
@given(randoms)
def test_lost_memory_failed_bundles_and_repeated_timers_change_no_batch(rng):
    parameters, errors = random_settings(rng), []
    frames = random_streams(rng, parameters, faults=rng.random() < 0.3)
    expected = live_twin_of(frames, **parameters, on_error=lambda _, e: errors.append(str(e)))
    with troubled(rng) as trouble:
        worker = Worker(
            **parameters,
            num_shards=rng.choice([1, 3]),
            trouble=trouble,
            processes=rng.randint(1, 3),
        )
        worker.play(deliveries(frames, rng.random(), rng.choice([0, 50]), rng.choice([1, 4, 30])))
        assert not differences(expected, worker.finish())
    assert causes(worker) == Counter(errors)


def assert_same_with_shards(rng, sent, make, watermark_lag=0):
    script = [(each, rng.random() < 0.2) for each in sent]
    with troubled(rng) as trouble:
        plain, sharded = make(None, lambda: None), make(2, trouble)
        for worker in (plain, sharded):
            for (element, input), advances in script:
                worker.send(element, input=input)
                if advances:
                    worker.advance(element[1].start_time - watermark_lag)
            worker.finish()
    assert not differences(plain.outputs, sharded.outputs)
    del sharded.counts["shard_replays"], sharded.counts["shard_catch_ups"]
    assert (causes(plain), plain.counts) == (causes(sharded), sharded.counts)


@settings(max_examples=60)
@given(randoms)
def test_batches_rejections_and_counters_are_those_without_shards(rng):
    parameters = random_settings(rng)
    frames = random_streams(rng, parameters, faults="any")
    frames += rng.choices(frames, k=5)
    disorder = rng.choice([0, 20])
    frames.sort(key=lambda element: element[1].start_time + rng.uniform(0, disorder))

    def make(shards, trouble):
        return Worker(**parameters, num_shards=shards, trouble=trouble, processes=2)

    assert_same_with_shards(rng, [(each, 0) for each in frames], make)


@settings(max_examples=40)
@given(randoms)
@example(random.Random(300))
def test_so_are_a_nodes(rng):
    first = {"time_window": rng.choice([-1, 4, 10]), "align": rng.choice(["clock", "stream"])}
    sent = [
        ((key, frame(time, time + 2, flags=rng.choice([0, 0, 0, SEG]))), input)
        for key in range(3)
        for time in range(0, 30, 2)
        for input in rng.choice([(0, 1), (0, 1), (0, 1, 1), (0,)])
    ]
    sent.sort(key=lambda each: each[0][1].start_time + rng.uniform(0, 6))
    second = rng.choice([first, None])

    def make(shards, trouble):
        return Worker(first | {"num_shards": shards}, second, trouble=trouble, processes=2)

    # Whether a partner that is behind the watermark still pairs depends on which timers have fired.
    assert_same_with_shards(rng, sent, make, watermark_lag=7)


@pytest.mark.parametrize(("before", "after"), [(None, 2), (2, None), (2, 3), (3, 2)])
def test_state_of_another_num_shards_fails_the_job(before, after):
    worker = Worker(time_window=10, num_shards=before)
    worker.send(*[(key, frame(0, 2)) for key in range(9)])
    worker.restart(time_window=10, num_shards=after)
    with pytest.raises(ValueError, match=f"state was written .* now runs with num_shards={after}"):
        worker.advance(20)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize(("before", "after"), [(0, 50), (50, 0)])
def test_max_delay_may_change_though_the_log_was_written_under_another(before, after, cached):
    frames = [("s", frame(time)) for time in range(0, 200, 4)]
    worker = Worker(time_window=10, num_shards=1, max_delay=before)
    for number, element in enumerate(frames):
        if number == 25:
            worker.restart(time_window=10, num_shards=1, max_delay=after)
        if not cached:
            shard_cache.CACHE = shard_cache.ShardCache()
        worker.send(element)
        worker.advance(element[1].start_time)
    assert worker.finish() == df.time_batch(frames, 10)


@pytest.mark.parametrize("together", [1, 2, 5])
def test_the_rules_run_once_for_a_batch_however_its_frames_are_bundled(together):
    frames = [("s", frame(time, time + 2)) for time in range(0, 1000, 2)]
    worker = Worker(time_window=100, num_shards=1)
    with mock.patch.object(Stream, "receive", autospec=True, side_effect=Stream.receive) as rules:
        for first in range(0, len(frames), together):
            worker.send(*frames[first : first + together])
            worker.advance(2 * (first + together) - 0.5)
    assert worker.finish() == df.time_batch(frames, 100)
    assert rules.call_count <= 10 + 4


@pytest.mark.parametrize("num_shards", [None, 1])
@pytest.mark.parametrize(("end", "leaves"), [(19.998, False), (19.999, True), (20, True)])
def test_a_frame_that_ends_within_a_microsecond_of_its_window_releases_it(end, leaves, num_shards):
    worker = Worker(time_window=10, num_shards=num_shards)
    worker.send(("s", frame(0, 10)))
    worker.advance(10)
    for start, stop in (10, 12), (12, 15), (15, end):
        worker.send(("s", frame(start, stop)))
    assert [batch.end_time for _, batch in worker.outputs] == ([10, end] if leaves else [10])


def test_streams_that_are_due_together_share_a_timer_and_no_other_is_left():
    worker = Worker(time_window=10, num_shards=1)
    for time in range(0, 100, 5):
        worker.send(*[(key, frame(time, time + 5)) for key in range(50)])
        worker.advance(time + 4)
        assert len(worker.timers) == 1


def test_a_backlog_of_many_streams_leaves_in_one_round_of_timers():
    """Flink fires a timer that a timer has set only in the next bundle."""
    worker = Worker(time_window=10, align="stream", num_shards=1)
    for time in range(0, 500, 5):
        worker.send(*[(key, frame(time + key)) for key in range(5)])
    worker.advance(2000, rounds=1)
    assert len(worker.outputs) == 5 * 49


def traffic_for_each_frame(ticks, slow_frame, **parameters):
    """Five ordinary streams share a shard with a slow one."""
    worker, data = Worker(**parameters, num_shards=1), [0] * 100
    for tick in range(ticks):
        usual = frame(2 * tick, 2 * tick + 2, data, SEG * (tick % 5 == 4))
        worker.send(*[(key, usual) for key in range(5)], ("slow", slow_frame(tick, data)))
        worker.advance(2 * tick)
    [bags] = worker.state.values()
    assert len(worker.outputs) >= ticks - 5
    return sum(bag.bytes_read + bag.bytes_added for bag in bags) / ticks


@pytest.mark.parametrize(
    ("slow_frame", "time_window"),
    [
        (lambda tick, data: frame(2 * tick, 2 * tick + 2, data), -1),
        (lambda tick, data: frame(10**6 + 2 * tick, data=data), 10),
        (lambda tick, data: frame(2 * tick, 2 * tick + 2, meta=str(data)), -1),
    ],
    ids=["an endless segment", "far from its watermark", "large metas"],
)
def test_one_slow_stream_does_not_make_its_shards_cost_grow(slow_frame, time_window):
    short, long = (
        traffic_for_each_frame(n, slow_frame, time_window=time_window) for n in (150, 1500)
    )
    assert long < 1.5 * short


def test_state_does_not_grow_with_the_streams_that_have_ended():
    worker, sizes = Worker(time_window=10, num_shards=1, idle_time=100), []
    for tick in range(1000):
        worker.send((tick, frame(10 * tick, 10 * tick + 5, [0] * 200, EOS)))
        worker.advance(10 * tick)
        sizes.append(worker.stored_bytes)
    assert max(sizes) < 1.2 * max(sizes[:100])


def test_no_entry_of_a_snapshot_is_much_larger_than_a_part():
    worker = Worker(time_window=-1, num_shards=1)
    with (
        mock.patch.object(frame_bytes, "PART_BYTES", 5000),
        mock.patch.object(stream_state, "HEAD_BYTES", 5000),
        mock.patch.multiple(shard_log, GROWTH=0, CHUNK_BYTES=5000),
    ):
        worker.send(*[(key, frame(time, data=[0] * 100)) for key in "ab" for time in range(100)])
    [(_, log, *_)] = worker.state.values()
    assert max(map(len, log.values)) < 2 * 5000 < sum(map(len, log.values)) / 10


@pytest.mark.parametrize(
    "change",
    [{"time_window": 20}, {"drop_remainder": True}, {"align": "stream"}, {"hop": 50}],
    ids=str,
)
@pytest.mark.parametrize("as_node", [False, True])
def test_a_shard_that_is_restored_with_other_parameters_names_the_one_that_changed(change, as_node):
    def arguments(**changed):
        parameters = {"time_window": 100, "num_shards": 1} | changed
        return ((None, parameters), {}) if as_node else ((), parameters)

    inputs, parameters = arguments()
    worker = Worker(*inputs, **parameters)
    worker.send(("s", frame(0, 2)), input=int(as_node))
    inputs, parameters = arguments(**change)
    worker.restart(*inputs, **parameters)
    [(name, value)] = change.items()
    with pytest.raises(ValueError, match=f"written with {name}=.* now runs with {name}={value!r}"):
        worker.send(("s", frame(2, 4)))


def test_what_only_shapes_a_batch_may_change_on_a_restore():
    worker = Worker(time_window=4, pad_to=2, num_shards=1)
    worker.send(("s", frame(0, 2, [7])))
    worker.restart(time_window=4, pad_to=2, num_shards=1, pad_value=-1, allowed_lateness=9)
    assert worker.finish() == [("s", frame(0, 4, [[7], [-1]]))]


def test_an_open_tail_loses_no_frame_to_a_restore_with_a_smaller_max_batch_bytes():
    frames = [("s", frame(time, time + 1)) for time in range(20)]
    worker = Worker(time_window=10, num_shards=1)
    for number, element in enumerate(frames):
        if number == 17:
            worker.restart(time_window=10, num_shards=1, max_batch_bytes=24)
        worker.send(element)
        worker.advance(element[1].start_time + 1)
    assert [int(value) for _, batch in worker.finish() for value in batch.data.flat] == [*range(20)]
