"""Checks frames and packs those of one bundle into runs.

Beam's Python cost is per element, and far above that of copying a small frame. Everything after
this step pays for each run instead.
"""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.utils.windowed_value import WindowedValue, create

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.checking import Checker
from beam_dataflow.cutting.columns import Columns
from beam_dataflow.cutting.rows import ROW_BYTES, Row, size_of, stamp_of, start_of
from beam_dataflow.elements import key_and_frame, keyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS, SLACK, span_text, to_millis
from beam_dataflow.transforms.state.keys import Keys, shard_key
from beam_dataflow.transforms.state.parcels import encode_parcels
from beam_dataflow.transforms.state.runs import encode_columns, encode_runs, primitives
from beam_dataflow.transforms.steps.counters import report
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import GLOBAL, in_global_window

#: The most data that one worker thread holds back.
HELD_BYTES = 32 * 2**20
#: A run of this size gains nothing from waiting, and leaves while its bytes are in the CPU's cache.
FULL_RUN_BYTES = 120 * 2**10
#: Bounded clock windows are grouped in spans of about this length, to spread long streams.
SPAN_TIME = 4000 * MS
SPAN = struct.Struct(">q")

_IMMUTABLE = frozenset((type(None), bool, int, float, str, bytes))
_OWN_NAMES = (str, int)
#: What a held row takes in memory beside its data.
_ROW_OVERHEAD = 256
_MANY_STREAMS = 20
_AN_HOUR = 3_600_000 * MS

#: Rows by their stream's name: its key if that is a str or an int, or else its key's bytes.
Held = dict[Any, list[Row]]


def pack(
    frames: beam.PCollection,
    settings: Settings,
    keys: Keys,
    keeps_rejected: bool,
    streaming: bool,
    num_shards: int | None,
    in_spans: bool = True,
    suffix: str = "",
) -> list[beam.PCollection]:
    """Returns the runs and the dead letters. ``suffix`` ends the names of the steps."""
    arguments = settings, keys, keeps_rejected
    fn = streaming_pack(*arguments, num_shards) if streaming else _PackBounded(*arguments, in_spans)
    frames = in_global_window(frames, f"DiscardWindows{suffix}")
    return split_outputs(frames, f"Pack{suffix}", beam.ParDo(fn), tuple[bytes, bytes])


def streaming_pack(
    settings: Settings, keys: Keys, keeps_rejected: bool, num_shards: int | None
) -> beam.DoFn:
    arguments = settings, keys, keeps_rejected
    return _PackParcels(*arguments, num_shards) if num_shards else _PackStreaming(*arguments)


class _Pack(beam.DoFn):
    """Gives ``(key bytes, run)``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected
        self._advisor, self._by_clock = Advisor(), settings.by_clock

    def setup(self) -> None:
        self._checker = Checker(self._settings)
        self._plain_row = self._checker.plain_row

    def start_bundle(self) -> None:
        self._checker.counts.clear()
        self._held: Held = defaultdict(list)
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
        if not isinstance(frame, Frame) or not (row := self._plain_row(frame, stamp, meta)):
            return self._add_any(key, name, frame, stamp, meta)
        rows, size = self._held[name], len(row.data) + _ROW_OVERHEAD
        rows.append(row)
        self._held_bytes += size
        if len(rows) * size >= FULL_RUN_BYTES:
            self._held_bytes -= _footprint(rows)
            return self._send({name: self._held.pop(name)})
        return self._flush() if self._held_bytes > HELD_BYTES else None

    def _add_any(self, key: Any, name: Any, frame: Any, stamp: int, meta: Any) -> Iterable[Any]:
        rows, columns, invalid = self._checker.check_any(key, frame, stamp)
        outputs = [self._reject(keyed(key, piece), error) for piece, error in invalid]
        for each in columns:
            outputs += self._send_columns(name, each, rows)
        if isinstance(frame, FrameBlock):
            rows = self._restamped(rows)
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
        held, self._held, self._held_bytes = self._held, defaultdict(list), 0
        return self._send(held)

    def _key_of(self, name: Any) -> bytes:
        return name if type(name) is bytes else self._keys.encode(name)

    def _send_columns(self, name: Any, columns: Columns, rows: list[Row]) -> Iterable[Any]:
        """Sends a block's plain frames on, or else adds them to its other rows."""
        rows += columns.rows()
        return ()

    def _restamped(self, rows: list[Row]) -> list[Row]:
        """A block's rows, each with its own Beam timestamp."""
        return rows

    def _send(self, held: Held) -> Iterator[WindowedValue]:
        raise NotImplementedError


class _PackBounded(_Pack):
    """Adds the number of a span of time to each key. Rows of two spans never share a batch."""

    def __init__(
        self, settings: Settings, keys: Keys, keeps_rejected: bool, in_spans: bool
    ) -> None:
        super().__init__(settings, keys, keeps_rejected)
        window = settings.time_window * MS
        in_spans = in_spans and settings.by_clock and not settings.hop
        self._span = max(SPAN_TIME // window, 1) * window if in_spans else None

    def process(self, element: Any) -> Iterable[Any] | None:
        return self._add(element, BEGINNING_OF_TIME)

    def _send(self, held: Held) -> Iterator[WindowedValue]:
        for name, rows in held.items():
            spans: dict[int, list[Row]] = {0: rows}
            if self._span:
                spans = defaultdict(list)
                for row in rows:
                    spans[(row.start + SLACK) // self._span].append(row)
            for span, part in spans.items():
                yield from self._elements(name, span, encode_runs(part))

    def _send_columns(self, name: Any, columns: Columns, rows: list[Row]) -> Iterator[Any]:
        spans = np.zeros(len(columns), int)
        if self._span:
            spans = (columns.numbers[0] + SLACK) // self._span
            if (spans[1:] < spans[:-1]).any():
                order = np.argsort(spans, kind="stable")
                columns, spans = columns.select(order), spans[order]
        for first, stop in pairwise(
            [0, *(np.flatnonzero(np.diff(spans)) + 1).tolist(), len(spans)]
        ):
            runs = encode_columns(columns.select(slice(first, stop)))
            yield from self._elements(name, int(spans[first]), runs)

    def _elements(self, name: Any, span: int, runs: Iterable[bytes]) -> list[WindowedValue]:
        # Prism keeps watermarks on bounded input too. This stamp holds the watermark back until
        # the batches are in their windows.
        key = self._key_of(name) + SPAN.pack(span)
        return [create((key, run), BEGINNING_OF_TIME, GLOBAL) for run in runs]


class _PackStreaming(_Pack):
    """Keeps each frame's Beam timestamp, and stamps a run with the earliest in it."""

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Any:
        # Asking for the timestamp would have Beam build a slow object for each frame.
        return self._add(element, whole.timestamp_micros)

    def _restamped(self, rows: list[Row]) -> list[Row]:
        # max_gap and timeout count from a frame's timestamp. The block's is only its first frame's.
        if not rows or not (self._settings.max_gap or self._settings.timeout):
            return rows
        lag = rows[0].stamp - min(map(start_of, rows))
        return [row._replace(stamp=min(row.start + lag, LAST_ALARM)) for row in rows]

    def _send(self, held: Held) -> Iterator[WindowedValue]:
        if len(held) >= _MANY_STREAMS and sum(map(len, held.values())) <= 2 * len(held):
            self._advisor.once(
                "A bundle has %d streams with a frame or two each, and each costs a round trip "
                "for its state. Give TimeBatch num_shards, which is many times faster for that.",
                len(held),
            )
        for name, rows in held.items():
            key, stamp = self._key_of(name), self._stamp_for(rows)
            for run in encode_runs(rows):
                yield create((key, run), stamp, GLOBAL)

    def _stamp_for(self, rows: list[Row]) -> int:
        earliest = min(map(stamp_of, rows))
        if self._by_clock and max(map(start_of, rows)) - earliest > _AN_HOUR:
            for row in rows:
                # Bounded input that is streamed may have no timestamps.
                if row.start - _AN_HOUR > row.stamp > BEGINNING_OF_TIME:
                    self._advisor.once(
                        "A frame %s is over an hour ahead of its Beam timestamp (%s ms), and will "
                        "wait for the watermark. Are its times in another unit than milliseconds?",
                        *(span_text(row.start, row.end), to_millis(row.stamp)),
                    )
        return earliest


class _PackParcels(_PackStreaming):
    """Gives ``(shard's key, parcel)``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool, shards: int) -> None:
        super().__init__(settings, keys, keeps_rejected)
        self._shards = shards

    def setup(self) -> None:
        super().setup()
        self._address = functools.lru_cache(maxsize=2**16)(self._find_address)

    def _find_address(self, name: Any) -> tuple[bytes, bytes]:
        key = self._key_of(name)
        return shard_key(key, self._shards), key

    def _send(self, held: Held) -> Iterator[WindowedValue]:
        shards: dict[bytes, tuple[list[bytes], list[int], list[Row]]] = {}
        for name, own in held.items():
            shard, key = self._address(name)
            keys, counts, rows = shards.get(shard) or shards.setdefault(shard, ([], [], []))
            keys.append(key)
            counts.append(len(own))
            rows += own
        for shard, (keys, counts, rows) in shards.items():
            stamp = self._stamp_for(rows)
            for parcel in encode_parcels(keys, counts, rows):
                yield create((shard, parcel), stamp, GLOBAL)


def _copy_of(value: Any) -> Any:
    """A producer may change a frame's buffer or its meta once the frame has been taken."""
    if type(value) is dict and _IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return primitives.decode(primitives.encode(value))


def _footprint(rows: list[Row]) -> int:
    return size_of(rows) + (_ROW_OVERHEAD - ROW_BYTES) * len(rows)
