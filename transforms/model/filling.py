"""Fills a model's calls with batches of any streams and windows.

Beam's ``BatchElements`` puts no two windows into a call, counts markers, and lets the watermark
pass a batch that waits.
"""

import pickle
import struct
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import IntervalWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.times import BEGINNING_OF_TIME, END_OF_TIME, MS
from beam_dataflow.transforms.encoding.versions import CALL
from beam_dataflow.transforms.model.labelling import Label, Nothing
from beam_dataflow.transforms.runners import GuardedTimerSpec, guard_state
from beam_dataflow.transforms.state.bags import CachedBag, refill
from beam_dataflow.transforms.state.holds import set_with_hold
from beam_dataflow.transforms.steps.windowing import GLOBAL, in_global_window

Example = tuple[Label, Any]
#: Each process fills calls of its own, so that there are as many keys as workers.
_PROCESS = uuid.uuid4().bytes
_STATUS = struct.Struct("<qqq")


class FillCalls(beam.PTransform):
    """Gives lists of labelled examples, in the global window."""

    def __init__(self, size: int, max_wait: int) -> None:
        super().__init__()
        self._size, self._max_wait = size, max_wait

    def expand(self, examples: beam.PCollection) -> beam.PCollection:
        examples = in_global_window(examples, "DiscardWindows")
        if not self._max_wait or examples.is_bounded:
            return examples | "InBundle" >> beam.ParDo(_InBundle(self._size))
        guard_state(examples.pipeline)
        entries = examples | "Encode" >> beam.Map(_entry)
        return entries | "Wait" >> beam.ParDo(_WaitToFill(self._size, self._max_wait))


def _call(examples: list[Example]) -> WindowedValue:
    return WindowedValue(examples, min(label.timestamp for label, _ in examples), GLOBAL)


class _InBundle(beam.DoFn):
    def __init__(self, size: int) -> None:
        self._size = size

    def start_bundle(self) -> None:
        self._held: list[Example] = []
        self._count = 0

    def process(self, element: Any) -> Iterator[Any]:
        self._held.append(element)
        self._count += not isinstance(element[1], Nothing)
        if self._count in (0, self._size):
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        if self._held:
            yield _call(self._held)
        self.start_bundle()


def _entry(example: Any) -> tuple[bytes, bytes]:
    """Format 1: u8 version, u8 whether it counts, and a pickle of the label and the example.

    Times are plain microseconds in it, since Beam's own pickles of them differ between releases.
    """
    (key, batch, stamp, window), data = example
    if type(window) is IntervalWindow:
        window = window.start.micros, window.end.micros
    prefix = bytes((CALL.version, not isinstance(data, Nothing)))
    return _PROCESS, prefix + pickle.dumps((key, batch, stamp.micros, window, data), 5)


def _example(entry: bytes) -> Example:
    CALL.check(entry[0])
    key, batch, micros, window, data = pickle.loads(entry[2:])
    if type(window) is tuple:
        window = IntervalWindow(*(Timestamp(micros=each) for each in window))
    return Label(key, batch, Timestamp(micros=micros), window), data


class _WaitToFill(beam.DoFn):
    """The bag ``status`` has three numbers: how many wait, until when, and their earliest stamp."""

    WAITING = beam.DoFn.StateParam(BagStateSpec("waiting", beam.coders.BytesCoder()))
    STATUS = beam.DoFn.StateParam(BagStateSpec("status", beam.coders.BytesCoder()))
    DUE = GuardedTimerSpec("due", beam.TimeDomain.REAL_TIME)
    END = TimerSpec("end", beam.TimeDomain.WATERMARK)

    def __init__(self, size: int, max_wait: int) -> None:
        self._size, self._max_wait = size, max_wait

    def process(
        self,
        element: tuple[bytes, bytes],
        stamp: Timestamp = beam.DoFn.TimestampParam,
        waiting: Any = WAITING,
        status: Any = STATUS,
        due: Any = beam.DoFn.TimerParam(DUE),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> Iterable[Any]:
        _, entry = element
        stored = list(status.read())
        fresh = 0, round(time.time() * 1e6) + 1000 * self._max_wait, stamp.micros
        count, until, earliest = _STATUS.unpack(stored[0]) if stored else fresh
        count += entry[1]
        CachedBag(waiting).add(entry)
        if count == 0 or count >= self._size:
            due.clear()
            end.clear()
            return self._release(waiting, status)
        if not stored or stamp.micros < earliest:
            set_with_hold(due, until, hold=max(stamp.micros - MS, BEGINNING_OF_TIME))
            end.set(Timestamp(micros=END_OF_TIME))
        refill(status, [_STATUS.pack(count, until, min(earliest, stamp.micros))])
        return []

    @on_timer(DUE)
    def waited(
        self, waiting: Any = WAITING, status: Any = STATUS, end: Any = beam.DoFn.TimerParam(END)
    ) -> Iterable[Any]:
        end.clear()
        return self._release(waiting, status)

    @on_timer(END)
    def ended(
        self, waiting: Any = WAITING, status: Any = STATUS, due: Any = beam.DoFn.TimerParam(DUE)
    ) -> Iterable[Any]:
        due.clear()  # Once the input has ended Flink never fires it, and waits for it for ever.
        return self._release(waiting, status)

    def _release(self, waiting: Any, status: Any) -> Iterable[Any]:
        examples = list(map(_example, CachedBag(waiting).read()))
        waiting.clear()
        status.clear()
        return [_call(examples)] if examples else []
