"""A block's columns of times and numbers, as arrays."""

from typing import Any

import numpy as np

from beam_dataflow.times import END_OF_TIME, MS, NEVER, micros_of_dates


def plain_array(column: Any) -> np.ndarray | None:
    """A column of numbers, unless numpy might change or hide some of its values."""
    if isinstance(column, list | tuple | range):
        is_plain = set(map(type, column)) in ({int}, {float})
    else:
        is_plain = hasattr(column, "dtype") and not np.ma.isMaskedArray(column)
    return array if is_plain and (array := np.asarray(column)).ndim == 1 else None


def micros_of(times: np.ndarray | None) -> np.ndarray | None:
    """As ``to_micros``, with ``NEVER`` for what is no time."""
    if times is None or times.dtype.kind not in "iufM":
        return None
    if times.dtype.kind == "M":
        return micros_of_dates(times)
    floats = times.astype(float)
    valid = np.abs(floats) < END_OF_TIME // MS
    if times.dtype.kind == "f":
        return np.where(valid, np.rint(np.where(valid, floats, 0) * MS).astype(np.int64), NEVER)
    return np.where(valid, times.astype(np.int64) * MS, NEVER)
