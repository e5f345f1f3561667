"""The masks of padded batches that are batched again, or that meet in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Layout, Shape
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import STACK


def item_masks(mask: Any, layout: Layout) -> np.ndarray | None:
    """A frame's mask, with an entry along axis 0 for each of its items."""
    if mask is None:
        return None
    mask = np.array(mask, bool, ndmin=1)
    if layout.axis != STACK and len(mask) == layout.items:
        return mask
    # The mask runs along another axis than the items do, so each item has all of it.
    return np.repeat(mask[np.newaxis], layout.items, axis=0)


def joined_masks(
    masks: Sequence[np.ndarray | None], layouts: Sequence[Layout]
) -> np.ndarray | None:
    """The mask of a batch of these frames. It is true for a frame that had none."""
    shapes = [mask.shape[1:] for mask in masks if mask is not None]
    if not shapes:
        return None
    shape = max(shapes, key=len)
    parts = []
    for mask, layout in zip(masks, layouts, strict=True):
        if mask is None or mask.shape[1:] != shape:
            whole = True if mask is None else mask.reshape(len(mask), -1).all(axis=1)
            mask = np.broadcast_to(whole, (*shape[::-1], layout.items)).T
        parts.append(mask)
    return np.ascontiguousarray(np.concatenate(parts))


def paired_mask(frames: Sequence[Frame]) -> np.ndarray | None:
    """True where all of a node's inputs are real. If their lengths differ, the first one's mask."""
    masks = [each.mask for each in frames if isinstance(each, Batch) and each.mask is not None]
    if not masks:
        return None
    shape = max((mask.shape for mask in masks), key=len)
    if not all(_fits(frame, shape) for frame in frames):
        return frames[0].mask if isinstance(frames[0], Batch) else None
    real = np.ones(shape, bool)
    for mask in masks:
        # A stack of padded batches has a 2-D mask, and an entry of a 1-D one covers a row of that.
        real[~mask] = False
    return real


def _fits(frame: Frame, shape: Shape) -> bool:
    """Whether a frame has the items that a mask of this shape speaks of."""
    if not isinstance(frame, Batch):
        return bool(axes_of_length(frame.data, shape[0]))
    if frame.mask is not None:
        return frame.mask.shape == shape[: frame.mask.ndim]
    lengths = frame.lengths.values() if isinstance(frame.lengths, dict) else [frame.lengths]
    return bool(max(each.sum() for each in lengths) == shape[0])


def axes_of_length(data: Any, length: int) -> set[int]:
    """The axes along which an array, or the longest of a dict's, has this many items."""
    tensors = data.values() if isinstance(data, Mapping) else [data]
    shapes = [np.shape(tensor) or (1,) for tensor in tensors]
    return {axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if max(sizes) == length}
