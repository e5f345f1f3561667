"""The masks of batches that meet in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Shape
from beam_dataflow.frames import Batch, Frame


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
