"""What a key, a seq and a value must be, in a table as in a single record."""

import contextlib
import uuid
from typing import Any

import numpy as np

from beam_dataflow.elements import plain_key
from beam_dataflow.messages import named

_TEXTS = (str, uuid.UUID)
NO_KEY = "is empty. Give each row a key"


def key_of(cell: Any) -> Any:
    """Like the others here, it raises ``ValueError`` with the end of a sentence about the cell."""
    key = str(cell).strip() if isinstance(cell, _TEXTS) else plain_key(cell)
    if key is None or key == "":
        raise ValueError(NO_KEY)
    return key


def seq_of(cell: Any) -> int:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (seq := int(cell)) == (seq if isinstance(cell, str) else cell) and abs(seq) < 2**63:
            return seq
    raise ValueError("is not a whole number. Choose another column for seq")


def as_dtype(array: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Also returns which values it lost. Rounding a float to a smaller one loses none."""
    if dtype is None or array.dtype == dtype:
        return array, np.zeros(0, bool)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if cast.dtype.kind in "fc":
        return cast, np.isfinite(cast) != np.isfinite(array)
    return cast, cast != array


def does_not_fit(dtype: np.dtype) -> str:
    return f"does not fit {dtype}. Choose another {named('dtype')}"
