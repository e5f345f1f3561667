"""Checks each frame by itself, and puts it into the form that the cutter reads."""

import functools
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.block_columns import columns_of, part_of
from beam_dataflow.cutting.frame_columns import (
    MARKER_RANK,
    RANK_OF_FLAGS,
    Buffer,
    CheckedFrame,
    CheckedFrames,
    Payload,
    column_of,
    counting,
)
from beam_dataflow.cutting.grid import Grid, Times
from beam_dataflow.cutting.layouts import NO_DATA, Layout, Shape, layout_of
from beam_dataflow.cutting.masks import item_masks
from beam_dataflow.cutting.outcomes import EMPTY, EXTRA_PIECES, FRAMES_IN, REJECTED, Counts
from beam_dataflow.cutting.padding import padding_fault
from beam_dataflow.cutting.splitting import filled, split_at
from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.elements import plain_key, stream_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import (
    BEGINNING_OF_TIME,
    END_OF_TIME,
    MS,
    NEVER,
    SLACK,
    is_int,
    span_text,
    to_micros,
    to_millis,
)
from beam_dataflow.values import as_tensor

#: A frame that is set aside before it reaches the cutter.
Invalid = tuple[Frame, InvalidFrameError]
#: A frame's start, end, seq, rank, layout and bytes.
Fields = tuple[int, int, int, int, Layout, Buffer]
#: A smaller block is checked faster frame by frame.
SMALLEST_BLOCK = 8
#: The flags and the seq of nearly every frame. This very object needs no check.
_DEFAULT = 0


class Fault(Exception):
    """Ends a sentence that begins with the frame."""


class Checker:
    """Checks the frames of one transform's input, and counts what it sees.

    Producers refill their buffers, so it copies the bytes. ``copies=False`` spares it that where
    the arrays are contiguous, and will not change.
    """

    def __init__(self, settings: Settings, copies: bool = True) -> None:
        self.counts = Counts()
        self._settings = settings
        self._bytes_of: Callable[[np.ndarray], Buffer] = np.ndarray.tobytes if copies else _view
        grid = Grid(settings) if settings.by_clock else None
        # A frame's windows are known in advance, so it can be split before the stream is in order.
        self._split_grid = grid if settings.splits and not settings.hop else None
        # Its windows must lie in Beam's range too.
        margin = grid.length + (settings.fill_gaps or 0) * MS if grid else 0
        self._earliest, self._latest = BEGINNING_OF_TIME + margin, END_OF_TIME - margin
        self._longest = settings.max_duration * MS + SLACK if settings.max_duration else NEVER
        self._layout = functools.lru_cache(maxsize=1024)(self._checked_layout)

    def check(
        self, key: Any, value: Frame | FrameBlock, stamp: int, meta: Any
    ) -> tuple[CheckedFrames, list[Invalid]]:
        """Checks a frame or a block. The result, in no order, has this ``stamp`` and ``meta``."""
        frames = CheckedFrames()
        invalid: list[Invalid] = []
        others = [value] if isinstance(value, Frame) else value
        if isinstance(value, FrameBlock):
            frames, others = self._check_at_once(value, stamp, meta)
        for frame in others:
            pieces, faults = self.check_frame(key, frame, stamp, meta)
            invalid += faults
            for piece in pieces:
                frames.append(piece)
        return frames, invalid

    def check_frame(
        self, key: Any, frame: Frame, stamp: int, meta: Any
    ) -> tuple[Sequence[CheckedFrame], Sequence[Invalid]]:
        """Returns the frame or its pieces, and what is invalid: the frame, or some pieces."""
        self.counts[FRAMES_IN] += 1
        try:
            start, end, seq, rank, layout, data = self._fields(frame)
        except Fault as fault:
            return self._flags_of(frame, stamp, meta), [self._invalid(key, frame, fault)]
        if layout is NO_DATA and not rank:
            self.counts[EMPTY] += 1
            return (), ()
        checked = CheckedFrame(start, end, seq, rank, stamp, 0, Payload(layout, data, meta))
        if isinstance(frame, Batch) and layout is not NO_DATA:
            checked.payload.mask = item_masks(frame.mask, layout)
        if self._stays_whole(start, end, layout):
            return (checked,), ()
        valid, invalid = [], []
        for piece in self._pieces(checked):
            if piece.layout.nbytes <= self._settings.max_batch_bytes:
                valid.append(piece)
                continue
            rejected = frame if piece is checked else piece.to_frame()
            too_large = Fault(
                f"has {piece.layout.nbytes} bytes of data, more than a batch may have. Send "
                f"smaller frames, or raise max_batch_bytes ({self._settings.max_batch_bytes})."
            )
            invalid.append(self._invalid(key, rejected, too_large))
            valid += self._flags_of(rejected, stamp, meta)
        return valid, invalid

    def count_stranger(self) -> None:
        """Counts an element that is not a frame at all."""
        self.counts[FRAMES_IN] += 1
        self.counts[REJECTED] += 1

    # What is valid. The first three take one frame's times, or those of a whole block.

    def _is_in_range(self, start: Times, end: Times) -> Any:
        return (self._earliest <= start) & (start <= end) & (end <= self._latest)

    def _is_short_enough(self, start: Times, end: Times) -> Any:
        return end - start <= self._longest

    def _stays_whole(self, start: Times, end: Times, layout: Layout) -> Any:
        fits = layout.nbytes <= self._settings.max_batch_bytes
        return (
            fits & (end <= self._split_grid.end_of_window_at(start)) if self._split_grid else fits
        )

    def _checked_layout(
        self, names: tuple[Any, ...] | None, dtypes: tuple[np.dtype, ...], shapes: tuple[Shape, ...]
    ) -> Layout:
        if all(0 in shape for shape in shapes):
            return NO_DATA
        axis = self._settings.batch_dim
        for dtype, shape in zip(dtypes, shapes, strict=True):
            if dtype.hasobject:
                raise Fault(
                    f"has object data (dtype {dtype}). Give a numeric array, and put other "
                    "values in meta."
                )
            if axis >= len(shape):
                raise Fault(
                    f"has shape {shape}, which has no axis {axis} to concatenate along. "
                    "Lower batch_dim, or set it to -1 to stack."
                )
        layout = layout_of(names, dtypes, shapes, axis)
        if self._settings.counts_items and (fault := padding_fault(layout, self._settings)):
            raise Fault(fault)
        return layout

    # One frame.

    def _fields(self, frame: Frame) -> Fields:
        start, end = to_micros(frame.start_time), to_micros(frame.end_time)
        if start is None or end is None or not self._is_in_range(start, end):
            raise self._fault_of_times(start, end)
        rank, seq, data = frame.flags, frame.seq, frame.data
        if rank is not _DEFAULT:
            rank = _rank(rank)
        if seq is not _DEFAULT and not _is_seq(seq):
            raise Fault(f"has seq {seq!r}. Use an int that fits in 64 bits.")
        if type(data) is np.ndarray:
            layout, data = self._layout(None, (data.dtype,), (data.shape,)), self._bytes_of(data)
        else:
            layout, data = self._contents(data)
        if layout is NO_DATA:
            if self._settings.is_unbatched and not frame.is_marker:
                layout = _empty_layout(frame.data)
            elif frame.data is None and not rank and frame.is_marker:
                raise Fault(
                    "has neither data nor a flag. Give it data, or SEG or EOS for a marker."
                )
            else:
                return end, end, seq, MARKER_RANK + rank if rank else 0, NO_DATA, b""
        if not self._is_short_enough(start, end):
            raise Fault(
                f"is longer than max_duration ({self._settings.max_duration} ms). "
                "Send shorter frames, or raise max_duration."
            )
        return start, end, seq, rank, layout, data

    def _fault_of_times(self, start: int | None, end: int | None) -> Fault:
        if start is None or end is None:
            return Fault("has a time that is not a finite number. Give milliseconds or a datetime.")
        if start > end:
            return Fault("starts after it ends. Give start_time, then end_time (not a duration).")
        return Fault(
            f"lies outside Beam's range, {to_millis(self._earliest)} to "
            f"{to_millis(self._latest)} ms. Give milliseconds, not a finer unit."
        )

    def _contents(self, data: Any) -> tuple[Layout, Buffer]:
        names, arrays = _tensors(data)
        dtypes, shapes = tuple([a.dtype for a in arrays]), tuple([a.shape for a in arrays])
        return self._layout(names, dtypes, shapes), b"".join([a.tobytes() for a in arrays])

    def _pieces(self, frame: CheckedFrame) -> list[CheckedFrame]:
        if not self._split_grid:
            return [frame]
        pieces = []
        rest: CheckedFrame | None = frame
        while rest:
            piece, rest = split_at(rest, self._split_grid.end_of_window_at(rest.start))
            pieces.append(filled(piece, frame))
        self.counts[EXTRA_PIECES] += len(pieces) - 1
        return pieces

    def _flags_of(self, frame: Frame, stamp: int, meta: Any) -> list[CheckedFrame]:
        """The flags of an invalid frame still act, if it is clear where."""
        if not is_int(frame.flags) or frame.flags < 0 or not frame.flags & 3:
            return []
        start, end = to_micros(frame.start_time), to_micros(frame.end_time)
        if start is None or end is None or not self._is_in_range(start, end):
            return []
        rank = _rank(frame.flags & 3)
        if frame.is_marker:
            start, rank = end, MARKER_RANK + rank
        seq, payload = frame.seq if _is_seq(frame.seq) else 0, Payload(NO_DATA, b"", meta)
        payload.rejected = True
        return [CheckedFrame(start, end, seq, rank, stamp, 0, payload)]

    def _invalid(self, key: Any, frame: Frame, fault: Fault) -> Invalid:
        self.counts[REJECTED] += 1
        start, end = to_micros(frame.start_time), to_micros(frame.end_time)
        if start is None or end is None:
            span = f"[{frame.start_time!r}, {frame.end_time!r})"
        else:
            span = span_text(start, end)
        return frame, InvalidFrameError(f"{stream_text(key)}: frame {span} {fault}")

    # A block.

    def _check_at_once(
        self, block: FrameBlock, stamp: int, meta: Any
    ) -> tuple[CheckedFrames, FrameBlock | list[Frame]]:
        """Returns the frames that are valid and stay whole, and those to check one by one."""
        count = len(block)
        if count < SMALLEST_BLOCK or not (columns := columns_of(block)):
            return CheckedFrames(), block
        try:
            names, arrays = _tensors(block.data)
            dtypes, shapes = tuple(a.dtype for a in arrays), tuple(a.shape[1:] for a in arrays)
            layout, last_rank = self._layout(names, dtypes, shapes), _rank(block.flags)
        except Fault:
            return CheckedFrames(), block
        if layout is NO_DATA or not all(layout.sizes):
            return CheckedFrames(), block

        starts, ends, _ = columns
        ranks = array("q", [0]) * count
        ranks[-1] = last_rank
        own = ranks, array("q", [stamp]) * count, counting(0, count)
        payload = Payload(layout, self._bytes_in_rows(arrays), meta)
        frames = CheckedFrames([*map(column_of, columns), *own], [payload] * count)
        is_valid = self._is_in_range(starts, ends) & self._is_short_enough(starts, ends)
        is_valid &= self._stays_whole(starts, ends, layout)
        others: FrameBlock | list[Frame] = []
        if not is_valid.all():
            others = part_of(block, np.flatnonzero(~is_valid))
            frames = frames.take(np.flatnonzero(is_valid))
        self.counts[FRAMES_IN] += len(frames)
        return frames, others

    def _bytes_in_rows(self, arrays: list[np.ndarray]) -> Buffer:
        """A frame's tensors lie together."""
        if len(arrays) == 1:
            return self._bytes_of(arrays[0])
        parts = [np.frombuffer(a.tobytes(), np.uint8).reshape(len(a), -1) for a in arrays]
        return np.concatenate(parts, axis=1).ravel().data


def _view(array: np.ndarray) -> Buffer:
    return array.reshape(-1).view(np.uint8).data


def _empty_layout(data: Any) -> Layout:
    """That of an empty batch or result, which has nothing to join but is handed on."""
    names, arrays = _tensors([] if data is None else data)
    return layout_of(names, tuple(a.dtype for a in arrays), tuple(a.shape for a in arrays), STACK)


def _rank(flags: Any) -> int:
    if not is_int(flags) or not 0 <= flags <= 3:
        raise Fault(f"has flags {flags!r}. Use 0, FlowFlag.EOS (1), FlowFlag.SEG (2) or both.")
    return RANK_OF_FLAGS[flags]


def _is_seq(seq: Any) -> bool:
    return is_int(seq) and -NEVER <= seq <= NEVER


def _tensors(data: Any) -> tuple[tuple[Any, ...] | None, list[np.ndarray]]:
    try:
        if isinstance(data, Mapping):
            names = tuple(sorted(map(plain_key, data), key=repr))
            return names, [as_tensor(data[name]) for name in names]
        return None, [] if data is None else [as_tensor(data)]
    except (TypeError, ValueError, RuntimeError) as error:
        raise Fault(
            f"has data that numpy cannot make an array of ({error}). Give an array."
        ) from None
