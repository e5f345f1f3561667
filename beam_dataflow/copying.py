"""Copies what goes into a user's function or comes out of it, since the function may change it."""

import copy
import pickle
from typing import Any

from beam_dataflow.frames import picklable
from beam_dataflow.values import is_torch


def copied(value: Any) -> Any:
    """An equal value that shares no memory with this one."""
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    if type(value) is dict:
        return {name: copied(each) for name, each in value.items()}
    if is_torch(value):
        return value.clone()  # A deep copy of one row of a PyTorch tensor would have all its rows.
    try:
        return copy.deepcopy(picklable(value))
    except RuntimeError:  # PyTorch refuses, if a tensor in the value was computed with gradients.
        return pickle.loads(pickle.dumps(value))
