"""Builds a ``Batch`` from a cut. This is where the bytes are copied out, once."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Layout, is_text
from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.padding import pad_values, padded, real_items
from beam_dataflow.frames import Batch
from beam_dataflow.settings import STACK, Settings
from beam_dataflow.times import MS, to_millis

_counts_of = attrgetter("counts")


def join(cut: Cut, settings: Settings) -> Batch:
    """The batch or marker that a cut stands for."""
    rows, flags = cut.rows, cut.flags
    first = rows[0]
    if cut.is_marker:
        return Batch(None, to_millis(first.end), flags=flags, seq=first.seq, meta=first.meta)

    starts, ends, _, _, _, layouts, datas, metas, _, _, masks = zip(*rows, strict=True)
    layout = layouts[0]
    lengths = list(zip(*map(_counts_of, layouts)))  # noqa: B905
    arrays = _joined(layouts, datas, list(map(sum, lengths)))
    start, end, mask = starts[0], ends[-1], joined_masks(masks, layouts)
    if settings.pad_to:
        start, end = cut.window, cut.window + settings.time_window * MS
        real = real_items(starts, ends, lengths[0], cut.window, settings)
        tensors = zip(arrays, pad_values(layout, settings), strict=True)
        arrays = [padded(array, max(layout.axis, 0), real, value) for array, value in tensors]
        mask = real if mask is None else padded(mask, 0, real, False)

    counts = [np.array(each, np.int64) for each in lengths]
    spans = np.divide(np.array((starts, ends)).T, MS, order="C")
    agree = lengths.count(lengths[0]) == len(lengths)
    return Batch(
        layout.named(arrays),
        to_millis(start),
        to_millis(end),
        flags=flags,
        seq=first.seq,
        meta=first.meta,
        spans=spans,
        lengths=counts[0] if agree else layout.named(counts),
        metas=list(metas),
        mask=mask,
    )


def output_stamp(cut: Cut, settings: Settings, released: int) -> int:
    """The Beam timestamp of a cut's batch, given the time that released it."""
    if settings.by_clock:
        return cut.window + settings.time_window * MS - 1
    if settings.pad_to and not cut.is_marker:
        return max(cut.window + settings.time_window * MS - 1, released)
    last = cut.rows[-1]
    return max(last.end - (last.end > last.start and not cut.is_marker), released)


def _joined(layouts: Sequence[Layout], datas: Sequence[Any], totals: list[int]) -> list[np.ndarray]:
    layout = layouts[0]
    shapes = list(map(layout.batch_shape, layout.shapes, totals))
    if layout.names is None and layout.axis <= 0 and not is_text(layout.dtypes[0]):
        return [np.ndarray(shapes[0], layout.dtypes[0], bytearray().join(datas))]
    arrays = []
    tensors = zip(*map(Layout.arrays, layouts, datas), strict=True)
    for parts, shape, dtype in zip(tensors, shapes, layout.dtypes, strict=True):
        if is_text(dtype):
            dtype = max((part.dtype for part in parts), key=attrgetter("itemsize"))
        # Without `out`, numpy would change the byte order to the machine's.
        array = np.empty(shape, dtype)
        if layout.axis == STACK:
            np.stack(parts, out=array)
        else:
            np.concatenate(parts, layout.axis, out=array)
        arrays.append(array)
    return arrays
