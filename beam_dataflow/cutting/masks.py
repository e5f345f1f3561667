"""The masks of padded batches that are batched again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.frame_columns import Payload
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting_parameters import STACK


def item_masks(mask: Any, layout: Layout) -> np.ndarray | None:
    """A frame's mask, with an entry along axis 0 for each of its items."""
    if mask is None:
        return None
    mask = np.array(mask, bool, ndmin=1)
    if layout.axis != STACK and len(mask) == layout.items:
        return mask
    # The mask runs along another axis than the items do, so each item has all of it.
    return np.repeat(mask[np.newaxis], layout.items, axis=0)


def joined_masks(frames: Sequence[Payload]) -> np.ndarray | None:
    """The mask of a batch of these frames. It is true for a frame that had none."""
    shapes = [frame.mask.shape[1:] for frame in frames if frame.mask is not None]
    if not shapes:
        return None
    shape = max(shapes, key=len)
    parts = []
    for frame in frames:
        if (mask := frame.mask) is None or mask.shape[1:] != shape:
            whole = True if mask is None else mask.reshape(len(mask), -1).all(axis=1)
            mask = np.broadcast_to(whole, (*shape[::-1], frame.layout.items)).T
        parts.append(mask)
    return np.ascontiguousarray(np.concatenate(parts))
