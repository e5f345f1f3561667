"""A stream's store as plain objects, for a batcher. It turns into built-in values to be pickled."""

from typing import Any

import numpy as np

from beam_dataflow.cutting.frame_columns import CheckedFrames, Origin, Payload
from beam_dataflow.cutting.layouts import NO_DATA, layout_of
from beam_dataflow.streaming.pending import BAGS, Role
from beam_dataflow.streaming.stored import Header

_MOST_IN_INBOX = 32


class MemoryStore:
    def __init__(self) -> None:
        self._header: Header | None = None
        self._inbox: list[CheckedFrames] = []
        self._bags: list[list[tuple[Role, CheckedFrames]]] = [[] for _ in range(BAGS)]

    def read_header(self) -> Header | None:
        return self._header

    def inbox_can_take(self, frames: CheckedFrames) -> bool:
        return len(self._inbox) < _MOST_IN_INBOX

    def write(self, header: Header, frames: CheckedFrames) -> None:
        self._header = header
        if frames:
            self._inbox.append(frames)

    def take_inbox(self) -> CheckedFrames:
        parts, self._header, self._inbox = self._inbox, None, []
        return CheckedFrames.concatenate(parts)

    def put(self, bag: int, frames: CheckedFrames, role: Role) -> None:
        self._bags[bag].append((role, frames))

    def take(self, bag: int) -> list[list[CheckedFrames]]:
        entries, self._bags[bag] = self._bags[bag], []
        return [[frames for own, frames in entries if own is role] for role in Role]

    def plain(self) -> tuple[Any, ...]:
        bags = [[(int(role), _plain(frames)) for role, frames in bag] for bag in self._bags]
        return self._header and self._header.plain(), list(map(_plain, self._inbox)), bags

    @staticmethod
    def of(plain: tuple[Any, ...]) -> "MemoryStore":
        store, (header, inbox, bags) = MemoryStore(), plain
        store._header, store._inbox = header and Header.of(header), list(map(_frames_of, inbox))
        store._bags = [[(Role(role), _frames_of(frames)) for role, frames in bag] for bag in bags]
        return store


def _plain(frames: CheckedFrames) -> list[tuple[Any, ...]]:
    plain = []
    for frame in frames:
        payload, layout, origin = frame.payload, frame.layout, frame.payload.origin
        dtypes = tuple(map(np.lib.format.dtype_to_descr, layout.dtypes))
        form = (layout.names, dtypes, layout.shapes, layout.axis) if frame.has_data else None
        others = payload.meta, origin and tuple(origin), payload.mask, payload.rejected
        plain.append((frame[:5], form, bytes(frame.data), *others))
    return plain


def _frames_of(plain: list[tuple[Any, ...]]) -> CheckedFrames:
    frames = []
    for numbers, form, data, meta, origin, mask, rejected in plain:
        layout = NO_DATA
        if form:
            names, dtypes, shapes, axis = form
            layout = layout_of(
                names, tuple(map(np.lib.format.descr_to_dtype, dtypes)), shapes, axis
            )
        payload = Payload(layout, data, meta, origin and Origin(*origin), mask, rejected)
        frames.append((*numbers, 0, payload))
    return CheckedFrames.of(frames)
