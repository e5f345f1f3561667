"""Frames, batches and their flags.

Stored pickles name this module and its classes: keep their paths.
"""

import enum
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from beam_dataflow import wire
from beam_dataflow.times import to_micros
from beam_dataflow.values import as_array, same_value


class FlowFlag(enum.IntFlag):
    """What ends with a frame: the stream (``EOS``), a segment (``SEG``), or both."""

    EOS = 1
    SEG = 2
    # CANN DataFlow's names, for graphs that are ported from there.
    DATA_FLOW_FLAG_EOS = 1
    DATA_FLOW_FLAG_SEG = 2


class Frame:
    """A tensor and the half-open span of time that it covers.

    Building a frame checks nothing; ``TimeBatch`` does.

    Args:
        data: An array, anything that ``np.asarray`` makes a non-object array of, or a dict of
            those. Bytes are uint8. ``None`` or an array of size 0 makes a marker, which carries
            only flags.
        start_time: Milliseconds, int or float. A date and time counts from 1970, in UTC if it
            has no zone.
        end_time: Likewise. Without it the frame is an instant.
        flags: ``FlowFlag.SEG``, ``FlowFlag.EOS`` or both.
        seq: Orders frames whose times are equal.
        meta: Any value that Beam can encode. It is carried along.
    """

    __slots__ = ("data", "end_time", "flags", "meta", "seq", "start_time")

    def __init__(
        self,
        data: Any,
        start_time: Any,
        end_time: Any = None,
        *,
        flags: int = 0,
        seq: int = 0,
        meta: Any = None,
    ) -> None:
        self.data = data
        self.start_time = start_time
        self.end_time = start_time if end_time is None else end_time
        self.flags = flags
        self.seq = seq
        self.meta = meta

    @property
    def is_marker(self) -> bool:
        """Whether the frame has no data and so carries only flags."""
        if self.data is None:
            return True
        tensors = self.data.values() if isinstance(self.data, Mapping) else [self.data]
        return all(_as_array(tensor).size == 0 for tensor in tensors)

    def to_bytes(self) -> bytes:
        """Encodes the frame for a queue or a file, in a format that any language can write.

        Raises:
            InvalidFrameError: The format cannot hold a field. It takes bool and numeric tensors
                with str names, and a ``meta`` that JSON gives back unchanged.
        """
        fields = self.data, self.start_time, self.end_time, self.flags, self.seq, self.meta
        return wire.encode(fields)

    @staticmethod
    def from_bytes(encoded: bytes | bytearray | memoryview) -> "Frame":
        """Decodes what ``to_bytes`` wrote. It is safe on bytes from anywhere.

        Raises:
            InvalidFrameError: The bytes are cut short or malformed.
        """
        data, start, end, flags, seq, meta = wire.decode(encoded)
        return Frame(data, start, end, flags=FlowFlag(flags), seq=seq, meta=meta)

    def __getstate__(self) -> Any:
        # Beam pickles frames wherever it has no type hint, if only to measure them.
        state: Any = super().__getstate__()
        state[1]["data"] = picklable(self.data)
        return state

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frame):
            return NotImplemented
        return (
            same_time(self.start_time, other.start_time)
            and same_time(self.end_time, other.end_time)
            and same_value(self.flags, other.flags)
            and same_value(self.seq, other.seq)
            and same_data(self.data, other.data)
            and same_value(self.meta, other.meta)
        )

    def __repr__(self) -> str:
        parts = [data_text(self.data), repr(self.start_time), repr(self.end_time)]
        if not same_value(self.flags, 0):
            parts.append(f"flags={flags_text(self.flags)}")
        if not same_value(self.seq, 0):
            parts.append(f"seq={self.seq!r}")
        if self.meta is not None:
            parts.append(f"meta={self.meta!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


class Batch(Frame):
    """Frames joined into one. It is a ``Frame``, compares as one, and can be batched again.

    Attributes:
        spans: An n×2 float64 array with the start and end of each frame in the batch.
        lengths: Each frame's number of items along the batch's axis. Where the tensors of a dict
            differ in that, it is a dict with one such array for each.
        metas: A list with each frame's ``meta``.
        mask: A bool array that is true for real items and false for padding, or ``None`` if
            neither the batch nor a frame in it was padded.
        window_end: Where its window ends, or ``None`` for a segment or a count. That orders
            overlapping windows which have the same frames.
        is_exact: False for a result whose model had its state rebuilt from part of its sequence.
    """

    __slots__ = ("_is_result", "is_exact", "lengths", "mask", "metas", "spans", "window_end")

    def __init__(
        self,
        data: Any,
        start_time: Any,
        end_time: Any = None,
        *,
        flags: int = 0,
        seq: int = 0,
        meta: Any = None,
        spans: np.ndarray | None = None,
        lengths: Any = None,
        metas: list[Any] | None = None,
        mask: np.ndarray | None = None,
        window_end: Any = None,
        is_exact: bool = True,
    ) -> None:
        super().__init__(data, start_time, end_time, flags=flags, seq=seq, meta=meta)
        self.spans = np.empty((0, 2)) if spans is None else spans
        self.lengths = np.empty(0, np.int64) if lengths is None else lengths
        self.metas = [] if metas is None else metas
        self.mask, self.window_end, self.is_exact = mask, window_end, is_exact
        self._is_result = False

    @property
    def is_marker(self) -> bool:
        """A result is no marker, nor is the batch of an empty window, though it has no items."""
        is_empty = self.data is not None and not len(self.spans) and same_value(self.flags, 0)
        return not (self._is_result or is_empty) and super().is_marker

    def __setstate__(self, state: Any) -> None:
        # A stored pickle may lack the fields that were added since.
        self.window_end, self.is_exact, self._is_result = None, True, False
        for name, value in ((state[0] or {}) | state[1]).items():
            setattr(self, name, value)


_FIELDS = "flags", "seq", "meta", "spans", "lengths", "metas", "mask", "window_end", "is_exact"


def as_result(batch: Batch) -> Batch:
    """Makes the batch one that is never taken for a marker, whatever its data is."""
    batch._is_result = True
    return batch


def with_data(batch: Frame, data: Any) -> Batch:
    """A result: other data, with all of a batch's other fields. Only a marker gives a marker."""
    fields = {name: getattr(batch, name) for name in _FIELDS if hasattr(batch, name)}
    result = Batch(data, batch.start_time, batch.end_time, **fields)
    return result if batch.is_marker else as_result(result)


def picklable(data: Any) -> Any:
    """A frame's data, with an array for each memoryview and a dict for each read-only one."""
    if isinstance(data, memoryview):
        return np.asarray(data)
    if isinstance(data, MappingProxyType) or type(data) is dict:
        return {name: picklable(each) for name, each in data.items()}
    return data


def flags_text(flags: Any) -> str:
    """Writes flags by name."""
    known = isinstance(flags, int) and 0 < flags <= 3
    return str(FlowFlag(flags).name) if known else repr(flags)


def same_time(left: Any, right: Any) -> bool:
    micros = to_micros(left)
    return same_value(left, right) if micros is None else micros == to_micros(right)


def same_data(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(same_data(left[k], right[k]) for k in left)
    return same_value(_as_array(left), _as_array(right))


def _as_array(data: Any) -> np.ndarray:
    """Like ``as_array``, but ragged data gives an object array: invalid frames compare too."""
    try:
        return as_array(data)
    except (TypeError, ValueError, RuntimeError):
        holder = np.empty((), object)
        holder[()] = data
        return holder


def data_text(data: Any) -> str:
    if isinstance(data, Mapping):
        return "{" + ", ".join(f"{name!r}: {data_text(v)}" for name, v in data.items()) + "}"
    if not isinstance(data, np.ndarray):
        return repr(data)
    if data.size <= 12:
        return f"{data.dtype}({data.tolist()})"
    return f"<{data.dtype} {data.shape}>"
