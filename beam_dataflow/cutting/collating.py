"""Stacks batches of different lengths into one array for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.padding import can_hold, padded


def collated(batches: Sequence[tuple[Any, np.ndarray | None]], pad_value: Any) -> tuple[Any, Any]:
    """Takes each batch's data and mask. Returns all the data, and an n×longest mask.

    Where the tensors of a dict differ in length, the mask is that of each batch's longest.
    """
    datas = [data if isinstance(data, Mapping) else {None: data} for data, _ in batches]
    tensors = {name: [np.atleast_1d(data[name]) for data in datas] for name in datas[0]}
    lengths = np.max([list(map(len, arrays)) for arrays in tensors.values()], axis=0)
    real = np.arange(lengths.max()) < lengths[:, np.newaxis]
    for row, length, (_, mask) in zip(real, lengths, batches, strict=True):
        if mask is not None and len(mask) == length:
            row[:length] = mask.reshape(length, -1).any(axis=1)
    values = pad_value if isinstance(pad_value, dict) else dict.fromkeys(tensors, pad_value)
    stacked = {name: _stacked(arrays, values.get(name)) for name, arrays in tensors.items()}
    return stacked.get(None, stacked), real


def _stacked(arrays: list[np.ndarray], value: Any) -> np.ndarray:
    places = np.arange(max(map(len, arrays)))
    for array in arrays:
        if len(array) < len(places) and (value is None or not can_hold(array.dtype, value)):
            raise ValueError(
                f"{array.dtype} data cannot be padded with {value!r}. Give a pad_value."
            )
    return np.stack([padded(array, 0, places < len(array), value) for array in arrays])
