"""Checks frames and packs those of one bundle into runs.

Beam's Python cost is per element, and far above that of copying a small frame. Everything after
this step pays for each run instead.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.cutting.checking import Checker
from beam_dataflow.cutting.rows import Row, stamp_of
from beam_dataflow.elements import key_and_frame, keyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, SLACK
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.runs import ROW_BYTES, encode_runs, primitives, size_of
from beam_dataflow.transforms.steps.counters import report
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import GLOBAL, in_global_window

#: The most data that one worker thread holds back.
HELD_BYTES = 32 * 2**20
#: A run of this size gains nothing from waiting, and leaves while its bytes are in the CPU's cache.
FULL_RUN_BYTES = 120 * 2**10
#: Bounded clock windows are grouped in stretches of about this length, to spread long streams.
SHARD_TIME = 4000 * MS
SHARD = struct.Struct(">q")

_IMMUTABLE = frozenset((type(None), bool, int, float, str, bytes))
_OWN_NAMES = (str, int)
#: What a held row takes in memory beside its data.
_ROW_OVERHEAD = 256
_BEGINNING = Timestamp(micros=BEGINNING_OF_TIME)


def pack(
    frames: beam.PCollection,
    settings: Settings,
    keys: Keys,
    keeps_rejected: bool,
    streaming: bool,
    sharded: bool = True,
    suffix: str = "",
) -> list[beam.PCollection]:
    """Returns the runs and the dead letters. ``suffix`` ends the names of the steps."""
    arguments = settings, keys, keeps_rejected
    fn = _PackStreaming(*arguments) if streaming else _PackBounded(*arguments, sharded)
    frames = in_global_window(frames, f"DiscardWindows{suffix}")
    return split_outputs(frames, f"Pack{suffix}", beam.ParDo(fn), tuple[bytes, bytes])


class _Pack(beam.DoFn):
    """Gives ``(key bytes, run)``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def setup(self) -> None:
        self._checker = Checker(self._settings)
        self._plain_row = self._checker.plain_row

    def start_bundle(self) -> None:
        self._checker.counts.clear()
        #: By the stream's name: its key if that is a str or an int, or else its key's bytes.
        self._held: dict[Any, list[Row]] = defaultdict(list)
        self._held_bytes = 0

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._flush()
        report(self._checker.counts)

    def _add(self, element: Any, stamp: int) -> Iterable[Any] | None:
        # This runs for every frame, so the usual case comes first and calls little.
        try:
            key, frame = key_and_frame(element)
        except InvalidFrameError as error:
            self._checker.count_stranger()
            return [self._reject(element, error)]
        name = key if type(key) in _OWN_NAMES else self._keys.encode(key)
        meta = frame.meta if type(frame.meta) in _IMMUTABLE else _copy_of(frame.meta)
        if not (row := self._plain_row(frame, stamp, meta)):
            return self._add_any(key, name, frame, stamp, meta)
        rows, size = self._held[name], len(row.data) + _ROW_OVERHEAD
        rows.append(row)
        self._held_bytes += size
        if len(rows) * size >= FULL_RUN_BYTES:
            return self._release(name)
        return self._flush() if self._held_bytes > HELD_BYTES else None

    def _add_any(self, key: Any, name: Any, frame: Frame, stamp: int, meta: Any) -> Iterable[Any]:
        rows, invalid = self._checker.check(key, frame, stamp)
        outputs = [self._reject(keyed(key, piece), error) for piece, error in invalid]
        if meta is not frame.meta:
            rows = [row._replace(meta=meta) for row in rows]
        if rows:
            self._held[name] += rows
            self._held_bytes += _footprint(rows)
        if self._held_bytes > HELD_BYTES:
            outputs += self._flush()
        return outputs

    def _reject(self, element: Any, error: InvalidFrameError) -> Any:
        keeps = self._keeps_rejected
        return set_aside(_copy_of(element) if keeps else element, error, keeps)

    def _flush(self) -> Iterator[WindowedValue]:
        for name in list(self._held):
            yield from self._release(name)

    def _release(self, name: Any) -> Iterator[WindowedValue]:
        rows = self._held.pop(name)
        self._held_bytes -= _footprint(rows)
        return self._runs(name if type(name) is bytes else self._keys.encode(name), rows)

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        raise NotImplementedError


class _PackBounded(_Pack):
    """Adds a shard number to each key: rows of different shards never share a batch."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool, sharded: bool) -> None:
        super().__init__(settings, keys, keeps_rejected)
        self._sharded = sharded and settings.by_clock and not settings.hop

    def process(self, element: Any) -> Iterable[Any] | None:
        return self._add(element, BEGINNING_OF_TIME)

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        shards: dict[int, list[Row]] = {0: rows}
        if self._sharded:
            window = self._settings.time_window * MS
            length = max(SHARD_TIME // window, 1) * window
            shards = defaultdict(list)
            for row in rows:
                shards[(row.start + SLACK) // length].append(row)
        for shard, part in shards.items():
            for run in encode_runs(part):
                # Prism keeps watermarks on bounded input too. This stamp holds the watermark
                # back until the batches are in their windows.
                yield WindowedValue((key + SHARD.pack(shard), run), _BEGINNING, GLOBAL)


class _PackStreaming(_Pack):
    """Keeps each frame's Beam timestamp, and stamps a run with the earliest in it."""

    def process(
        self, element: Any, timestamp: Timestamp = beam.DoFn.TimestampParam
    ) -> Iterable[Any] | None:
        return self._add(element, timestamp.micros)

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        earliest = Timestamp(micros=min(map(stamp_of, rows)))
        for run in encode_runs(rows):
            yield WindowedValue((key, run), earliest, GLOBAL)


def _copy_of(value: Any) -> Any:
    """A producer may change a frame's buffer or its meta once the frame has been taken."""
    if type(value) is dict and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return primitives.decode(primitives.encode(value))


def _footprint(rows: list[Row]) -> int:
    return size_of(rows) + (_ROW_OVERHEAD - ROW_BYTES) * len(rows)
