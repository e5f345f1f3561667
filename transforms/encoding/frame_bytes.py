"""The bytes of checked frames, as they are shuffled and stored.

Format 3, little-endian::

    u8 version, u32 frames, u32 size of the table
    table       Beam's primitives coding of (metas, groups, the length of each column). A group is
                neighbours that are alike: (how many, layout, number of their meta, origin, mask,
                whether rejected)
    columns     i64 start, end, seq, rank and stamp of each frame, column after column. One value
                stands for every frame's, and a column without values equals the starts.
    data        each frame's bytes, in order
"""

import functools
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.coders import coders

from beam_dataflow.cutting.frame_columns import (
    CheckedFrames,
    Groups,
    IntColumn,
    Origin,
    Payload,
    counting,
)
from beam_dataflow.cutting.layouts import NO_DATA, Layout, layout_of
from beam_dataflow.transforms.encoding.versions import CHECKED_FRAMES

#: Frames are stored in parts of about this size, far below what any runner takes in one element.
PART_BYTES = 4 * 2**20

#: For no more frames than this, shortening their columns is not worth its time.
_FEW_FRAMES = 48

_PREFIX = struct.Struct("<BII")
primitives = coders.FastPrimitivesCoder().get_impl()
assert sys.byteorder == "little", "The columns are written as they lie in memory."


def dtype_to_plain(dtype: np.dtype) -> Any:
    """A dtype's short name if that tells all, as it does for all but records and extensions."""
    return dtype.str if np.dtype(dtype.str) == dtype else dtype


def in_parts(frames: CheckedFrames, size: int) -> Iterator[CheckedFrames]:
    """Halves frames of this size until each part is small enough, or one frame."""
    if size <= PART_BYTES or len(frames) == 1:
        yield frames
        return
    for half in frames.slice(0, len(frames) // 2), frames.slice(len(frames) // 2):
        yield from in_parts(half, half.size())


def encode_frames(frames: CheckedFrames, *before: bytes) -> bytes:
    """``before`` is put in front, which saves the caller a copy."""
    groups, columns, count = frames.groups(), frames.columns[:5], len(frames.payloads)
    if count > _FEW_FRAMES:  # A sensor's columns would take more bytes than its data.
        columns = _shortened(columns)
    if count == 1 and (only := frames.payloads[0]).meta is None and _is_whole(only):
        table = _table_of_one(only.layout)
    else:
        table = _table(groups, list(map(len, columns)))
    prefix = _PREFIX.pack(CHECKED_FRAMES.version, count, len(table))
    return b"".join((*before, prefix, table, *columns, *frames.data_of(groups)))


def decode_frames(encoded: bytes, offset: int = 0) -> CheckedFrames:
    """The frames' data stays in these bytes."""
    if encoded[offset] != CHECKED_FRAMES.version:
        encoded, offset = CHECKED_FRAMES.current(encoded[offset:]), 0
    _, count, size = _PREFIX.unpack_from(encoded, offset)
    view, at, frames = memoryview(encoded), offset + _PREFIX.size, CheckedFrames()
    metas, groups, lengths = primitives.decode(encoded[at : (at := at + size)])
    for column, length in zip(frames.columns, lengths, strict=False):
        column.frombytes(view[at : (at := at + 8 * length)])
        if length < count:
            column[:] = column * count if length else frames.starts
    for size, encoded_layout, meta, origin, mask, rejected in groups:
        layout = decode_layout(encoded_layout)
        data = view[at : (at := at + size * layout.nbytes)]
        origin, mask = origin and Origin(*origin), mask and np.ndarray(mask[0], bool, mask[1])
        frames.payloads += [Payload(layout, data, metas[meta], origin, mask, rejected)] * size
        frames.numbers += counting(0, size)
    return frames


def _shortened(columns: Sequence[IntColumn]) -> tuple[IntColumn, ...]:
    starts, *others = columns
    for number, column in enumerate(others):
        if column == starts:
            others[number] = column[:0]
        elif column == column[:1] * len(column):
            others[number] = column[:1]
    return starts, *others


def _is_whole(payload: Payload) -> bool:
    return payload.layout is not NO_DATA and payload.origin is None and payload.mask is None


@functools.lru_cache(maxsize=4096)
def _table_of_one(layout: Layout) -> bytes:
    """Where bundles are small, most frames travel alone."""
    return _table(([Payload(layout, b"", None)], [1]), [1] * 5)


def _table(groups: Groups, lengths: list[int]) -> bytes:
    metas: dict[int, tuple[int, Any]] = {}  # By identity, since the pieces of a frame share theirs.
    described: list[list[Any]] = []
    last = None
    for payload, count in zip(*groups, strict=True):
        layout, meta, origin = payload.layout, payload.meta, payload.origin
        is_whole = _is_whole(payload)
        if is_whole and last and layout is last.layout and meta is last.meta:
            described[-1][0] += count
            continue
        number, _ = metas.setdefault(id(meta), (len(metas), meta))
        mask = None if payload.mask is None else (payload.mask.shape, payload.mask.tobytes())
        plain = encode_layout(layout), number, origin and tuple(origin), mask
        described.append([count, *plain, payload.rejected])
        last = payload if is_whole else None
    return primitives.encode(([meta for _, meta in metas.values()], described, lengths))


@functools.lru_cache(maxsize=4096)
def encode_layout(layout: Layout) -> bytes | None:
    if layout is NO_DATA:
        return None
    dtypes = tuple(map(dtype_to_plain, layout.dtypes))
    return primitives.encode((layout.names, dtypes, layout.shapes, layout.axis))


@functools.lru_cache(maxsize=4096)
def decode_layout(encoded: bytes | None) -> Layout:
    if encoded is None:
        return NO_DATA
    names, dtypes, shapes, axis = primitives.decode(encoded)
    return layout_of(names, tuple(map(np.dtype, dtypes)), shapes, axis)
