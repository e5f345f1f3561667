"""Time. Users give milliseconds; everything inside counts whole microseconds."""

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
#: Later than every valid time. It still fits in 64 bits.
NEVER = 2**63 - 1

_FLOATS, _INTS, _NOT_INTS = (float, np.floating), (int, np.integer), (bool, np.timedelta64)


def to_micros(time: Any) -> int | None:
    """Rounds a time to the microsecond. Returns None if it is not a finite number."""
    if isinstance(time, _FLOATS):
        try:
            return round(float(time) * MS)
        except (OverflowError, ValueError):
            return None
    return int(time) * MS if is_int(time) else None


def to_millis(micros: int) -> int | float:
    """Returns milliseconds, as an int where they are whole."""
    return micros / MS if micros % MS else micros // MS


def is_int(value: object) -> bool:
    """Whether a value is a Python or numpy integer. Bools and timedeltas are not."""
    return isinstance(value, _INTS) and not isinstance(value, _NOT_INTS)


def span_text(start: int, end: int) -> str:
    """Writes a span for a message."""
    if start == end:
        return f"at {to_millis(start)} ms"
    return f"[{to_millis(start)}, {to_millis(end)}) ms"
