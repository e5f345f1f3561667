"""Streams recover from bad clocks, with and without shards. The engine is ``tests.worker``."""

import functools

import numpy as np
import pytest

import beam_dataflow as df
from tests.streams import EOS, SEG, frame, twin_of
from tests.worker import Worker

NOW, DAY, YEAR, IDLE = 1_700_000_000_000, 86_400_000, 365 * 86_400_000, 1000
SPLIT = {"batch_dim": 0, "straddle": "split"}
NOT_ON_THE_CLOCK = [
    {"time_window": 50, "align": "stream"},
    {"time_window": 50, "align": "stream", "hop": 20},
    {"time_window": 50, "align": "stream", "hop": 20, **SPLIT},
    {"time_window": -1},
    {"time_window": -1, "max_gap": 30},
    {"time_window": -1, "max_duration": 500},
]
MODES = [{"time_window": 50}, {"time_window": 50, "hop": 20, **SPLIT}, *NOT_ON_THE_CLOCK]


@pytest.fixture(params=[None, 2], ids=["no shards", "shards"])
def start(request):
    return functools.partial(Worker, num_shards=request.param, idle_time=IDLE)


def talk(worker, since, until, offset=0, flags=SEG):
    """Sends a frame every 10 ms of Beam time, with flags on every ninth."""
    for stamp in range(since, until, 10):
        each = frame(stamp + offset, stamp + offset + 10, [stamp], flags * (stamp % 90 == 0))
        worker.send(("s", each), stamp=stamp)
        worker.advance(stamp + 9)


def assert_recovered(worker, since, until):
    """Each frame from then on is batched, and each before it is batched or rejected."""
    batched = {int(value) for _, b in worker.finish() if not b.is_marker for value in b.data.flat}
    rejected = {int(each.data[0]) for (_, each), _ in worker.rejected}
    assert set(range(since, until, 10)) <= batched - rejected
    assert set(range(NOW, until, 10)) <= batched | rejected


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("flags", [0, SEG])
@pytest.mark.parametrize("lengths", [(DAY, DAY + 10), (0, DAY)], ids=["both times", "its end"])
def test_a_frame_dated_a_day_ahead_costs_at_most_the_idle_time(start, mode, flags, lengths):
    worker = start(**mode)
    talk(worker, NOW, NOW + 200)
    stray = frame(*(NOW + 200 + each for each in lengths), [NOW + 200, -1], flags)
    stray.data = stray.data if "straddle" in mode else stray.data[:1]
    worker.send(("s", stray), stamp=NOW + 200)
    talk(worker, NOW + 210, NOW + 3 * IDLE)
    assert_recovered(worker, NOW + 300 + IDLE, NOW + 3 * IDLE)


@pytest.mark.parametrize("mode", NOT_ON_THE_CLOCK, ids=str)
@pytest.mark.parametrize("flags", [0, EOS])
def test_so_does_a_producer_that_starts_again(start, mode, flags):
    worker = start(**mode)
    talk(worker, NOW, NOW + 200)
    worker.send(("s", frame(NOW + 200, NOW + 210, flags=flags)))
    talk(worker, NOW + 210, NOW + 3 * IDLE, offset=-NOW)
    assert_recovered(worker, NOW + 300 + IDLE, NOW + 3 * IDLE)


def test_the_errors_blame_the_stray(start):
    worker = start(time_window=50)
    worker.send(("s", frame(NOW + YEAR)), stamp=NOW)
    talk(worker, NOW, NOW + 2 * IDLE)
    [((_, stray), (kind, message, _))] = worker.rejected
    assert (stray.start_time, kind) == (NOW + YEAR, df.LateFrameError)
    assert "is a stray" in message

    worker = start(time_window=-1)
    worker.send(("s", frame(DAY, DAY + 10, flags=SEG)), stamp=0)
    worker.advance(5)
    talk(worker, 10, 30)
    assert f"before the batch [{DAY}, {DAY + 10}) ms" in worker.rejected[0][1][1]


def test_a_long_pause_and_a_redelivery_cost_an_open_segment_nothing(start):
    worker, frames = start(time_window=-1), [("s", frame(t, t + 10)) for t in range(0, 60, 10)]
    worker.send(*frames[:3], stamp=NOW)
    for number, element in enumerate(frames):
        worker.advance(NOW + 5 * IDLE + number)
        worker.send(element, stamp=NOW + 5 * IDLE + number)
    assert (worker.finish(), worker.rejected) == (df.time_batch(frames, -1), [])


def test_a_copy_is_late_for_the_idle_time_and_does_not_renew_it(start):
    worker, element = start(time_window=-1), ("s", frame(0, 10, flags=EOS))
    for stamp in (0, IDLE - 1, IDLE + 1):
        worker.advance(stamp)
        worker.send(element, stamp=stamp)
    assert (len(worker.finish()), len(worker.rejected)) == (2, 1)


def test_times_in_another_unit_are_warned_of_once(start, caplog):
    worker = start(time_window=50)
    talk(worker, NOW, NOW + 100)
    assert not caplog.records
    talk(worker, NOW + 100, NOW + 200, offset=999 * NOW)
    assert ["another unit" in each.getMessage() for each in caplog.records] == [True]


def test_many_streams_with_a_frame_each_are_told_of_num_shards_once(start, caplog):
    worker = start(time_window=50)
    worker.send(*[(key, frame(time)) for key in range(50) for time in range(3)])
    assert not caplog.records
    for time in range(3, 6):
        worker.send(*[(key, frame(time)) for key in range(50)])
    assert caplog.text.count("Give TimeBatch num_shards") == (not worker.inputs[0].num_shards)


PAUSED = [{"time_window": 50, "align": "stream", "max_gap": 30}, {"batch_size": 5, "max_gap": 30}]


@pytest.mark.parametrize("mode", [*MODES, {"time_window": 50, **SPLIT}, *PAUSED], ids=str)
@pytest.mark.parametrize("error", [7, 135, 86_400_000])
@pytest.mark.parametrize("wrong", [11, 12, 14])
def test_one_wrong_end_time_costs_only_frames_of_its_own_batch(start, mode, error, wrong):
    """Five frames make a batch. Where pauses end batches, no frame has a flag."""
    period, flags = (100, 0) if "max_gap" in mode else (50, SEG * (mode["time_window"] == -1))
    starts = [period * batch + 10 * number for batch in range(12) for number in range(5)]
    frames = [frame(t, t + 10, [n] * 4, flags * (n % 5 == 4)) for n, t in enumerate(starts)]
    frames[wrong].end_time += error
    worker, rejected = start(**mode), []
    for each in frames:
        worker.advance(each.start_time)
        worker.send(("s", each))
    live = [batch for _, batch in worker.finish()], [each for (_, each), _ in worker.rejected]
    bounded = twin_of(frames, lambda each, _: rejected.append(each), **mode), rejected
    for batches, set_aside in (live, bounded):
        lost = {int(each.data[0]) for each in set_aside} - {wrong}
        assert len(lost) < 5
        assert lost <= set(range(wrong, wrong + 5))
        batched = {
            int(value) for batch in batches if not batch.is_marker for value in batch.data.flat
        }
        assert batched | lost | {wrong} == set(range(60))


def test_a_copy_of_a_long_frame_is_late_in_every_window_that_has_left(start):
    worker, long = start(time_window=50, **SPLIT), ("s", frame(50, 275, range(9)))
    worker.send(("s", frame(0, 50)))
    worker.advance(1)
    worker.send(long)
    assert len(worker.outputs) == 5
    worker.send(long)
    assert [each.start_time for (_, each), _ in worker.rejected] == [50, 100, 150, 200]
    assert len(worker.finish()) == 6


@pytest.mark.parametrize(
    "mode",
    [
        {"batch_size": 5, "slide_stride": 1},
        {"batch_size": 5, "slide_stride": 1, "max_gap": 30},
        {"time_window": 50, "align": "stream", "hop": 10},
        {"time_window": 50, "hop": 10},
    ],
    ids=str,
)
def test_a_stream_that_stops_after_a_full_batch_is_forgotten_with_what_it_carried(start, mode):
    worker = start(**mode)
    for day in range(2):
        for time in range(0, 80, 10):
            worker.send(("s", frame(time, time + 10, [day])), stamp=day * 86_400_000 + time)
        worker.advance(day * 86_400_000 + 2 * IDLE)
        assert (worker.stored_bytes, worker.timers) == (0, {})
    sizes = [5, 5, 5, 5, 4, 3, 2, 1] if mode == {"time_window": 50, "hop": 10} else [5, 5, 5, 5]
    expected = [[day] * size for day in range(2) for size in sizes]
    assert [batch.data.ravel().tolist() for _, batch in worker.outputs] == expected


@pytest.mark.parametrize(
    ("mode", "lengths"),
    [
        ({"time_window": -1, "max_gap": 300}, [40]),
        ({"time_window": 2500, "align": "stream", "max_gap": 300}, [25, 15]),
        ({"batch_size": 16, "max_gap": 300}, [16, 16, 8]),
        ({"batch_size": 16, "timeout": 700}, [7, 7, 7, 7, 7, 5]),
    ],
    ids=str,
)
def test_the_watermark_closes_no_batch_between_two_blocks_of_a_steady_sensor(start, mode, lengths):
    worker = start(**mode)
    for second in range(0, 4000, 1000):
        worker.advance(NOW + second)
        block = df.FrameBlock(np.zeros(10), second + np.arange(10) * 100)
        worker.send(("s", block), stamp=NOW + second)
    assert [len(batch.data) for _, batch in worker.finish()] == lengths


def test_one_old_frame_does_not_pass_for_another_clock_and_fail_the_job(start):
    worker = start(time_window=50)
    worker.step._keeps_rejected = False
    talk(worker, NOW, NOW + 200)
    worker.send(("s", frame(0, 10)), stamp=NOW + 200)
    talk(worker, NOW + 210, NOW + 400)
    assert (worker.counts["frames_late"], worker.counts["frames_batched"]) == (1, 39)


def test_frames_behind_what_has_rightly_left_are_late_however_many_and_old(start):
    worker = start(time_window=-1)
    talk(worker, NOW, NOW + 200)
    talk(worker, NOW + 200, NOW + 400, offset=-3 * YEAR)
    assert [failure[0] for _, failure in worker.rejected] == [df.LateFrameError] * 20


@pytest.mark.parametrize("mode", NOT_ON_THE_CLOCK[:1] + NOT_ON_THE_CLOCK[3:], ids=str)
@pytest.mark.parametrize("flags", [0, SEG])
def test_a_wrong_first_frame_costs_no_other_though_they_count_from_zero(start, mode, flags):
    worker = start(**mode)
    worker.send(("s", frame(YEAR, YEAR + 10, [NOW], flags)), stamp=NOW)
    worker.advance(NOW + 9)
    talk(worker, NOW + 10, NOW + 400, offset=-NOW)
    assert_recovered(worker, NOW + 10, NOW + 400)


def test_a_clock_that_really_leaps_delays_nothing_once_a_second_frame_agrees(start):
    worker = start(time_window=-1)
    for stamp, time in enumerate([0, 10, YEAR, YEAR + 10]):
        worker.send(("s", frame(time, time + 10, flags=SEG)), stamp=stamp)
        worker.advance(stamp + 1)
    assert (len(worker.outputs), worker.rejected) == (4, [])


@pytest.mark.parametrize("error", [-NOW, 3 * YEAR])
@pytest.mark.parametrize("row", range(4))
@pytest.mark.parametrize(
    "mode",
    [
        {"time_window": -1, "max_gap": 500},
        {"time_window": 5000, "align": "stream"},
        {"batch_size": 11},
    ],
    ids=str,
)
def test_one_wrong_row_of_a_block_stalls_no_other(start, mode, row, error):
    worker, times = start(**mode), NOW + 100 * np.arange(16).reshape(4, 4)
    for number, starts in enumerate(times):
        wrong = starts + error * (np.arange(4) == row) * (number == 3 * ("batch_size" not in mode))
        worker.send(("s", df.FrameBlock(starts, wrong)), stamp=int(starts[0]))
        worker.advance(int(starts[0]) + 1)
    worker.advance(NOW + 10_000)
    batched = {int(value) for _, batch in worker.outputs for value in batch.data}
    assert len(batched) >= mode.get("batch_size", 15)


def test_a_window_does_not_go_idle_between_two_long_blocks(start):
    worker = start(time_window=300, align="stream")
    for since in (0, 5000):
        worker.advance(NOW + since)
        worker.send(
            ("s", df.FrameBlock(np.zeros(50), since + np.arange(50) * 100)), stamp=NOW + since
        )
    assert [len(batch.data) for _, batch in worker.finish()] == [3] * 33 + [1]
