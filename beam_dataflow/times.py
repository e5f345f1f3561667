"""Time. Users give milliseconds; everything inside counts whole microseconds."""

import datetime
from typing import Any

import numpy as np

MS = 1000
#: Float times round, so two times this close are the same time.
SLACK = 1

#: Beam's earliest timestamp, and the end of its global window.
BEGINNING_OF_TIME = -9_223_372_036_854_775 * MS
END_OF_TIME = (9_223_372_036_854_775 - 86_400_000) * MS
#: The timer for the end of the input. It fires before those of a later grouping.
LAST_ALARM = END_OF_TIME - MS
#: The timestamp of what the end of the input releases: 1 January 9000. Beam's file sinks turn
#: timestamps into dates, which end with the year 9999.
LAST_STAMP = 221_845_392_000_000 * MS
#: Half a year. A live frame that leaps further from its neighbours, or lasts longer, is distrusted.
LEAP = 183 * 86_400_000 * MS
#: Later than every valid time. It still fits in 64 bits.
NEVER = 2**63 - 1

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_MICROSECONDS = np.dtype("M8[us]")
_PER_MICROSECOND = {"ns": 10**3, "ps": 10**6, "fs": 10**9, "as": 10**12}
_FLOATS, _INTS, _NOT_INTS = (float, np.floating), (int, np.integer), (bool, np.timedelta64)


def to_micros(time: Any) -> int | None:
    """Rounds a time to the microsecond. Returns None if it is no finite number or date."""
    if type(time) is int:
        return time * MS
    if isinstance(time, _FLOATS):
        try:
            return round(float(time) * MS)
        except (OverflowError, ValueError):
            return None
    return int(time) * MS if is_int(time) else _since_1970(time)


def _since_1970(time: Any) -> int | None:
    if hasattr(time, "to_datetime64"):  # pandas', which has nanoseconds.
        time = time.to_datetime64()
    if isinstance(time, np.datetime64):
        micros = int(micros_of_dates(np.array([time]))[0])
        return None if micros == NEVER else micros
    if isinstance(time, datetime.datetime):
        aware = time if time.utcoffset() is not None else time.replace(tzinfo=datetime.UTC)
        return (aware - _EPOCH) // datetime.timedelta(microseconds=1)
    if isinstance(time, datetime.date):
        return (time - _EPOCH.date()) // datetime.timedelta(microseconds=1)
    return time.micros if hasattr(time, "to_utc_datetime") else None  # Beam's.


def micros_of_dates(dates: np.ndarray) -> np.ndarray:
    """Rounds ``datetime64`` values to the microsecond. One that is no time gives ``NEVER``."""
    is_time = ~np.isnat(dates)
    if dates.dtype == _MICROSECONDS:
        return np.where(is_time, dates.view(np.int64), NEVER)
    unit, step = np.datetime_data(dates.dtype)
    if per_micro := _PER_MICROSECOND.get(unit):
        whole, rest = np.divmod(dates.astype(np.int64), per_micro)
        return np.where(is_time, whole * step + (rest * step + per_micro // 2) // per_micro, NEVER)
    # A date too far off for microseconds is not converted: numpy would raise, or wrap around.
    farthest = np.datetime64(NEVER, "us").astype(dates.dtype).astype(np.int64)
    is_time &= np.abs(dates.astype(np.int64)) < farthest
    micros = np.full(dates.shape, NEVER, np.int64)
    micros[is_time] = dates[is_time].astype("M8[us]").astype(np.int64)
    return micros


def plain_duration(name: str, value: Any) -> Any:
    """A timedelta of Python, pandas or numpy as milliseconds. Any other value stays as it is."""
    if not isinstance(value, datetime.timedelta | np.timedelta64):
        return value
    millisecond: Any = datetime.timedelta(milliseconds=1)
    try:
        whole, rest = divmod(
            value, np.timedelta64(millisecond) if isinstance(value, np.generic) else millisecond
        )
    except (TypeError, OverflowError):  # Months and years have no fixed length; or it is too long.
        rest = True
    if rest or value != value:
        raise ValueError(f"{name} must be a whole number of milliseconds, not {value!r}.")
    return int(whole)


def to_millis(micros: int) -> int | float:
    """Returns milliseconds, as an int where they are whole."""
    return micros / MS if micros % MS else micros // MS


def is_int(value: object) -> bool:
    """Whether a value is a Python or numpy integer. Bools and timedeltas are not."""
    return type(value) is int or (isinstance(value, _INTS) and not isinstance(value, _NOT_INTS))


def span_text(start: int, end: int) -> str:
    """Writes a span for a message."""
    if start == end:
        return f"at {to_millis(start)} ms"
    return f"[{to_millis(start)}, {to_millis(end)}) ms"
