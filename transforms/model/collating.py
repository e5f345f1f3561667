"""Stacks batches of different lengths into one array for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.padding import can_hold, padded
from beam_dataflow.pairing.masks import axes_of_length
from beam_dataflow.values import to_numpy

#: A batch's data and its own mask.
Masked = tuple[Any, np.ndarray | None]


def collated(batches: Sequence[Masked], pad_value: Any) -> tuple[Any, Any]:
    """Returns all the batches' data, and an n×longest mask.

    Where the tensors of a dict differ in length, the mask is that of each batch's longest.
    """
    axis = _item_axis(batches)
    datas = [data if isinstance(data, Mapping) else {None: data} for data, _ in batches]
    tensors = {name: [np.atleast_1d(to_numpy(data[name])) for data in datas] for name in datas[0]}
    for arrays in tensors.values():
        _check_shapes(arrays, axis)
    lengths = np.max([[each.shape[axis] for each in arrays] for arrays in tensors.values()], axis=0)
    real = np.arange(lengths.max()) < lengths[:, np.newaxis]
    for row, length, (_, mask) in zip(real, lengths, batches, strict=True):
        if mask is not None and len(mask) == length:
            row[:length] = mask.reshape(length, -1).any(axis=1)
    values = pad_value if isinstance(pad_value, dict) else dict.fromkeys(tensors, pad_value)
    stacked = {name: _stacked(arrays, axis, values.get(name)) for name, arrays in tensors.items()}
    return stacked.get(None, stacked), real


def _item_axis(batches: Sequence[Masked]) -> int:
    """The axis that the batches' own masks run along, or else the first.

    A batch does not keep its ``batch_dim``, so the length of its mask has to tell.
    """
    fits = [axes_of_length(data, len(mask)) for data, mask in batches if mask is not None]
    # A mask that fits no axis is that of the data which an earlier model was given.
    fits = [axes for axes in fits if axes]
    if not fits:
        return 0
    if not (shared := set.intersection(*fits)):
        raise ValueError(
            "collate needs one axis for its mask, but these batches are padded along different "
            "ones. Give their streams the same batch_dim, or each its own RunModel."
        )
    return min(shared)


def _check_shapes(arrays: list[np.ndarray], axis: int) -> None:
    others = {(each.ndim, each.shape[:axis], each.shape[axis + 1 :]) for each in arrays}
    if len(others) > 1:
        shapes = sorted({each.shape for each in arrays})
        raise ValueError(
            f"collate pads along axis {axis} only, but the batches have the shapes {shapes}. "
            "Give them one size on the other axes, as pad_to does, or leave collate out."
        )


def _stacked(arrays: list[np.ndarray], axis: int, value: Any) -> np.ndarray:
    places = np.arange(max(array.shape[axis] for array in arrays))
    for array in arrays:
        if array.shape[axis] < len(places) and (value is None or not can_hold(array.dtype, value)):
            raise ValueError(
                f"{array.dtype} data cannot be padded with {value!r}. Give a pad_value."
            )
    return np.stack([padded(array, axis, places < array.shape[axis], value) for array in arrays])
