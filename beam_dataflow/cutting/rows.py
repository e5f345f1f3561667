"""The fast path of the check: a single frame that nothing is special about becomes one tuple.

Columns would cost such a frame several times as much. It stays a *row* until many can be turned
into columns at once, or its batch is joined.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import is_not, or_
from typing import Any

import numpy as np

from beam_dataflow.cutting.checker import Checker, Fault, Fields
from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, Payload, counting
from beam_dataflow.cutting.layouts import NO_DATA, Layout
from beam_dataflow.cutting.rule import NO_FLAGS
from beam_dataflow.frames import Frame
from beam_dataflow.times import MS, to_micros

#: Tests switch it off, and must then get the same results.
IS_ON = True

#: A whole frame with data and no mask: its stream's key, its start, end, seq, rank and Beam
#: timestamp, its layout, its meta and its bytes.
Row = tuple[bytes, int, int, int, int, int, Layout, Any, Any]

#: The seq of nearly every frame. This very object needs no check.
_ZERO = 0
_MOST_LAYOUTS = 1024


class RowChecker(Checker):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: Those that arrays have had, and that passed the check.
        self._known: dict[tuple[Any, ...], Layout] = {}

    def fields_of_row(self, frame: Frame) -> Fields | None:
        """None leaves the frame to ``check``. Otherwise the caller counts it."""
        data, start, end, flags = frame.data, frame.start_time, frame.end_time, frame.flags
        if (
            type(data) is np.ndarray
            and (layout := self._known.get((data.dtype, data.shape)))
            and (flags is _ZERO or flags is NO_FLAGS)
            and frame.seq is _ZERO
            and type(frame) is Frame
        ):
            start = start * MS if type(start) is int else to_micros(start)
            end = end * MS if type(end) is int else to_micros(end)
            if (
                start is not None
                and end is not None
                and self._earliest <= start <= end <= self._latest
                and end - start <= self._longest
                and not (self._split_grid and end > self._split_grid.end_of_window_at(start))
            ):
                return start, end, 0, 0, layout, data.tobytes()
        return self._in_full(frame) if IS_ON else None

    def _in_full(self, frame: Frame) -> Fields | None:
        try:
            start, end, _, _, layout, _ = fields = self._fields(frame)
        except Fault:
            return None
        has_mask = getattr(frame, "mask", None) is not None
        if layout is NO_DATA or has_mask or not self._stays_whole(start, end, layout):
            return None
        if (
            type(data := frame.data) is np.ndarray
            and data.size
            and len(self._known) < _MOST_LAYOUTS
        ):
            self._known[data.dtype, data.shape] = layout
        return fields


def row_of(key: bytes, frame: CheckedFrame) -> Row | None:
    payload = frame.payload
    if payload.layout is NO_DATA or payload.origin is not None or payload.mask is not None:
        return None
    # A view would keep all the other frames of its payload in memory.
    return key, *frame[:5], payload.layout, payload.meta, bytes(frame.data)


def frames_of(rows: Sequence[Row]) -> CheckedFrames:
    """Neighbours that are alike come to share one payload."""
    if not rows:
        return CheckedFrames()
    _, starts, ends, seqs, ranks, stamps, layouts, metas, data = zip(*rows, strict=True)
    position = array("q", starts), array("q", ends), array("q", seqs), array("q", ranks)
    frames = CheckedFrames((*position, array("q", stamps), array("q")))
    first, count = 0, len(rows)
    stops = [count]
    if layouts.count(layouts[0]) < count or any(map(is_not, metas, metas[1:])):
        differs = map(or_, map(is_not, layouts, layouts[1:]), map(is_not, metas, metas[1:]))
        stops = [*compress(range(1, count), differs), count]
    for stop in stops:
        payload = Payload(layouts[first], memoryview(b"".join(data[first:stop])), metas[first])
        frames.numbers += counting(0, stop - first)
        frames.payloads += [payload] * (stop - first)
        first = stop
    return frames


def frames_by_stream(rows: Iterable[Row]) -> dict[bytes, CheckedFrames]:
    streams: dict[bytes, list[Row]] = defaultdict(list)
    for row in rows:
        streams[row[0]].append(row)
    return {key: frames_of(own) for key, own in streams.items()}
