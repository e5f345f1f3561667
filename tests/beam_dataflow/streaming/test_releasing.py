"""Streaming: when batches leave, what is late, and what the state costs."""

import itertools
import random

import pytest
from apache_beam.utils.timestamp import Timestamp

import beam_dataflow as df
from tests.simulation import Simulation
from tests.streams import EOS, SEG, frame, marker, spans

each_alignment = pytest.mark.parametrize("align", ["clock", "stream"])


def past_its_first_batch(**settings):
    stream = Simulation(10, **settings)
    stream.send(frame(0, 5), frame(5, 10))
    assert spans(stream.advance(6)) == [(0, 10, 0)]
    return stream


def late(stream):
    return [each for each, error in stream.errors if type(error) is df.LateFrameError]


@each_alignment
def test_the_first_batch_waits_until_the_watermark_has_passed_its_closer(align):
    stream = Simulation(10, align=align, max_delay=3)
    assert not stream.send(frame(0, 5), frame(5, 10))
    assert not stream.advance(8)
    assert spans(stream.advance(9)) == [(0, 10, 0)]


@each_alignment
def test_an_unbroken_stream_does_not_wait(align):
    stream = past_its_first_batch(align=align)
    assert not stream.send(frame(15, 20), frame(20, 25, flags=SEG))
    assert spans(stream.send(frame(10, 15))) == [(10, 20, 0), (20, 25, SEG)]


@each_alignment
def test_a_batch_with_a_gap_waits_for_the_watermark(align):
    stream = past_its_first_batch(align=align)
    assert not stream.send(frame(10, 12), frame(15, 20))
    assert not stream.advance(15)
    assert spans(stream.advance(16)) == [(10, 20, 0)]


def test_a_short_clock_batch_leaves_at_its_windows_end():
    stream = Simulation(10)
    stream.send(frame(0, 2))
    assert not stream.advance(9)
    assert spans(stream.advance(10)) == [(0, 2, 0)]


@pytest.mark.parametrize("settings", [{"time_window": -1}, {"batch_size": 5}], ids=str)
def test_a_segment_or_a_count_waits_for_the_end_of_the_input(settings):
    stream = Simulation(**settings)
    stream.send(frame(0, 2))
    assert not stream.advance(10**12)
    assert spans(stream.finish()) == [(0, 2, 0)]
    assert stream.is_forgotten
    assert Timestamp(micros=stream.stamps[0]).to_utc_datetime().year == 9000


def test_a_window_of_a_streams_own_closes_when_that_has_gone_idle():
    stream = Simulation(10, align="stream", idle_time=100, max_delay=3)
    stream.send(frame(0, 2), stamp=1000)
    stream.send(frame(2, 4), stamp=1050)
    assert not stream.advance(1113)
    assert spans(stream.advance(1114)) == [(0, 4, 0)]
    assert stream.stamps == [1_110_000]


def test_frames_that_count_from_zero_work_under_a_wall_clock():
    stream, now = Simulation(-1), 1_700_000_000_000
    stream.advance(now)
    stream.send(frame(2, 4, flags=SEG), stamp=now + 2)
    stream.send(frame(0, 2), stamp=now + 1)
    assert spans(stream.advance(now + 3)) == [(0, 4, SEG)]
    assert stream.stamps == [(now + 2) * 1000]


def test_max_gap_ends_a_segment_when_the_watermark_says_so():
    stream = Simulation(-1, max_gap=50)
    stream.send(frame(0, 20), stamp=1000)
    assert not stream.advance(1070)
    assert spans(stream.advance(1071)) == [(0, 20, SEG)]


@each_alignment
def test_what_belongs_in_or_before_a_batch_that_has_left_is_late(align):
    stream = past_its_first_batch(align=align)
    frames = [frame(-20, -15), marker(3, EOS), frame(5, 10)]
    assert not stream.send(*frames)
    assert late(stream) == frames
    assert not stream.finish()


def test_a_frame_behind_the_watermark_is_not_late_until_its_batch_has_left():
    stream = Simulation(10)
    stream.send(frame(5, 7))
    stream.advance(8)
    stream.send(frame(0, 2))
    assert spans(stream.finish()) == [(0, 7, 0)]


def test_a_marker_inside_an_unbroken_stretch_that_has_left_is_late():
    stream = past_its_first_batch()
    stream.send(frame(10, 15), frame(15, 20))
    stream.send(marker(15, SEG))
    assert late(stream) == [marker(15, SEG)]


@each_alignment
def test_an_idle_stream_is_forgotten_and_starts_anew(align):
    stream = past_its_first_batch(align=align)
    stream.advance(600_000)
    assert not stream.is_forgotten
    stream.advance(600_000 + 21)
    assert stream.is_forgotten
    stream.send(frame(0, 5))
    assert spans(stream.finish()) == [(0, 5, 0)]


def test_a_timer_is_safe_at_any_time_and_twice():
    stream = Simulation(10)
    stream.send(frame(0, 2), frame(12, 14))
    for time in (0, 9000, 9000, 3000):
        stream.watermark_timers.add(time)
        stream.advance(time / 1000 + 1)
    assert spans(stream.batches) == [(0, 2, 0)]


def test_a_backlog_leaves_in_one_round_of_timers():
    """Flink fires a timer that a timer has set only in the next bundle."""
    stream = Simulation(10)
    for time in range(0, 1000, 5):
        stream.send(frame(time))
    assert len(stream.advance(2000, rounds=1)) == 100


def bytes_read_per_frame(count, behind, **settings):
    stream = Simulation(**settings)
    for number in range(count):
        stream.send(frame(2 * number, data=[0] * 100))
        stream.advance(2 * (number - behind))
    stream.finish()
    assert sum(len(batch.data) for batch in stream.batches) == count
    return sum(bag.bytes_read for bag in stream.bags[1:]) / count


def test_a_deep_backlog_is_not_read_again_for_each_batch():
    shallow = bytes_read_per_frame(4000, 200, time_window=20)
    assert bytes_read_per_frame(4000, 2000, time_window=20) < 2 * shallow


def test_a_long_segment_is_not_read_again_for_each_frame():
    assert bytes_read_per_frame(2000, 0, time_window=-1) < 2 * 800


def test_redelivered_frames_do_not_make_a_segment_with_max_gap_be_read_again():
    stream = Simulation(-1, max_gap=500)
    for number in range(2000):
        stream.send(frame(2 * number, 2 * number + 2, [0] * 100))
        if number % 10 == 0:
            stream.send(frame(2 * number, 2 * number + 2, [0] * 100))
        stream.advance(2 * number)
    assert [len(batch.data) for batch in stream.finish()] == [2000]
    assert sum(bag.bytes_read for bag in stream.bags[1:]) / 2000 < 2 * 800


def overtaking(count):
    """Every fourth frame comes before the three that precede it."""
    return [4 * group + number for group in range(count // 4) for number in (3, 0, 1, 2)]


ORDERS = {
    "in order": range,
    "overtaking": overtaking,
    "jumbled": lambda n: sorted(range(n), key=lambda k: k + 12 * random.Random(k).random()),
    "reversed": lambda n: range(n)[::-1],
    "shuffled": lambda n: random.Random(1).sample(range(n), n),
}


def bytes_moved_per_frame(order, stamped_on_arrival, **settings):
    stream = Simulation(**settings)
    earliest_left = list(itertools.accumulate(reversed(order), min))[::-1]
    for arrival, number in enumerate(order):
        stream.advance(20 * (arrival if stamped_on_arrival else earliest_left[arrival]))
        stamp = 20 * (arrival if stamped_on_arrival else number)
        stream.send(frame(20 * number, 20 * number + 20, [0] * 250), stamp=stamp)
    stream.finish()
    assert sum(len(batch.data) for batch in stream.batches) == len(order)
    return sum(bag.bytes_read + bag.bytes_added for bag in stream.bags[1:]) / len(order)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "settings",
    [
        {"time_window": -1, "max_gap": 50},
        {"time_window": -1, "max_duration": 600},
        {"time_window": 10**6, "align": "stream", "max_gap": 50},
        {"batch_size": 10**6, "max_gap": 50, "timeout": 10**6},
    ],
    ids=str,
)
def test_ten_times_the_frames_cost_little_more_for_each(order, settings):
    few, many = (bytes_moved_per_frame(ORDERS[order](n), False, **settings) for n in (120, 1200))
    assert many < 1.5 * few


def test_so_do_reversed_frames_under_a_watermark_that_moves_on():
    settings = {"time_window": -1, "max_gap": 10**6, "max_duration": 10**6}
    few, many = (bytes_moved_per_frame(range(n)[::-1], True, **settings) for n in (120, 1200))
    assert many < 1.5 * few
