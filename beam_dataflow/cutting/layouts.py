"""What a frame's bytes mean: the names, dtypes and shapes of its tensors."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting_parameters import STACK

Shape = tuple[int, ...]


def is_text(dtype: np.dtype) -> bool:
    return dtype.kind in "SU"


class Layout:
    """Describes tensors that lie one after another in a block of bytes, each in C order.

    Get one from ``layout_of``, which gives frames that are alike the same object.

    Attributes:
        names: The keys of a dict of tensors, or None for a single array.
        axis: The ``batch_dim`` that the frame is batched along.
        counts: Each tensor's number of items along that axis.
        kind: Equal for frames that can share a batch.
    """

    __slots__ = ("axis", "counts", "dtypes", "items", "kind", "names", "nbytes", "shapes", "sizes")

    def __init__(
        self,
        names: tuple[Any, ...] | None,
        dtypes: tuple[np.dtype, ...],
        shapes: tuple[Shape, ...],
        axis: int,
    ) -> None:
        self.names, self.dtypes, self.shapes, self.axis = names, dtypes, shapes, axis
        self.sizes = [d.itemsize * math.prod(s) for d, s in zip(dtypes, shapes, strict=True)]
        self.nbytes = sum(self.sizes)
        self.counts = tuple(1 if axis == STACK else shape[axis] for shape in shapes)
        self.items = max(self.counts, default=0)
        # Text of any width can share a batch.
        kinds = tuple((dtype.kind,) if is_text(dtype) else dtype for dtype in dtypes)
        self.kind = (names, kinds, tuple(self.batch_shape(shape, 0) for shape in shapes))

    def batch_shape(self, shape: Shape, items: int) -> Shape:
        """The shape of a batch that has this many items of one of the tensors."""
        if self.axis == STACK:
            return (items, *shape)
        return (*shape[: self.axis], items, *shape[self.axis + 1 :])

    def resized(self, counts: Iterable[int]) -> "Layout":
        """The layout of the same tensors with other numbers of items."""
        shapes = tuple(map(self.batch_shape, self.shapes, counts))
        return layout_of(self.names, self.dtypes, shapes, self.axis)

    def arrays(self, data: bytes | memoryview, number: int = 0) -> Sequence[np.ndarray]:
        """Views of one frame's tensors, in the bytes of one frame or of several."""
        arrays, offset = [], number * self.nbytes
        for dtype, shape, size in zip(self.dtypes, self.shapes, self.sizes, strict=True):
            arrays.append(np.ndarray(shape, dtype, data, offset))
            offset += size
        return arrays

    def batch_arrays(self, data: bytes) -> list[np.ndarray]:
        """The tensors of all the frames in these bytes, joined along the axis."""
        count, arrays, offset = len(data) // self.nbytes, [], 0
        for one, items in zip(self.arrays(data), self.counts, strict=True):
            strides = self.nbytes, *one.strides
            stacked = np.ndarray((count, *one.shape), one.dtype, data, offset, strides)
            if self.axis > 0:
                stacked = np.moveaxis(stacked, 0, self.axis)
            arrays.append(stacked.reshape(self.batch_shape(one.shape, count * items)))
            offset += one.nbytes
        return arrays

    def named(self, values: Sequence[Any]) -> Any:
        """One value for each tensor, in the form that the user gave: alone, or in a dict."""
        return values[0] if self.names is None else dict(zip(self.names, values, strict=True))

    def __str__(self) -> str:
        texts = [f"{d} {s}" for d, s in zip(self.dtypes, self.shapes, strict=True)]
        if self.names is None:
            return texts[0] if texts else "None"
        return "{" + ", ".join(f"{n!r}: {t}" for n, t in self.named(texts).items()) + "}"


layout_of = functools.lru_cache(maxsize=4096)(Layout)
#: The layout of a marker.
NO_DATA = Layout(None, (), (), STACK)
