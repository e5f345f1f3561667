"""Beam's coder for frames, batches and blocks.

It carries any frame, invalid ones too, so that ``TimeBatch`` is the one to reject them. For bytes
from outside a pipeline there is ``Frame.from_bytes``, which trusts nothing.

Format 2 is a version byte and a tuple in Beam's primitives coding: the frame's six fields, and for
a batch seven more. Each array field is a tagged tuple, so that plain arrays need no pickle.

A block has a coder and a version of its own, and the same form with its six fields.

Stored pickles name this module and its coders: keep their paths.
"""

from typing import Any

import numpy as np
from apache_beam import coders

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.frames import Batch, FlowFlag, Frame, picklable
from beam_dataflow.transforms.encoding.frame_bytes import dtype_to_plain, primitives
from beam_dataflow.transforms.encoding.versions import BLOCK, FRAME

_OTHER, _ARRAY, _DICT = range(3)


class FrameCoder(coders.Coder):
    def encode(self, value: Any) -> bytes:
        return bytes((FRAME.version,)) + primitives.encode(_fields(value))

    def decode(self, encoded: bytes) -> Any:
        fields = primitives.decode(FRAME.current(encoded)[1:])
        if len(fields) == 1:
            return fields[0]
        data, start, end, flags, seq, meta, *more = fields
        if type(flags) is int and 0 <= flags <= 3:
            flags = FlowFlag(flags)
        frame = (Batch if more else Frame)(_untag(data), start, flags=flags, seq=seq, meta=meta)
        frame.end_time = end
        if isinstance(frame, Batch):
            frame.spans, frame.lengths, frame.mask = map(_untag, more[:3])
            frame.metas, frame.window_end, frame.is_exact, frame._is_result = more[3:]
        return frame

    def estimate_size(self, value: Any) -> int:
        # Beam samples sizes for its counters, and by default encodes the element to get one.
        data = getattr(value, "data", None)
        return data.nbytes + 64 if isinstance(data, np.ndarray) else len(self.encode(value))

    def is_deterministic(self) -> bool:
        return False

    def to_type_hint(self) -> type:
        return Frame


class BlockCoder(FrameCoder):
    """It takes frames too, since a stream may mix both."""

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, FrameBlock):
            return bytes((BLOCK.version, False)) + super().encode(value)
        ends = None if value.end_times is value.start_times else value.end_times
        columns = map(_tag, (picklable(value.data), value.start_times, ends, value.seqs))
        fields = *columns, _plain_number(value.flags), value.meta
        return bytes((BLOCK.version, True)) + primitives.encode(fields)

    def decode(self, encoded: bytes) -> Any:
        BLOCK.check(encoded[0])
        if not encoded[1]:
            return super().decode(encoded[2:])
        *columns, flags, meta = primitives.decode(encoded[2:])
        data, starts, ends, seqs = map(_untag, columns)
        return FrameBlock(data, starts, ends, seqs=seqs, flags=flags, meta=meta)

    def to_type_hint(self) -> type:
        return FrameBlock


def _fields(frame: Any) -> tuple[Any, ...]:
    if not isinstance(frame, Frame):
        return (frame,)
    numbers = map(_plain_number, (frame.start_time, frame.end_time, frame.flags, frame.seq))
    fields = (_tag(picklable(frame.data)), *numbers, frame.meta)
    if isinstance(frame, Batch):
        arrays = map(_tag, (frame.spans, frame.lengths, frame.mask))
        return (*fields, *arrays, frame.metas, frame.window_end, frame.is_exact, frame._is_result)
    return fields


def _plain_number(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(value)
    is_int = isinstance(value, FlowFlag | np.integer) and not isinstance(value, np.timedelta64)
    return int(value) if is_int else value


def _tag(value: Any) -> tuple[Any, ...]:
    if type(value) is dict:
        return _DICT, {name: _tag(each) for name, each in value.items()}
    if isinstance(value, np.generic):
        value = np.asarray(value)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return _ARRAY, dtype_to_plain(value.dtype), value.shape, value.tobytes()
    return _OTHER, value


def _untag(tagged: tuple[Any, ...]) -> Any:
    if tagged[0] == _ARRAY:
        _, dtype, shape, data = tagged
        return np.ndarray(shape, dtype, bytearray(data))
    if tagged[0] == _DICT:
        return {name: _untag(each) for name, each in tagged[1].items()}
    return tagged[1]


coders.registry.register_coder(Frame, FrameCoder)
coders.registry.register_coder(Batch, FrameCoder)
coders.registry.register_coder(FrameBlock, BlockCoder)
