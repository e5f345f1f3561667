"""Collects frames that come one by one, and turns them into columns all at once."""

import struct
from array import array
from typing import Any

from beam_dataflow.cutting.checked import Buffer, CheckedFrames, Payload, counting
from beam_dataflow.cutting.layouts import Layout

#: Takes a frame's start, end, seq, rank and stamp.
pack_numbers = struct.Struct("5q").pack


class Collector:
    """For whole frames without a mask. Neighbours that are alike come to share one payload.

    Until then a frame is only bytes. Any other object for each would keep the garbage collector
    busy, at about the cost of checking the frame.
    """

    __slots__ = ("_data", "_groups", "_layout", "_meta", "_numbers")

    def __init__(self) -> None:
        self._numbers = bytearray()
        self._groups: list[tuple[Layout, Any, list[Buffer]]] = []
        #: Those of the last group.
        self._layout: Layout | None = None
        self._meta: Any = None
        self._data: list[Buffer] = []

    def add(self, numbers: bytes, data: Buffer, layout: Layout, meta: Any) -> None:
        if layout is not self._layout or meta is not self._meta:
            self._layout, self._meta, self._data = layout, meta, []
            self._groups.append((layout, meta, self._data))
        self._numbers += numbers
        self._data.append(data)

    def frames(self) -> CheckedFrames:
        numbers = array("q", self._numbers)
        position = numbers[0::5], numbers[1::5], numbers[2::5], numbers[3::5]
        frames = CheckedFrames((*position, numbers[4::5], array("q")))
        for layout, meta, data in self._groups:
            frames.numbers += counting(0, len(data))
            frames.payloads += [Payload(layout, memoryview(b"".join(data)), meta)] * len(data)
        return frames
