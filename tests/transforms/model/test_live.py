"""When a live batch reaches a model with state, and what is kept. The engine is the test worker."""

import gc
import weakref

import numpy as np
import pytest
from apache_beam.transforms.window import IntervalWindow

import beam_dataflow as df
from beam_dataflow.times import END_OF_TIME
from beam_dataflow.transforms.state import shard_cache
from tests.models import Digest, Native, by_key, digest, plain_loop
from tests.streams import EOS, SEG, frame, marker
from tests.worker import ModelWorker


def remember(datas, states):
    """A result has the first value of each batch of its sequence so far."""
    states = [[*state, int(data.flat[0])] for data, state in zip(datas, states, strict=True)]
    return states, states


def worker_of(**parameters):
    return ModelWorker(**{"model": remember, "state": list, "num_shards": 1} | parameters)


def send(worker, *starts, key="a", length=10, **fields):
    worker.send(*[(key, frame(start, start + length, **fields)) for start in starts])


def seen(worker):
    return [result.data for _, result in worker.outputs]


def test_a_first_batch_waits_for_the_watermark_and_one_that_follows_on_does_not():
    worker = worker_of(max_delay=5)
    send(worker, 100)
    worker.advance(105)
    assert seen(worker) == []
    worker.advance(106)
    send(worker, 120)
    assert seen(worker) == [[100]]
    send(worker, 110)
    assert seen(worker) == [[100], [100, 110], [100, 110, 120]]
    assert worker.stamps == [100, 110, 120]


def test_a_batch_after_a_gap_waits_and_the_sequence_goes_on():
    worker = worker_of()
    send(worker, 0)
    worker.advance(1)
    send(worker, 500)
    worker.advance(500)
    assert seen(worker) == [[0]]
    worker.advance(501)
    assert seen(worker) == [[0], [0, 500]]


def test_a_batch_that_a_later_arrival_releases_has_that_ones_timestamp():
    worker = worker_of()
    send(worker, 0, 20)
    worker.advance(1)
    worker.send(("a", frame(10, 20)), stamp=70)
    assert worker.stamps == [0, 70, 70]


@pytest.mark.parametrize("slides", [False, True])
def test_of_batches_that_overlap_none_overtakes_another(slides):
    worker = worker_of(slides=slides)
    send(worker, *[0] if slides else [-5, 0])
    worker.advance(1)
    send(worker, 10)
    send(worker, 5)
    assert worker.finish()[-1][1].data[-3:] == [0, 5, 10]


def test_instants_of_one_time_wait_for_each_other():
    worker = worker_of()
    send(worker, 0)
    worker.advance(1)
    for seq in (0, 2, 1):
        send(worker, 10, length=0, seq=seq, data=[seq])
    assert worker.finish()[-1][1].data == [0, 0, 1, 2]


def test_a_padded_batch_follows_on_only_where_its_frames_do():
    def padded(start, end):
        return "a", df.Batch([start], 0, 100, spans=np.array([[start, end]]))

    worker = worker_of(model=lambda datas, states: remember(np.array(datas), states))
    worker.send(padded(0, 40), stamp=99)
    worker.advance(100)
    send(worker, 100)
    worker.send(padded(40, 100), stamp=100)
    assert seen(worker)[-1] == [0, 40, 100]


def test_equal_batches_of_two_windows_are_no_copies():
    worker = worker_of(slides=True)
    worker.send_stamped([(("a", frame(7, 8)), 0, IntervalWindow(0, end)) for end in (2, 1, 2)])
    assert [result.data for _, result in worker.finish()] == [[7], [7, 7]]
    assert worker.counts["model_batches_duplicate"] == 1


def test_a_backlog_leaves_at_one_watermark():
    worker = worker_of()
    send(worker, *range(0, 5000, 20))
    worker.advance(6000, rounds=1)
    assert worker.stamps == list(range(0, 5000, 20))


def test_streams_that_are_ready_together_share_calls():
    worker = worker_of(model=lambda datas, states: ([len(datas)] * len(datas), states))
    for start in (0, 10):
        worker.send(*[(key, frame(start, start + 10)) for key in range(100)])
        worker.advance(1)
    assert seen(worker) == ([64] * 64 + [36] * 36) * 2


def test_a_late_batch_is_set_aside_and_a_copy_counts_once():
    worker = worker_of()
    send(worker, 0, 20)
    worker.advance(21)
    send(worker, 10, 20)
    send(worker, 20, data=[9])
    assert seen(worker) == [[0], [0, 20]]
    [(late, (kind, message, _)), (_, (other_kind, _, _))] = worker.rejected
    assert (late, kind, other_kind) == (("a", frame(10, 20)), df.LateFrameError, df.OverlapError)
    assert message.startswith("stream 'a': batch [10, 20) ms is late")
    assert worker.counts["model_batches_late"] == worker.counts["model_batches_duplicate"] == 1


def test_without_a_handler_a_late_batch_is_dropped_with_a_warning(caplog):
    worker = worker_of(keeps_rejected=False)
    send(worker, 20)
    worker.advance(21)
    send(worker, 10)
    assert len(worker.finish()) == worker.counts["model_batches_late"] == 1
    assert "Dropped 1 late batch(es)" in caplog.text


def test_a_sequence_ends_after_idle_time_and_its_last_batchs_length():
    worker = worker_of(finish=tuple, idle_time=1000)
    send(worker, 0, 1010)
    worker.advance(2020)
    assert seen(worker) == [[0], [0, 1010]]
    worker.advance(2021)
    assert worker.outputs[-1] == ("a", df.Frame((0, 1010), 1020, seq=1))
    assert (worker.stamps[-1], worker.counts["sequences_idle"]) == (2020, 1)
    assert not worker.stored_bytes and not worker.timers


def test_a_marker_that_ends_no_sequence_does_not_keep_it_open():
    worker = worker_of(idle_time=1000, reset_on=EOS)
    send(worker, 0, 1500)
    worker.send(("a", marker(900, SEG)))
    assert [result.data for _, result in worker.finish()] == [[0], None, [1500]]


def test_idle_time_follows_the_timestamps_and_not_the_arrivals():
    worker = worker_of(idle_time=1000)
    send(worker, 0)
    worker.advance(1)
    worker.send(("a", frame(10, 20)), stamp=1011)
    assert [result.data for _, result in worker.finish()] == [[0], [10]]


def test_a_batch_that_the_end_of_the_input_released_stays_in_its_sequence():
    worker = worker_of()
    send(worker, 0)
    worker.send_stamped([(("a", frame(50, 60)), END_OF_TIME - 1)])
    assert worker.finish()[-1][1].data == [0, 50]


def test_a_stream_that_starts_again_recovers_after_idle_time():
    worker = worker_of(idle_time=1000)
    send(worker, 500)
    worker.advance(1511)
    worker.send(("a", frame(0, 10)), stamp=1600)
    assert [result.data for _, result in worker.finish()] == [[500], [0]]


def test_what_finish_raises_at_idle_time_is_a_dead_letter():
    worker = worker_of(finish=lambda state: 1 / 0)
    send(worker, 0)
    worker.finish()
    [(element, (kind, _, _))] = worker.rejected
    assert (element, kind) == (("a", df.Frame(None, 10, seq=1)), ZeroDivisionError)


# What is kept.

LARGE = np.zeros(1000, np.uint8)


def run_for(worker, batches, start=0):
    """Returns the most bytes that the state had."""
    most = 0
    for number in range(start, start + batches):
        send(worker, 10 * number, data=LARGE + number % 256)
        worker.advance(10 * number + 1)
        most = max(most, worker.stored_bytes)
    return most


@pytest.mark.parametrize("ending", [frame(500, 510, flags=SEG), marker(500, EOS)])
def test_a_sequence_that_has_ended_leaves_only_its_streams_position_until_idle_time(ending):
    alive = weakref.WeakSet()
    worker = worker_of(model=digest, state=lambda: alive.add(state := Native()) or state)
    assert run_for(worker, 50) > 50_000
    assert len(alive) == 1
    worker.send(("a", ending))
    gc.collect()
    assert not alive
    assert worker.stored_bytes < 200
    worker.finish()
    assert not [name for name in shard_cache.CACHE._entries if name[0] == worker.step._name]
    assert not worker.counts["sequences_idle"]


@pytest.mark.parametrize(
    ("state", "most"), [(Digest, 1500), (lambda: Digest(20_000), 90_000), (Native, 25_000)]
)
def test_a_sequence_that_never_ends_has_bounded_state_and_timers(state, most):
    worker = worker_of(model=digest, state=state, max_replay_bytes=10_000)
    assert run_for(worker, 600) < most
    assert len(worker.timers) == 1


def test_a_large_state_is_not_written_for_each_batch():
    worker = worker_of(model=digest, state=lambda: Digest(100_000))
    run_for(worker, 1000)
    written = sum(bag.bytes_added for bags in worker.state.values() for bag in bags)
    assert written < 5 * 1000 * LARGE.nbytes


def test_the_batches_for_a_rebuild_are_not_kept_in_memory():
    worker = worker_of(model=digest, state=Native)
    run_for(worker, 50)
    [cached] = [
        e.shard for name, e in shard_cache.CACHE._entries.items() if name[0] == worker.step._name
    ]
    assert cached.ledger.size > 50_000
    assert not cached.ledger._values and not cached.ledger._changes


def test_a_state_that_pickles_is_exact_whatever_max_replay_bytes_is():
    worker = worker_of(model=digest, state=lambda: Digest(20_000), max_replay_bytes=0)
    run_for(worker, 50)
    worker.drop_cache()
    run_for(worker, 1, start=50)
    frames = [("a", frame(10 * n, 10 * n + 10, LARGE + n)) for n in range(51)]
    assert by_key(worker.outputs) == plain_loop(frames, finish=lambda _: None)[0]
    assert (worker.counts["states_rebuilt"], worker.counts["states_rebuilt_inexactly"]) == (1, 0)


class Unsaved(list):
    def __reduce__(self):
        raise TypeError("It does not pickle.")


class Unloadable(list):
    def __reduce__(self):
        return int, ("It pickles, but does not load.",)


def append(datas, states):
    for data, state in zip(datas, states, strict=True):
        if not state and data[0] == 7:
            raise ValueError("No key frame yet.")
        state.append(int(data[0]))
    return [state[:] for state in states], states


@pytest.mark.parametrize("state", [Unsaved, Unloadable])
def test_beyond_max_replay_bytes_a_rebuild_has_the_newest_batches_and_says_so(state, caplog):
    worker = worker_of(model=append, state=state, max_replay_bytes=3500, keeps_rejected=False)
    run_for(worker, 10)
    assert (seen(worker)[-1], caplog.text) == (list(range(10)), "")
    worker.drop_cache()
    run_for(worker, 1, start=10)
    assert seen(worker)[-1] == [8, 9, 10]
    assert worker.counts["states_rebuilt_inexactly"] == 1
    assert "stream 'a' does not pickle" in caplog.text


def test_an_inexact_rebuild_is_one_dead_letter_and_marks_the_rest_of_its_sequence():
    worker = worker_of(model=append, state=Unsaved, max_replay_bytes=3500, finish=len)
    run_for(worker, 12)
    worker.drop_cache()
    run_for(worker, 2, start=12)
    send(worker, 140, data=LARGE, flags=SEG)
    run_for(worker, 1, start=15)
    assert [result.is_exact for _, result in worker.outputs] == [True] * 12 + [False] * 4 + [True]
    [(element, (kind, message, _))] = worker.rejected
    assert (element, kind) == (("a", df.Frame(None, 120, seq=1)), df.InexactStateError)
    assert "Raise max_replay_bytes (3500)" in message


def test_a_bad_batch_costs_no_other_stream_a_state_that_could_not_be_rebuilt():
    def step(datas, states):
        results, states = append(datas, states)
        assert max(data[0] for data in datas) < 255
        return results, states

    worker = worker_of(model=step, state=Unsaved, max_replay_bytes=3500)
    for n in range(10):
        values = {"a": n, "b": 255 if n == 8 else n}
        worker.send(*[(key, frame(10 * n, 10 * n + 10, LARGE + values[key])) for key in values])
        worker.advance(10 * n + 1)
    results = by_key(worker.outputs)
    assert (results["a"][-1].data, results["a"][-1].is_exact) == (list(range(10)), True)
    assert (results["b"][-1].data, results["b"][-1].is_exact) == ([5, 6, 7, 9], False)


def test_a_first_frame_that_was_years_ahead_makes_no_other_late():
    worker = worker_of()
    for stamp, start in enumerate([10**11, 10, 20]):
        worker.send(("a", frame(start, start + 10)), stamp=1_700_000_000_000 + stamp)
        worker.advance(1_700_000_000_001 + stamp)
    assert seen(worker)[-1] == [10**11, 10, 20]


def test_a_state_that_stops_pickling_is_not_rebuilt_from_a_snapshot_that_is_too_old():
    def step(datas, states):
        results, [state] = append(datas, states)
        return results, [Unsaved(state) if len(state) > 2 else state]

    worker = worker_of(model=step, state=list, max_replay_bytes=2500)
    for start, count in (0, 4), (4, 2), (6, 1):
        worker.drop_cache()
        run_for(worker, count, start)
    assert seen(worker)[-2:] == [[0, 1, 2, 3, 4, 5], [4, 5, 6]]


def test_a_state_with_a_local_class_or_a_lambda_pickles():
    class Local(list):
        pass

    def fresh():
        state = Local()
        state.function = lambda: None
        return state

    worker = worker_of(model=append, state=fresh, max_replay_bytes=0)
    run_for(worker, 3)
    worker.drop_cache()
    run_for(worker, 1, start=3)
    assert seen(worker)[-1] == [0, 1, 2, 3]


def test_state_of_another_num_shards_is_refused():
    worker = worker_of()
    send(worker, 0)
    worker.restart(model=remember, state=list, num_shards=2)
    with pytest.raises(ValueError, match="written with num_shards=1"):
        worker.advance(1)


class Refusing(list):
    """It does not pickle while its length is in ``refuses``."""

    refuses, tries = range(10**6), 0

    def __reduce__(self):
        Refusing.tries += 1
        if len(self) in self.refuses:
            raise TypeError("Not now.")
        return Refusing, (list(self),)


def grow(datas, states):
    for state in states:
        state.append(len(state))
    return [len(state) for state in states], states


def test_a_state_that_does_not_pickle_is_tried_ever_more_seldom(monkeypatch):
    monkeypatch.setattr(Refusing, "tries", 0)
    run_for(worker_of(model=grow, state=Refusing), 200)
    assert Refusing.tries == 8


def test_it_is_tried_once_more_before_its_oldest_batch_is_dropped(monkeypatch):
    monkeypatch.setattr(Refusing, "refuses", range(9))
    worker = worker_of(model=grow, state=Refusing, max_replay_bytes=11_000)
    run_for(worker, 14)
    worker.drop_cache()
    run_for(worker, 1, start=14)
    assert (seen(worker)[-1], worker.outputs[-1][1].is_exact) == (15, True)
