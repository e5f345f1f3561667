"""Checks frames, and packs those of one bundle that go to the same place into one element.

Beam's Python cost is per element, and far above that of copying a small frame. Everything after
this step pays for each parcel instead.
"""

import functools
import operator
import struct
import time
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.utils.windowed_value import WindowedValue, create

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.frame_columns import (
    FRAME_BYTES,
    NO_FRAMES,
    CheckedFrames,
    column_of,
    failing_neighbours,
)
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.outcomes import FRAMES_IN
from beam_dataflow.cutting.rows import Row, RowChecker, frames_of
from beam_dataflow.elements import key_and_frame, keyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.lateness import stamped_start
from beam_dataflow.times import (
    BEGINNING_OF_TIME,
    LAST_ALARM,
    LAST_STAMP,
    MS,
    NEVER,
    span_text,
    to_millis,
)
from beam_dataflow.transforms.encoding.frame_bytes import (
    PART_BYTES,
    encode_frames,
    in_parts,
    primitives,
)
from beam_dataflow.transforms.encoding.keys import Keys, shard_key
from beam_dataflow.transforms.encoding.parcels import Parcel, encode_rows
from beam_dataflow.transforms.steps.keeper import Nudger
from beam_dataflow.transforms.steps.metrics import observe, report
from beam_dataflow.transforms.steps.rejecting import set_aside
from beam_dataflow.transforms.steps.windowing import GLOBAL
from beam_dataflow.warning import Warner

#: The most data that one worker thread holds back.
HELD_BYTES = 32 * 2**20
#: With this much for each stream a parcel gains nothing from waiting, and leaves while its bytes
#: are in the CPU's cache.
FULL_BYTES = 120 * 2**10
#: Where bounded streams share their groups, there are so many.
SHARED_GROUPS = 64

_SECTION = struct.Struct(">q")
_IMMUTABLE = frozenset((type(None), bool, int, float, str, bytes))
#: Keys of these types are equal only if their bytes are.
_NAMES = frozenset((str, int))
_MANY_STREAMS = 20
_AN_HOUR = 3_600_000 * MS


class _OpenParcel:
    """The frames that wait to go to one address."""

    __slots__ = ("keys", "keys_of_others", "others", "rows", "size")

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.others = NO_FRAMES
        #: Those of all its streams, in the order of their first frames.
        self.keys: dict[bytes, None] = {}
        #: Each has so many of the other frames.
        self.keys_of_others: list[tuple[bytes, int]] = []
        #: About how many bytes they all have.
        self.size = 0

    def __len__(self) -> int:
        return len(self.rows) + len(self.others)

    def add_others(self, key: bytes, frames: CheckedFrames) -> None:
        self.others = self.others or CheckedFrames()
        self.others.extend(frames)
        self.keys_of_others.append((key, len(frames)))

    def to_parcel(self) -> Parcel:
        frames = frames_of(self.rows) + self.others
        if len(self.keys) == 1:
            return Parcel(frames, list(self.keys), [len(frames)])
        numbers = {key: number for number, key in enumerate(self.keys)}
        streams = array("q", [numbers[row[0]] for row in self.rows])
        for key, count in self.keys_of_others:
            streams += array("q", [numbers[key]]) * count
        if failing_neighbours(operator.le, streams):
            frames = frames.take(np.argsort(streams, kind="stable"))
        return Parcel(frames, list(self.keys), np.bincount(streams).tolist())


class _Pack(beam.DoFn):
    """Gives ``(address, frames as bytes)``. The address is the key of a group or of some state."""

    #: If it is set, each of its sections of a stream has an address of its own.
    _grid: Grid | None = None

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def setup(self) -> None:
        self._checker = RowChecker(self._settings)
        self._route = functools.lru_cache(maxsize=2**16)(self._find_route)

    def start_bundle(self) -> None:
        self._checker.counts.clear()
        self._open: dict[bytes, _OpenParcel] = defaultdict(_OpenParcel)
        self._held_bytes = 0

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._flush()
        report(self._checker.counts)

    def _add(self, element: Any, stamp: int) -> Iterable[Any]:
        try:
            key, value = key_and_frame(element)
        except InvalidFrameError as error:
            self._checker.count_stranger()
            return [self._set_aside(element, error)]
        name = key if type(key) in _NAMES else self._keys.encode(key)
        meta = value.meta if type(value.meta) in _IMMUTABLE else _copy_of(value.meta)
        if isinstance(value, Frame) and (fields := self._checker.fields_of_row(value)):
            start, end, seq, rank, layout, data = fields
            address, stream = self._route(name, self._grid.section_of(start) if self._grid else 0)
            parcel = self._open[address]
            parcel.rows.append((stream, start, end, seq, rank, stamp, layout, meta, data))
            return self._grow(address, parcel, stream, len(data) + FRAME_BYTES)

        frames, invalid = self._checker.check(key, value, stamp, meta)
        outputs = [self._set_aside(keyed(key, frame), fault) for frame, fault in invalid]
        if frames and isinstance(value, FrameBlock):
            self._stamp_rows(frames)
        for section, part in self._in_sections(frames) if frames else ():
            address, stream = self._route(name, section)
            self._open[address].add_others(stream, part)
            outputs += self._grow(address, self._open[address], stream, part.size())
        return outputs

    def _grow(self, address: bytes, parcel: _OpenParcel, key: bytes, size: int) -> Iterable[Any]:
        """Takes note of what has been added to a parcel, and sends what is full."""
        parcel.keys[key] = None
        parcel.size += size
        self._held_bytes += size
        if parcel.size >= FULL_BYTES * len(parcel.keys):
            return self._close(address)
        return self._flush() if self._held_bytes > HELD_BYTES else ()

    def _flush(self) -> Iterator[Any]:
        for address in list(self._open):
            yield from self._close(address)

    def _close(self, address: bytes) -> Iterable[Any]:
        parcel = self._open.pop(address)
        self._held_bytes -= parcel.size
        self._checker.counts[FRAMES_IN] += len(parcel.rows)
        return self._send(address, parcel)

    def _set_aside(self, element: Any, error: InvalidFrameError) -> Any:
        keeps = self._keeps_rejected
        return set_aside(_copy_of(element) if keeps else element, error, keeps)

    def _find_route(self, name: str | int | bytes, section: int) -> tuple[bytes, bytes]:
        """Takes a stream's key if that is a str or an int, and else its bytes."""
        key = name if type(name) is bytes else self._keys.encode(name)
        return self._address(key, section), key

    def _in_sections(self, frames: CheckedFrames) -> Iterable[tuple[int, CheckedFrames]]:
        if not (grid := self._grid):
            return [(0, frames)]
        if failing_neighbours(operator.le, frames.starts):
            frames = frames.take(np.argsort(frames.starts, kind="stable"))
        edges = [0, *failing_neighbours(grid.share_a_section, frames.starts), len(frames)]
        return [(grid.section_of(frames.starts[a]), frames.slice(a, b)) for a, b in pairwise(edges)]

    def _stamp_rows(self, block: CheckedFrames) -> None:
        """May give a block's frames other stamps than the block's own."""

    def _address(self, key: bytes, section: int) -> bytes:
        raise NotImplementedError

    def _send(self, address: bytes, parcel: _OpenParcel) -> Iterable[Any]:
        raise NotImplementedError


class PackGroups(_Pack):
    """For bounded input.

    Args:
        in_sections: Spread a long stream over several groups. No batch may lie in two sections.
        shares_groups: Put many streams into one group. That is much faster for short streams, but
            a group's size then grows with the job's.
    """

    def __init__(self, *arguments: Any, in_sections: bool, shares_groups: bool) -> None:
        super().__init__(*arguments)
        self._grid = Grid(self._settings) if in_sections else None
        self._shares_groups = shares_groups

    def process(self, element: Any) -> Iterable[Any]:
        return self._add(element, BEGINNING_OF_TIME)

    def _address(self, key: bytes, section: int) -> bytes:
        address = address_of(key, section)
        return b"%d" % (zlib.crc32(address) % SHARED_GROUPS) if self._shares_groups else address

    def _send(self, address: bytes, parcel: _OpenParcel) -> Iterable[Any]:
        # Prism keeps watermarks on bounded input too. This stamp holds the watermark back until
        # the batches are in their windows.
        parts = parcel.to_parcel().encode(parcel.size)
        return (create((address, part), BEGINNING_OF_TIME, GLOBAL) for part in parts)


class PackLive(_Pack):
    """Keeps each frame's Beam timestamp, and stamps an element with the earliest in it.

    With shards it gives parcels. Without, the address is a stream's key, and its frames go bare.
    """

    def __init__(self, *arguments: Any, num_shards: int | None, is_unbounded: bool = True) -> None:
        super().__init__(*arguments)
        self._is_unbounded, self._by_clock = is_unbounded, self._settings.by_clock
        self._num_shards, self._warner, self._nudger = num_shards, Warner(), Nudger()

    def start_bundle(self) -> None:
        super().start_bundle()
        #: The earliest time of the bundle that the watermark is compared with.
        self._oldest = NEVER

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from super().finish_bundle()
        if self._is_unbounded and self._oldest < LAST_STAMP:
            observe("frame_lag_ms", round(1000 * time.time()) - self._oldest // MS)

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Iterable[Any]:
        # Asking for the timestamp would have Beam build a slow object for each frame.
        return self._add(element, whole.timestamp_micros)

    def _address(self, key: bytes, section: int) -> bytes:
        return shard_key(key, self._num_shards) if self._num_shards else key

    def _stamp_rows(self, block: CheckedFrames) -> None:
        settings = self._settings
        has_own_windows = settings.time_window > 0 and not settings.by_clock
        if settings.max_gap or settings.timeout or has_own_windows:
            # Deadlines count from a frame's timestamp, and the block's is only its first frame's.
            starts, stamp = np.frombuffer(block.starts, np.int64), block.stamps[0]
            first = stamped_start(starts, stamp)
            last = max(min(first + LAST_ALARM - stamp, NEVER), first)
            block.stamps = column_of(starts.clip(first, last) - first + stamp)

    def _flush(self) -> Iterator[Any]:
        streams = 0 if self._num_shards else len(self._open)
        if streams >= _MANY_STREAMS and sum(map(len, self._open.values())) <= 2 * streams:
            self._warner.once(
                "A bundle has %d streams with a frame or two each, and each costs a round trip "
                "for its state. Give TimeBatch num_shards, which is many times faster for that.",
                streams,
            )
        return super()._flush()

    def _send(self, address: bytes, parcel: _OpenParcel) -> Iterable[Any]:
        rows, size, parts = parcel.rows, parcel.size, list[bytes]()
        if self._num_shards and not parcel.others.payloads and size <= PART_BYTES:
            starts: Sequence[int] = [row[1] for row in rows]
            stamps: Sequence[int] = [row[5] for row in rows]
            parts.append(encode_rows(rows))
        else:
            frames = (whole := parcel.to_parcel()).frames
            starts, stamps = frames.starts, frames.stamps
            parts += (
                whole.encode(size)
                if self._num_shards
                else map(encode_frames, in_parts(frames, size))
            )
        stamp = min(stamps)
        self._oldest = min(self._oldest, min(starts) if self._by_clock else stamp)
        if self._by_clock and max(starts) - stamp > _AN_HOUR:
            self._warn_of_frames_ahead(parcel.to_parcel().frames)
        yield from self._nudger.before_parcel(stamp, next(iter(parcel.keys)))
        for part in parts:
            yield create((address, part), stamp, GLOBAL)

    def _warn_of_frames_ahead(self, frames: CheckedFrames) -> None:
        for frame in frames:
            # Bounded input that is streamed may have no timestamps.
            if frame.start - _AN_HOUR > frame.stamp > BEGINNING_OF_TIME:
                self._warner.once(
                    "A frame %s is over an hour ahead of its Beam timestamp (%s ms), and will "
                    "wait for the watermark. Are its times in another unit than milliseconds?",
                    *(span_text(frame.start, frame.end), to_millis(frame.stamp)),
                )
                return


def address_of(key: bytes, section: int) -> bytes:
    """The key of a group that has one section of one stream."""
    return key + _SECTION.pack(section)


def key_and_section(address: bytes) -> tuple[bytes, int]:
    [section] = _SECTION.unpack(address[-_SECTION.size :])
    return address[: -_SECTION.size], section


def _copy_of(value: Any) -> Any:
    """A producer may change a frame's buffer or its meta once the frame has been taken."""
    if type(value) is dict and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return primitives.decode(primitives.encode(value))
