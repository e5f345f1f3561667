"""Checks frames and packs those of one bundle into runs.

Beam's Python cost is per element, and far above that of copying a small frame. Everything after
this step pays for each run instead.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.checking import Checker, key_and_frame
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.outcomes import FRAMES_IN, REJECTED
from beam_dataflow.plain import keyed
from beam_dataflow.rows import Row
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, SLACK
from beam_dataflow.transforms.keys import Keys
from beam_dataflow.transforms.reporting import REJECTED_TAG, dead_letter, report
from beam_dataflow.transforms.runs import ROW_BYTES, encode_runs, primitives

#: The most data that one worker thread holds back.
HELD_BYTES = 32 * 2**20
#: Bounded clock windows are grouped in stretches of about this length, to spread long streams.
SHARD_TIME = 4000 * MS
SHARD = struct.Struct(">q")

_GLOBAL = (GlobalWindow(),)
_IMMUTABLE = frozenset((type(None), bool, int, float, str, bytes))


class _Pack(beam.DoFn):
    """Gives ``(key bytes, run)``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def setup(self) -> None:
        self._checker = Checker(self._settings)

    def start_bundle(self) -> None:
        self._checker.counts.clear()
        self._held: dict[bytes, list[Row]] = defaultdict(list)
        self._held_bytes = 0

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._flush()
        report(self._checker.counts)

    def _add(self, element: Any, stamp: int) -> Iterable[Any] | None:
        try:
            key, frame = key_and_frame(element)
        except InvalidFrameError as error:
            self._checker.counts[FRAMES_IN] += 1
            self._checker.counts[REJECTED] += 1
            return [self._reject(element, error)]
        rows, invalid = self._checker.check(key, frame, stamp)
        outputs = [self._reject(keyed(key, piece), error) for piece, error in invalid]
        if type(frame.meta) not in _IMMUTABLE:
            meta = primitives.decode(primitives.encode(frame.meta))
            rows = [row._replace(meta=meta) for row in rows]
        if rows:
            self._held[self._keys.encode(key)] += rows
            self._held_bytes += sum([len(row.data or b"") + 4 * ROW_BYTES for row in rows])
        if self._held_bytes > HELD_BYTES:
            outputs += self._flush()
        return outputs

    def _reject(self, element: Any, error: InvalidFrameError) -> Any:
        if not self._keeps_rejected:
            raise error
        # The producer may refill the frame's buffer.
        element = primitives.decode(primitives.encode(element))
        return beam.pvalue.TaggedOutput(REJECTED_TAG, dead_letter(element, error))

    def _flush(self) -> Iterator[WindowedValue]:
        held, self._held, self._held_bytes = self._held, defaultdict(list), 0
        for key in list(held):
            yield from self._runs(key, held.pop(key))

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        raise NotImplementedError


class PackBounded(_Pack):
    """Adds a shard number to each key: rows of different shards never share a batch."""

    def process(self, element: Any) -> Iterable[Any] | None:
        return self._add(element, 0)

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        shards: dict[int, list[Row]] = {0: rows}
        if self._settings.by_clock and not self._settings.hop:
            window = self._settings.time_window * MS
            length = max(SHARD_TIME // window, 1) * window
            shards = defaultdict(list)
            for row in rows:
                shards[(row[0] + SLACK) // length].append(row)
        for shard, part in shards.items():
            for run in encode_runs(part):
                # Prism keeps watermarks on bounded input too. This stamp holds the watermark
                # back until the batches are in their windows.
                yield WindowedValue((key + SHARD.pack(shard), run), _BEGINNING, _GLOBAL)


class PackStreaming(_Pack):
    """Keeps each frame's Beam timestamp, and stamps a run with the earliest in it."""

    def process(
        self, element: Any, timestamp: Timestamp = beam.DoFn.TimestampParam
    ) -> Iterable[Any] | None:
        return self._add(element, timestamp.micros)

    def _runs(self, key: bytes, rows: list[Row]) -> Iterator[WindowedValue]:
        earliest = Timestamp(micros=min([row[4] for row in rows]))
        for run in encode_runs(rows):
            yield WindowedValue((key, run), earliest, _GLOBAL)


_BEGINNING = Timestamp(micros=BEGINNING_OF_TIME)
