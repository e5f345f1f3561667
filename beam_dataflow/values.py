"""Compares and converts whatever users put into a frame."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Set
from numbers import Number
from typing import Any

import numpy as np

_DEEPEST = 8


def same_value(left: Any, right: Any) -> bool:
    """Equality that looks inside containers and arrays, and in which NaN equals NaN."""
    if left is right:
        return True
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return _same_array(left, right)
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return False
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(same_value(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple) and type(left) is type(right):
        return len(left) == len(right) and all(map(same_value, left, right))
    if type(left) is type(right) and hasattr(left, "equals"):
        return bool(left.equals(right))  # A table's == gives another table.
    try:
        if left == right or (left != left and right != right):
            return True
        if type(left).__eq__ is not object.__eq__:
            return False
    except (TypeError, ValueError, RuntimeError):
        pass  # Its own comparison met an array.
    # A copy that went through a coder is another object, so identity says nothing about it.
    return (
        type(left) is type(right)
        and not callable(left)
        and (state := left.__getstate__()) is not None
        and same_value(state, right.__getstate__())
    )


def fingerprint(value: Any, depth: int = 0) -> str:
    """A text that is equal for values that are the same, and seldom for others."""

    def inner(each: Any) -> str:
        return fingerprint(each, depth + 1)

    if depth > _DEEPEST:
        return ""
    if isinstance(value, np.ndarray):
        return f"{value.shape} {_array_print(value, inner)}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Number):
        with contextlib.suppress(OverflowError, ValueError):
            return repr(complex(value) + 0j)  # type: ignore[call-overload]
    if isinstance(value, Mapping | Set):
        return f"{sorted(map(inner, value.items() if isinstance(value, Mapping) else value))}"
    if isinstance(value, list | tuple):
        return f"{list(map(inner, value))}"
    if hasattr(value, "__array__"):
        return inner(to_numpy(value))
    # A plain object's repr has its address.
    state = None if callable(value) or isinstance(value, str | bytes) else value.__getstate__()
    return repr(value) if state is None else inner(state)


def as_tensor(value: Any) -> np.ndarray:
    """``as_array``, but it raises ``ValueError`` where that would show hidden values."""
    if _hides_a_value(value):
        raise ValueError("a masked array hides some of its values: call .filled() on it first")
    return as_array(value)


def as_array(value: Any) -> np.ndarray:
    """``to_numpy``, but bytes are uint8. As numpy's text they would lose their last zeros."""
    array = to_numpy(value)
    if array.dtype.kind != "S" or isinstance(value, np.ndarray | np.generic):
        return array
    if isinstance(value, list | tuple):
        return np.asarray([as_array(each) for each in value])
    return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else array


def to_numpy(value: Any) -> np.ndarray:
    """``np.asarray``, also for PyTorch's tensors on a GPU, with gradients or in bfloat16."""
    if isinstance(value, list | tuple) and value and is_torch(value[0]):
        return np.asarray([to_numpy(each) for each in value])
    if not is_torch(value):
        return np.asarray(value)
    numpy_lacks_its_type = str(value.dtype).startswith(("torch.bfloat", "torch.float8"))
    array: np.ndarray = (value.float() if numpy_lacks_its_type else value).numpy(force=True)
    return array


def is_torch(value: Any) -> bool:
    return hasattr(value, "__torch_function__")


def _hides_a_value(value: Any) -> bool:
    if isinstance(value, np.ma.MaskedArray):
        return any(np.ma.getmaskarray(value).tobytes())
    nested = isinstance(value, list | tuple) and not {int, float}.issuperset(map(type, value))
    return nested and any(map(_hides_a_value, value))


def _array_print(array: np.ndarray, inner: Callable[[Any], str]) -> str:
    if array.dtype.names:
        return f"{[inner(array[name]) for name in array.dtype.names]}"
    if array.dtype == object:
        return f"{list(map(inner, array.flat))}"
    if array.dtype.kind in "fc":
        # Equal values may differ in their bytes, as NaNs and zeros do.
        array = np.where(np.isnan(array), np.nan, array.astype(complex) + 0j)
    return hashlib.blake2b(array.tobytes(), digest_size=16).hexdigest()


def _same_array(left: np.ndarray, right: np.ndarray) -> bool:
    if left.dtype != right.dtype or left.shape != right.shape:
        return False
    if left.dtype.names:
        return all(_same_array(left[name], right[name]) for name in left.dtype.names)
    if left.dtype == object:
        return all(map(same_value, left.flat, right.flat))
    return bool(((left == right) | ((left != left) & (right != right))).all())
