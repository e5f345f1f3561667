"""Builds a ``Batch`` from a cut. This is where the bytes are copied out, once."""

import dataclasses
import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from beam_dataflow.cutting.columns import Stretch
from beam_dataflow.cutting.layouts import Layout, is_text
from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.padding import pad_values, padded, real_items
from beam_dataflow.cutting.resampling import pick, resampled, resampled_mask
from beam_dataflow.cutting.rows import Row
from beam_dataflow.frames import Batch
from beam_dataflow.settings import STACK, Settings
from beam_dataflow.times import MS, to_millis

#: numpy joins frames of so many bytes faster, since it asks the system for huge pages.
_LARGE_FRAME = 2**16
_counts_of = attrgetter("counts")


@dataclasses.dataclass(slots=True)
class _Joined:
    """A batch's frames, put together."""

    #: Each frame's times, in microseconds.
    starts: Sequence[int]
    ends: Sequence[int]
    spans: np.ndarray
    #: For each tensor: its items, and how many of them each frame has.
    arrays: list[np.ndarray]
    lengths: list[np.ndarray]
    metas: list[Any]
    mask: np.ndarray | None = None


def join(cut: Cut, settings: Settings) -> Batch:
    """The batch or marker that a cut stands for."""
    rows, first = cut.rows, cut.rows[0]
    if cut.is_marker:
        return Batch(None, to_millis(first.end), flags=cut.flags, seq=first.seq, meta=first.meta)
    joined = _from_columns(rows) if type(rows) is Stretch else _from_rows(rows)
    layout, start, end = first.layout, first.start, joined.ends[-1]
    if settings.slots:
        start, end = cut.window, cut.window + settings.time_window * MS
    if settings.resample_to:
        _resample(joined, layout, cut.window, settings)
    elif settings.pad_to:
        real = real_items(
            joined.starts, joined.ends, joined.lengths[0].tolist(), cut.window, settings
        )
        _pad(joined, layout, real, settings)
    elif settings.padding:
        _pad(joined, layout, np.arange(settings.batch_size) < joined.lengths[0].sum(), settings)
    lengths, *others = joined.lengths
    agree = not others or all(np.array_equal(lengths, each) for each in others)
    return Batch(
        layout.named(joined.arrays),
        to_millis(start),
        to_millis(end),
        flags=cut.flags,
        seq=first.seq,
        meta=first.meta,
        spans=joined.spans,
        lengths=lengths if agree else layout.named(joined.lengths),
        metas=joined.metas,
        mask=joined.mask,
    )


def _from_rows(rows: list[Row]) -> _Joined:
    starts, ends, _, _, _, layouts, datas, metas, _, _, masks = zip(*rows, strict=True)
    lengths = list(zip(*map(_counts_of, layouts)))  # noqa: B905
    return _Joined(
        starts,
        ends,
        np.divide(np.array((starts, ends)).T, MS, order="C"),
        _joined(layouts, datas, list(map(sum, lengths))),
        [np.array(each, np.int64) for each in lengths],
        list(metas),
        joined_masks(masks, layouts),
    )


def _from_columns(rows: Stretch) -> _Joined:
    source, part, count = rows.source, slice(rows.first, rows.stop), len(rows)
    layout, arrays, lengths = source.layout, [], []
    for tensor, shape, items in zip(source.tensors, layout.shapes, layout.counts, strict=True):
        array = np.moveaxis(tensor[part], 0, layout.axis) if layout.axis > 0 else tensor[part]
        arrays.append(array.copy().reshape(layout.batch_shape(shape, count * items)))
        lengths.append(np.empty(count, np.int64))
        lengths[-1].fill(items)
    times, metas = (source.starts[part], source.ends[part]), source.columns.metas[part]
    return _Joined(*times, source.spans[part].copy(), arrays, lengths, metas)


def _pad(joined: _Joined, layout: Layout, real: np.ndarray, settings: Settings) -> None:
    tensors = zip(joined.arrays, pad_values(layout, settings), strict=True)
    joined.arrays = [padded(array, max(layout.axis, 0), real, value) for array, value in tensors]
    joined.mask = real if joined.mask is None else padded(joined.mask, 0, real, False)


def _resample(joined: _Joined, layout: Layout, window: int, settings: Settings) -> None:
    starts, ends = (np.array(times, np.int64) - window for times in (joined.starts, joined.ends))
    axis, how = max(layout.axis, 0), settings.interpolation
    picks = [pick(starts, ends, lengths, settings) for lengths in joined.lengths]
    real = functools.reduce(np.logical_and, [each.is_real for each in picks]).copy()
    joined.arrays = [
        resampled(a, axis, each, how) for a, each in zip(joined.arrays, picks, strict=True)
    ]
    if joined.mask is not None:
        fitting = picks[layout.counts.index(layout.items)]
        joined.mask = resampled_mask(joined.mask, fitting, how)[real]
    if not real.all():
        joined.arrays = [array.compress(real, axis) for array in joined.arrays]
    _pad(joined, layout, real, settings)


def output_stamp(cut: Cut, settings: Settings, released: int) -> int:
    """The Beam timestamp of a cut's batch, given the time that released it."""
    if settings.by_clock:
        return cut.window + settings.time_window * MS - 1
    if settings.slots and not cut.is_marker:
        return max(cut.window + settings.time_window * MS - 1, released)
    last = cut.rows[-1]
    return max(last.end - (last.end > last.start and not cut.is_marker), released)


def _joined(layouts: Sequence[Layout], datas: Sequence[Any], totals: list[int]) -> list[np.ndarray]:
    layout = layouts[0]
    shapes = list(map(layout.batch_shape, layout.shapes, totals))
    if layout.names is None and layout.axis <= 0 and not is_text(layout.dtypes[0]):
        joined: Any
        if len(datas[0]) < _LARGE_FRAME:
            joined = bytearray().join(datas)
        else:
            joined = np.concatenate([np.frombuffer(data, np.uint8) for data in datas])
        return [np.ndarray(shapes[0], layout.dtypes[0], joined)]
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
