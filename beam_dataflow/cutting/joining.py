"""Builds a ``Batch`` from a cut. This is where the bytes are copied out."""

import functools
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from beam_dataflow.cutting.checked import Buffer, CheckedFrames
from beam_dataflow.cutting.layouts import Layout, is_text
from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.padding import pad_values, padded, real_items
from beam_dataflow.cutting.resampling import pick, resampled, resampled_mask
from beam_dataflow.frames import Batch
from beam_dataflow.settings import STACK, Settings
from beam_dataflow.times import MS, to_millis

#: numpy joins parts of so many bytes faster, since it asks the system for huge pages.
_LARGE_PART = 2**16

#: Each tensor of a batch, and its mask.
Tensors = tuple[list[np.ndarray], np.ndarray | None]


def join(cut: Cut, settings: Settings) -> Batch:
    """The batch or marker that a cut stands for."""
    frames = cut.frames
    seq, first = frames.seqs[0], frames.payloads[0]
    if cut.is_marker:
        return Batch(None, to_millis(frames.ends[0]), flags=cut.flags, seq=seq, meta=first.meta)
    payloads, counts = groups = frames.groups()
    layouts = [payload.layout for payload in payloads]
    # For each tensor, each frame's number of items.
    lengths = [
        np.array(items, np.int64).repeat(counts)
        for items in zip(*[layout.counts for layout in layouts], strict=True)
    ]
    metas: list[Any] = []
    for payload, count in zip(payloads, counts, strict=True):
        metas += [payload.meta] * count
    arrays, mask = _arrays(layouts, frames.data_of(groups)), None
    if [payload for payload in payloads if payload.mask is not None]:
        mask = joined_masks(frames.payloads)

    start, end = frames.starts[0], frames.ends[-1]
    if settings.fixed_items:
        start, end = cut.window, cut.window + settings.time_window * MS
    if settings.resample_to:
        arrays, mask = _resampled((arrays, mask), cut, lengths, settings)
    elif settings.pad_to:
        real = real_items(frames.starts, frames.ends, lengths[0].tolist(), cut.window, settings)
        arrays, mask = _padded((arrays, mask), first.layout, real, settings)
    elif settings.padding:
        real = np.arange(settings.batch_size) < lengths[0].sum()
        arrays, mask = _padded((arrays, mask), first.layout, real, settings)
    agree = len(lengths) == 1 or all(np.array_equal(lengths[0], each) for each in lengths)
    return Batch(
        first.layout.named(arrays),
        to_millis(start),
        to_millis(end),
        flags=cut.flags,
        seq=seq,
        meta=first.meta,
        spans=_spans(frames),
        lengths=lengths[0] if agree else first.layout.named(lengths),
        metas=metas,
        mask=mask,
    )


def output_stamp(cut: Cut, settings: Settings, released: int) -> int:
    """The Beam timestamp of a cut's batch, given the time that released it."""
    window_end = cut.window + settings.time_window * MS
    if settings.by_clock:
        return window_end - 1
    start, end = cut.frames.starts[-1], cut.frames.ends[-1]
    if cut.is_marker:
        return max(end, released)
    if settings.fixed_items:
        return max(window_end - 1, released)
    return max(start, end - 1, released)


def _spans(frames: CheckedFrames) -> np.ndarray:
    spans = np.empty((len(frames.starts), 2))
    spans[:, 0], spans[:, 1] = frames.starts, frames.ends
    spans /= float(MS)
    return spans


def _arrays(layouts: list[Layout], parts: list[Buffer]) -> list[np.ndarray]:
    """Joins the tensors of frames whose bytes come in parts, each with its layout."""
    first = layouts[0]
    if first.names is None and first.axis <= 0 and not is_text(first.dtypes[0]):
        # The items lie one after another, so joining the bytes joins the arrays.
        joined: Any
        if len(parts[0]) < _LARGE_PART:
            joined = bytearray().join(parts)
        else:
            joined = np.concatenate([np.frombuffer(part, np.uint8) for part in parts])
        shape = first.batch_shape(first.shapes[0], len(joined) * first.items // first.nbytes)
        return [np.ndarray(shape, first.dtypes[0], joined)]
    alike = [
        layout.batch_arrays(b"".join(map(itemgetter(1), same)))
        for layout, same in groupby(zip(layouts, parts, strict=True), itemgetter(0))
    ]
    return [_concatenated(arrays, first.axis) for arrays in zip(*alike, strict=True)]


def _concatenated(arrays: Sequence[np.ndarray], batch_dim: int) -> np.ndarray:
    axis = 0 if batch_dim == STACK else batch_dim
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    widest = max((array.dtype for array in arrays), key=attrgetter("itemsize"))
    # Without `out`, numpy would change the byte order to the machine's.
    return np.concatenate(arrays, axis, out=np.empty(shape, widest))


def _padded(tensors: Tensors, layout: Layout, real: np.ndarray, settings: Settings) -> Tensors:
    arrays, mask = tensors
    values = zip(arrays, pad_values(layout, settings), strict=True)
    arrays = [padded(array, max(layout.axis, 0), real, value) for array, value in values]
    return arrays, real if mask is None else padded(mask, 0, real, False)


def _resampled(
    tensors: Tensors, cut: Cut, lengths: list[np.ndarray], settings: Settings
) -> Tensors:
    (arrays, mask), frames, how = tensors, cut.frames, settings.interpolation
    starts, ends = np.array((frames.starts, frames.ends)) - cut.window
    layout = frames.payloads[0].layout
    axis = max(layout.axis, 0)
    picks = [pick(starts, ends, each, settings) for each in lengths]
    real = functools.reduce(np.logical_and, [each.is_real for each in picks]).copy()
    arrays = [resampled(a, axis, each, how) for a, each in zip(arrays, picks, strict=True)]
    if mask is not None:  # It goes with the tensor that has the most items.
        mask = resampled_mask(mask, picks[layout.counts.index(layout.items)], how)[real]
    if not real.all():
        arrays = [array.compress(real, axis) for array in arrays]
    return _padded((arrays, mask), layout, real, settings)
