"""Reads a block's columns as arrays, where that gives just what its single frames would."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.times import END_OF_TIME, MS, NEVER, micros_of_dates


def columns_of(block: FrameBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Its starts and ends in microseconds, with ``NEVER`` for what is no time, and its seqs."""
    tensors = block.data.values() if isinstance(block.data, Mapping) else [block.data]
    starts = ends = _micros(block.start_times)
    if block.end_times is not block.start_times:
        ends = _micros(block.end_times)
    if {type(each) for each in tensors} != {np.ndarray} or starts is None or ends is None:
        return None
    if block.seqs is None:
        return starts, ends, np.zeros(len(starts), np.int64)
    seqs = _array(block.seqs)
    if seqs is None or seqs.dtype.kind != "i" or seqs.min() < -NEVER:
        return None
    return starts, ends, seqs


def part_of(block: FrameBlock, indices: np.ndarray | slice) -> FrameBlock:
    """Some frames, in ascending order, of a block that ``columns_of`` can read."""
    data = block.data
    last = indices.stop - 1 if isinstance(indices, slice) else indices[-1]
    return FrameBlock(
        {name: data[name][indices] for name in data}
        if isinstance(data, Mapping)
        else data[indices],
        np.asarray(block.start_times)[indices],
        None if block.end_times is block.start_times else np.asarray(block.end_times)[indices],
        seqs=None if block.seqs is None else np.asarray(block.seqs)[indices],
        flags=block.flags if last == len(block) - 1 else 0,
        meta=block.meta,
    )


def _array(column: Any) -> np.ndarray | None:
    """A column of numbers, unless numpy might change or hide some of its values."""
    if isinstance(column, list | tuple | range):
        is_plain = set(map(type, column)) in ({int}, {float})
    else:
        is_plain = hasattr(column, "dtype") and not np.ma.isMaskedArray(column)
    return array if is_plain and (array := np.asarray(column)).ndim == 1 else None


def _micros(column: Any) -> np.ndarray | None:
    times = _array(column)
    if times is None or times.dtype.kind not in "iufM":
        return None
    if times.dtype.kind == "M":
        return micros_of_dates(times)
    floats = times.astype(float)
    valid = np.abs(floats) < END_OF_TIME // MS
    if times.dtype.kind == "f":
        return np.where(valid, np.rint(np.where(valid, floats, 0) * MS).astype(np.int64), NEVER)
    return np.where(valid, times.astype(np.int64) * MS, NEVER)
