"""The type of a column of ``ToRows``."""

from typing import Any

import numpy as np
import pyarrow as pa

from beam_dataflow.values import to_numpy

#: For each Python type, the kinds of numpy's dtypes that it can hold.
_KINDS = {float: "biuf", int: "biu", bool: "b", str: "U", bytes: "S"}
#: Beam's rows have no other numbers. Any other dtype gets the first that holds it.
_NUMBERS: dict[type, tuple[Any, ...]] = {
    int: (np.int16, np.int32, np.int64),
    float: (np.float32, np.float64),
}


class Misfit(Exception):
    """Ends a sentence that begins with the batch."""


def array_of(value: Any) -> np.ndarray:
    try:
        return to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Misfit(
            f"has data that numpy cannot make an array of ({error}). Give an array"
        ) from None


class ColumnType:
    def __init__(self, dtype: Any) -> None:
        self.kind: Any = type(np.zeros((), dtype).item())
        if self.kind not in _KINDS:
            raise ValueError(f"A row holds float, int, bool, str or bytes, not {dtype!r}.")
        numbers = _NUMBERS.get(self.kind, (self.kind,))
        self._dtype = next((each for each in numbers if np.can_cast(dtype, each)), numbers[-1])
        #: As a Beam schema names it.
        self.hint = self.kind if self._dtype is numbers[-1] else self._dtype
        self.arrow_type = pa.from_numpy_dtype(self._dtype)

    def values(self, array: np.ndarray) -> list[Any]:
        """Flat, and as Python's."""
        if array.size and array.dtype.kind not in _KINDS[self.kind]:
            raise Misfit(
                f"has {array.dtype}, which is no {self.kind.__name__}. Give ToRows its type"
            )
        if self.kind in _NUMBERS:
            with np.errstate(over="ignore"):
                given, array = array, array.astype(self._dtype)
            kept = given == array if self.kind is int else np.isinf(given) == np.isinf(array)
            if not kept.all():
                raise Misfit(f"has a value too large for {array.dtype}. Give ToRows a wider type")
        return list(array.ravel().tolist())
