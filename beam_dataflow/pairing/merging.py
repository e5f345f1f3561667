"""The one batch that comes of a batch on each input."""

from collections.abc import Sequence
from typing import Any

from beam_dataflow.frames import Batch, Frame, with_data
from beam_dataflow.pairing.masks import paired_mask


def result_of(data: Any, frames: Sequence[Frame]) -> Batch:
    """It has the flags of all inputs, the mask that they share, and the rest from input 0."""
    result = with_data(frames[0], data)
    result.is_exact = all(getattr(frame, "is_exact", True) for frame in frames)
    result.mask = paired_mask(frames)
    for frame in frames[1:]:
        result.flags |= frame.flags
    return result


def merged(names: Sequence[Any], frames: Sequence[Frame]) -> Batch:
    """It has the data of all inputs by their names, and spans the time of all."""
    tensors = []
    for name, frame in zip(names, frames, strict=True):
        if isinstance(frame.data, dict):
            tensors += [(f"{name}.{inner}", tensor) for inner, tensor in frame.data.items()]
        else:
            tensors.append((name, frame.data))
    if len(data := dict(tensors)) < len(tensors):
        raise ValueError(
            f"The inputs' tensors would be named {[name for name, _ in tensors]}. Rename an input, "
            "so that each name comes once."
        )
    result = result_of(data, frames)
    result.start_time = min(frame.start_time for frame in frames)
    result.end_time = max(frame.end_time for frame in frames)
    return result
