"""A block means exactly its frames, and times may be dates."""

import datetime

import numpy as np
import pandas as pd
import pytest
from apache_beam.utils.timestamp import Timestamp

import beam_dataflow as df
from tests.streams import SEG, frame

DATA, TIMES = np.arange(40.0).reshape(20, 2), np.arange(20) * 5


def test_iterating_gives_the_frames():
    block = df.FrameBlock({"x": [[1], [2]]}, [5, 0], [6, 1], seqs=[7, 8], flags=SEG, meta="a")
    assert list(block) == [
        df.Frame({"x": [1]}, 5, 6, seq=7, meta="a"),
        df.Frame({"x": [2]}, 0, 1, seq=8, flags=SEG, meta="a"),
    ]


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1e18, np.datetime64("NaT", "ms")], ids=str)
def test_a_bad_frame_is_set_aside_alone(wrong):
    times = TIMES.astype("M8[ms]" if isinstance(wrong, np.datetime64) else float)
    times[3], rejected = wrong, []
    [batch] = df.time_batch(
        [df.FrameBlock(DATA, times)], 100, on_error=lambda f, _: rejected.append(f)
    )
    assert batch.data.tolist() == np.delete(DATA, 3, 0).tolist()
    assert [each.data.tolist() for each in rejected] == [[6, 7]]


@pytest.mark.parametrize(
    "block",
    [
        df.FrameBlock(DATA, TIMES[1:]),
        df.FrameBlock({"x": DATA, "y": DATA[1:]}, TIMES),
        df.FrameBlock(DATA, TIMES, seqs=[1]),
        df.FrameBlock(DATA, 0),
    ],
)
def test_a_block_whose_columns_differ_in_length_is_invalid_as_a_whole(block):
    with pytest.raises(
        df.InvalidFrameError, match="stream 's': A block's columns have the lengths"
    ):
        df.time_batch([("s", block)], 100)


def test_a_masked_column_loses_only_the_frames_that_hide_a_value():
    block = df.FrameBlock(np.ma.masked_equal(DATA, 7), TIMES)
    [batch] = df.time_batch([block], 100, on_error=lambda *_: None)
    assert len(batch.data) == 19


def test_a_batch_owns_its_memory_though_it_came_from_columns():
    first, second, *_ = df.time_batch([df.FrameBlock(DATA, TIMES)], 50, hop=25)
    for name in ("data", "spans", "lengths"):
        assert not np.shares_memory(getattr(first, name), getattr(second, name))
    assert first.data.flags.writeable and not np.shares_memory(first.data, DATA)


@pytest.mark.parametrize(
    "time",
    [
        datetime.datetime(2024, 3, 25, 12, 0, 0, 1500),
        datetime.datetime.fromisoformat("2024-03-25T13:00:00.0015+01:00"),
        pd.Timestamp("2024-03-25 12:00:00.001499600"),
        pd.Timestamp("2024-03-25 08:00:00.0015", tz="America/New_York"),
        np.datetime64("2024-03-25T12:00:00.001500400"),
        Timestamp(1711368000, 1500),
    ],
    ids=repr,
)
def test_a_date_counts_from_1970(time):
    expected = df.Frame([[1]], 1711368000001.5)
    [batch] = df.time_batch([df.Frame([1], time)], 10)
    assert (batch, type(batch.start_time)) == (expected, float)
    assert df.Frame.from_bytes(df.Frame([[1]], time).to_bytes()) == expected
    assert df.frames_from_array([[1]], 1, start_time=time)[0].start_time == expected.start_time


@pytest.mark.parametrize("time", [pd.NaT, np.datetime64("NaT", "ms"), np.datetime64(10**15, "D")])
def test_what_is_no_date_is_invalid(time):
    with pytest.raises(df.InvalidFrameError, match="not a finite number"):
        df.time_batch([df.Frame([1], time)], 10)


@pytest.mark.parametrize("kind", [datetime.timedelta, pd.Timedelta, np.timedelta64])
def test_a_duration_may_be_a_timedelta_of_whole_milliseconds(kind):
    def lasting(micros):
        value = datetime.timedelta(microseconds=micros)
        return value if kind is datetime.timedelta else kind(value)

    assert df.TimeBatch(lasting(2_560_000), hop=lasting(1000)).hop == 1
    assert len(df.count_batch([frame(0), frame(5)], 9, timeout=lasting(5000))) == 2
    assert df.ReadAudio("a", frame_duration=lasting(5000)).display_data()["frame_duration"] == 5
    with pytest.raises(ValueError, match="time_window must be a whole number of milliseconds"):
        df.TimeBatch(lasting(1500))
