"""Dates and durations at the ends of numpy's range, where its releases differ."""

import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.times import NEVER, micros_of_dates


@pytest.mark.parametrize(
    ("unit", "micros"), [("Y", 365 * 86_400 * 10**6), ("D", 86_400 * 10**6), ("ms", 1000)]
)
def test_a_date_that_is_too_far_off_does_not_spoil_the_others(unit, micros):
    dates = np.array([10**17, 1, -(10**17), "NaT", -1], f"M8[{unit}]")
    assert micros_of_dates(dates).tolist() == [NEVER, micros, NEVER, NEVER, -micros]


def test_nanoseconds_are_rounded_up_to_the_ends_of_their_range():
    dates = np.array([1 - 2**63, -501, -500, 499, 500, 2**63 - 1], "M8[ns]")
    end = 9_223_372_036_854_776
    assert micros_of_dates(dates).tolist() == [-end, -1, 0, 0, 1, end]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_duration_that_is_too_long_is_refused_by_name():
    with pytest.raises(ValueError, match="time_window must be"):
        df.TimeBatch(np.timedelta64(10**17, "D"))
