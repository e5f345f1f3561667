"""Checks each frame by itself and turns it into rows."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.columns import FEWEST, Columns
from beam_dataflow.cutting.layouts import Layout, Shape, layout_of
from beam_dataflow.cutting.masks import item_masks
from beam_dataflow.cutting.outcomes import EMPTY, EXTRA_PIECES, FRAMES_IN, REJECTED, Counts
from beam_dataflow.cutting.padding import padding_fault
from beam_dataflow.cutting.rows import MARKER_RANK, RANK_OF_FLAGS, Row, new_row
from beam_dataflow.cutting.splitting import filled, split_at
from beam_dataflow.cutting.vectors import micros_of, plain_array
from beam_dataflow.cutting.windows import Windows
from beam_dataflow.elements import plain_key, stream_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Batch, FlowFlag, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import (
    BEGINNING_OF_TIME,
    END_OF_TIME,
    MS,
    NEVER,
    is_int,
    span_text,
    to_micros,
    to_millis,
)
from beam_dataflow.values import as_tensor

#: A frame that is set aside before it reaches the cutter.
Invalid = tuple[Frame, InvalidFrameError]
_FLAG_TYPES = (int, FlowFlag)


class Checked(NamedTuple):
    rows: list[Row]
    columns: list[Columns]
    invalid: list[Invalid]

    def all_rows(self) -> list[Row]:
        return self.rows + [row for each in self.columns for row in each.rows()]


class _Fault(Exception):
    """Ends a sentence that begins with the frame."""


class Checker:
    """Turns frames into rows, and counts what it sees.

    Producers refill their buffers, so it copies the bytes. ``copies=False`` spares it that where
    the arrays are contiguous, and will not change.
    """

    def __init__(self, settings: Settings, copies: bool = True) -> None:
        self._bytes_of: Any = ndarray.tobytes if copies else lambda array: array.data.cast("B")
        self.counts = Counts()
        self._settings = settings
        self._windows = Windows(settings)
        # Clock windows are known in advance, so such frames can be split before they are in order.
        self._splits = settings.by_clock and settings.splits and not settings.hop
        margin = self._windows.length if settings.by_clock else 0
        self._earliest, self._latest = BEGINNING_OF_TIME + margin, END_OF_TIME - margin
        self._longest = settings.max_duration * MS if settings.max_duration else NEVER
        self._layout = functools.lru_cache(maxsize=1024)(self._checked_layout)
        #: The dtype, shape and layout of the last plain frame.
        self._last: tuple[Any, Any, Any] = None, None, None

    def plain_row(self, frame: Frame, stamp: int, meta: Any) -> Row | None:
        """The fast path: the row of a valid frame that is one whole array. None for any other."""
        data = frame.data
        if type(data) is not ndarray or (type(frame) is not Frame and _mask_of(frame) is not None):
            return None
        dtype, shape, layout = self._last
        if data.dtype is not dtype or data.shape != shape:
            layout = self._plain_layout(data)
        flags, seq = frame.flags, frame.seq
        if layout is None or type(flags) not in _FLAG_TYPES or not 0 <= flags <= 3:
            return None
        if type(seq) is not int or (seq and not _is_seq(seq)):
            return None
        start: Any = frame.start_time
        end: Any = frame.end_time
        if type(start) is int is type(end):
            start, end = start * MS, end * MS
        elif (start := to_micros(start)) is None or (end := to_micros(end)) is None:
            return None
        if not self._earliest <= start <= end <= self._latest or end - start > self._longest:
            return None
        if self._splits and end > self._windows.opened_by(start) + self._windows.length:
            return None
        self.counts[FRAMES_IN] += 1
        rank = RANK_OF_FLAGS[flags]
        fields = start, end, seq, rank, stamp, layout, self._bytes_of(data), meta, None, False, None
        return new_row(Row, fields)

    def _plain_layout(self, array: np.ndarray) -> Layout | None:
        layout = None
        if 0 < array.nbytes <= self._settings.max_batch_bytes:
            with contextlib.suppress(_Fault):
                layout = self._layout(None, (array.dtype,), (array.shape,))
        self._last = array.dtype, array.shape, layout
        return layout

    def check(self, key: Any, frame: Frame, stamp: int = 0) -> tuple[list[Row], list[Invalid]]:
        """Returns the frame's rows, and what is invalid: the frame, or some of its pieces."""
        if row := self.plain_row(frame, stamp, frame.meta):
            return [row], []
        self.counts[FRAMES_IN] += 1
        try:
            row = self._row(frame, stamp)
        except _Fault as fault:
            return self._what_remains(frame, stamp), [self._invalid(key, frame, fault)]
        if row is None:
            self.counts[EMPTY] += 1
            return [], []
        rows, invalid = [], []
        for piece in self._pieces(row):
            if piece.layout is None or piece.layout.nbytes <= self._settings.max_batch_bytes:
                rows.append(piece)
                continue
            rejected = frame if piece is row else piece.to_frame()
            invalid.append(self._invalid(key, rejected, self._too_large(piece.layout)))
            rows += self._what_remains(rejected, stamp)
        return rows, invalid

    def check_any(self, key: Any, value: Frame | FrameBlock, stamp: int = 0) -> Checked:
        """Checks a frame or a block. A block's plain frames stay columns."""
        checked = Checked([], [], [])
        frames: Iterable[Frame] = [value] if isinstance(value, Frame) else value
        if isinstance(value, FrameBlock) and (columns := self._columns(value, stamp)):
            starts, ends, _, _, _ = columns.numbers
            plain = (self._earliest <= starts) & (starts <= ends) & (ends <= self._latest)
            plain &= ends - starts <= self._longest
            if self._splits:
                plain &= ends <= self._windows.opened_by(starts) + self._windows.length
            if not plain.all():
                columns, frames = columns.select(np.flatnonzero(plain)), compress(value, ~plain)
            else:
                frames = []
            self.counts[FRAMES_IN] += len(columns)
            checked.columns.extend([columns] if columns else [])
        for frame in frames:
            rows, invalid = self.check(key, frame, stamp)
            checked.rows.extend(rows)
            checked.invalid.extend(invalid)
        return checked

    def _columns(self, block: FrameBlock, stamp: int) -> Columns | None:
        """A block with its times unchecked. None if only its single frames can be judged."""
        count = len(block)
        if count < FEWEST or not is_int(block.flags) or not 0 <= block.flags <= 3:
            return None
        tensors = block.data.values() if isinstance(block.data, Mapping) else [block.data]
        seqs = np.zeros(count, int) if block.seqs is None else plain_array(block.seqs)
        starts, ends = (micros_of(plain_array(t)) for t in (block.start_times, block.end_times))
        if {type(each) for each in tensors} != {ndarray} or starts is None or ends is None:
            return None
        if seqs is None or seqs.dtype.kind != "i" or seqs.min() < -NEVER:
            return None
        try:
            names, arrays = _tensors(block.data)
            layout = self._layout(
                names, tuple(a.dtype for a in arrays), tuple(a.shape[1:] for a in arrays)
            )
        except _Fault:
            return None
        if not all(layout.sizes) or layout.nbytes > self._settings.max_batch_bytes:
            return None
        numbers = np.zeros((5, count), np.int64)
        numbers[0], numbers[1], numbers[2], numbers[4] = starts, ends, seqs, stamp
        numbers[3, -1] = RANK_OF_FLAGS[block.flags]
        parts = [
            np.frombuffer(self._bytes_of(array), np.uint8).reshape(count, -1) for array in arrays
        ]
        data = np.concatenate(parts, axis=1) if parts[1:] else parts[0]
        return Columns(numbers, layout, data, [block.meta] * count)

    def count_stranger(self) -> None:
        """Counts an element that is not a frame at all."""
        self.counts[FRAMES_IN] += 1
        self.counts[REJECTED] += 1

    def _row(self, frame: Frame, stamp: int) -> Row | None:
        start, end = self._span(frame)
        flags, seq = frame.flags, frame.seq
        if not is_int(flags) or not 0 <= flags <= 3:
            raise _Fault(f"has flags {flags!r}. Use 0, FlowFlag.EOS (1), FlowFlag.SEG (2) or both.")
        if not _is_seq(seq):
            raise _Fault(f"has seq {seq!r}. Use an int that fits in 64 bits.")
        if frame.data is None and not flags:
            raise _Fault("has neither data nor a flag. Give it data, or SEG or EOS for a marker.")
        rank = RANK_OF_FLAGS[flags]
        names, arrays = _tensors(frame.data)
        if not any(array.size for array in arrays):
            marker = Row(end, end, int(seq), MARKER_RANK + rank, stamp, None, b"", frame.meta)
            return marker if flags else None
        layout = self._layout(
            names,
            tuple([array.dtype for array in arrays]),
            tuple([array.shape for array in arrays]),
        )
        if end - start > self._longest + 1:
            raise _Fault(
                f"is longer than max_duration ({self._settings.max_duration} ms). "
                "Send shorter frames, or raise max_duration."
            )
        data = b"".join([array.tobytes() for array in arrays])
        mask = item_masks(_mask_of(frame), layout)
        return Row(start, end, int(seq), rank, stamp, layout, data, frame.meta, mask=mask)

    def _span(self, frame: Frame) -> tuple[int, int]:
        start, end = to_micros(frame.start_time), to_micros(frame.end_time)
        if start is None or end is None:
            raise _Fault("has a time that is not a finite number. Give milliseconds or a datetime.")
        if start > end:
            raise _Fault("starts after it ends. Give start_time, then end_time (not a duration).")
        if start < self._earliest or end > self._latest:
            raise _Fault(
                f"lies outside Beam's range, {to_millis(self._earliest)} to "
                f"{to_millis(self._latest)} ms. Give milliseconds, not a finer unit."
            )
        return start, end

    def _checked_layout(
        self, names: tuple[Any, ...] | None, dtypes: tuple[np.dtype, ...], shapes: tuple[Shape, ...]
    ) -> Layout:
        axis = self._settings.batch_dim
        for dtype, shape in zip(dtypes, shapes, strict=True):
            if dtype.hasobject:
                raise _Fault(
                    f"has object data (dtype {dtype}). Give a numeric array, and put other "
                    "values in meta."
                )
            if axis >= len(shape):
                raise _Fault(
                    f"has shape {shape}, which has no axis {axis} to concatenate along. "
                    "Lower batch_dim, or set it to -1 to stack."
                )
        layout = layout_of(names, dtypes, shapes, axis)
        if self._settings.counts_items and (fault := padding_fault(layout, self._settings)):
            raise _Fault(fault)
        return layout

    def _too_large(self, layout: Layout) -> _Fault:
        return _Fault(
            f"has {layout.nbytes} bytes of data, more than a batch may have. Send smaller frames, "
            f"or raise max_batch_bytes ({self._settings.max_batch_bytes})."
        )

    def _pieces(self, row: Row) -> list[Row]:
        if not self._splits or row.layout is None:
            return [row]
        pieces = []
        rest: Row | None = row
        while rest is not None:
            piece, rest = split_at(rest, self._windows.opened_by(rest.start) + self._windows.length)
            pieces.append(filled(piece, row))
        self.counts[EXTRA_PIECES] += len(pieces) - 1
        return pieces

    def _what_remains(self, frame: Frame, stamp: int) -> list[Row]:
        """The flags of an invalid frame still act, if it is clear where."""
        if not is_int(frame.flags) or frame.flags < 0 or not frame.flags & 3:
            return []
        try:
            start, end = self._span(frame)
        except _Fault:
            return []
        rank = RANK_OF_FLAGS[frame.flags & 3]
        if frame.is_marker:
            start, rank = end, MARKER_RANK + rank
        seq = int(frame.seq) if _is_seq(frame.seq) else 0
        return [Row(start, end, seq, rank, stamp, None, b"", frame.meta, rejected=True)]

    def _invalid(self, key: Any, frame: Frame, fault: _Fault) -> Invalid:
        self.counts[REJECTED] += 1
        start, end = to_micros(frame.start_time), to_micros(frame.end_time)
        if start is None or end is None:
            span = f"[{frame.start_time!r}, {frame.end_time!r})"
        else:
            span = span_text(start, end)
        return frame, InvalidFrameError(f"{stream_text(key)}: frame {span} {fault}")


def _mask_of(frame: Frame) -> Any:
    return frame.mask if isinstance(frame, Batch) else None


def _is_seq(seq: Any) -> bool:
    return is_int(seq) and -NEVER <= seq <= NEVER


def _tensors(data: Any) -> tuple[tuple[Any, ...] | None, list[np.ndarray]]:
    try:
        if isinstance(data, Mapping):
            names = tuple(sorted(map(plain_key, data), key=repr))
            return names, [as_tensor(data[name]) for name in names]
        return None, [] if data is None else [as_tensor(data)]
    except (TypeError, ValueError, RuntimeError) as error:
        raise _Fault(
            f"has data that numpy cannot make an array of ({error}). Give an array."
        ) from None
