"""The tensors of some frames, joined along their axis. This is where the bytes are copied out."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.cutting.frame_columns import Buffer, CheckedFrames, Groups
from beam_dataflow.cutting.layouts import Layout, is_text
from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.cutting_parameters import STACK

#: numpy joins parts of so many bytes faster, since it asks the system for huge pages.
_LARGE_PART = 2**16


class Tensors(NamedTuple):
    arrays: list[np.ndarray]
    #: For each tensor, each frame's number of items.
    lengths: list[np.ndarray]
    #: False for the items that are earlier padding.
    mask: np.ndarray | None


def tensors_of(frames: CheckedFrames, groups: Groups) -> Tensors:
    payloads, counts = groups
    layouts = [payload.layout for payload in payloads]
    lengths = [
        np.array(items, np.int64).repeat(counts)
        for items in zip(*[layout.counts for layout in layouts], strict=True)
    ]
    has_mask = [payload for payload in payloads if payload.mask is not None]
    mask = joined_masks(frames.payloads) if has_mask else None
    return Tensors(_arrays(layouts, frames.data_of(groups)), lengths, mask)


def no_tensors(layout: Layout) -> Tensors:
    """Those of no frames of this layout."""
    tensors = zip(layout.shapes, layout.dtypes, strict=True)
    arrays = [np.empty(layout.batch_shape(shape, 0), dtype) for shape, dtype in tensors]
    return Tensors(arrays, [np.empty(0, np.int64) for _ in arrays], None)


def columns_of(array: np.ndarray, axis: int) -> np.ndarray:
    """A row for each item, and a column for each of its values."""
    items = np.moveaxis(array, axis, 0)
    return items.reshape(len(items), math.prod(items.shape[1:]))


def has_nan(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" and bool(np.count_nonzero(np.isnan(array)))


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
