"""Turns what the cutter decided into Beam's outputs, and puts batches into their windows."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import window
from apache_beam.transforms.core import Windowing
from apache_beam.utils.timestamp import Duration, Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.errors import LateFrameError
from beam_dataflow.joining import join
from beam_dataflow.outcomes import LATE, REJECTED, Counts, Cut, Outcome, Rejection
from beam_dataflow.plain import keyed, warn_of_size
from beam_dataflow.releasing import clocks_differ
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS
from beam_dataflow.transforms.keys import Keys
from beam_dataflow.transforms.reporting import REJECTED_TAG, dead_letter, report

_LOGGER = logging.getLogger(__name__)
_GLOBAL = (window.GlobalWindow(),)


def stamped(value: Any, micros: int) -> WindowedValue:
    """An output in the global window."""
    if micros < 0:
        # Between steps Beam rounds to the millisecond, towards 0: up here, and out of the window.
        micros -= micros % MS
    return WindowedValue(value, Timestamp(micros=micros), _GLOBAL)


class Emit(beam.DoFn):
    """The part that the bounded and the streaming cut share."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def start_bundle(self) -> None:
        self._counts = Counts()

    def finish_bundle(self) -> None:
        report(self._counts)

    def _emit(self, key_bytes: bytes, outcome: Outcome, times: Iterable[int]) -> Iterator[Any]:
        """``times`` has the earliest timestamp that each cut may be given."""
        self._counts.add(outcome.counts)
        if not outcome.cuts and not outcome.rejections:
            return
        key = self._keys.decode(key_bytes)
        if outcome.rejections:
            yield from self._reject(key, outcome.rejections)
        warn_of_size(key, outcome, self._settings)
        for cut, time in zip(outcome.cuts, times, strict=False):
            yield stamped(keyed(key, join(cut, self._settings)), self._stamp(cut, time))

    def _stamp(self, cut: Cut, released: int) -> int:
        settings = self._settings
        if settings.by_clock:
            return cut.window + settings.time_window * MS - 1
        if settings.pad_to and not cut.is_marker:
            return max(cut.window + settings.time_window * MS - 1, released)
        last = cut.rows[-1]
        return max(last.end - (last.end > last.start and not cut.is_marker), released)

    def _reject(self, key: Any, rejections: list[Rejection]) -> Iterator[Any]:
        late = [each for each in rejections if each.kind is LateFrameError]
        self._counts[LATE] += len(late)
        self._counts[REJECTED] += len(rejections) - len(late)
        for rejection in rejections:
            if self._keeps_rejected:
                record = dead_letter(keyed(key, rejection.row.to_frame()), rejection.error(key))
                yield beam.pvalue.TaggedOutput(REJECTED_TAG, record)
            elif rejection.kind is not LateFrameError:
                raise rejection.error(key)
            elif reason := clocks_differ(rejection, self._settings):
                raise rejection._replace(reason=reason).error(key)
        if late and not self._keeps_rejected:
            _LOGGER.warning(
                "Dropped %d late frame(s). The first: %s", len(late), late[0].error(key)
            )


def into_windows(batches: beam.PCollection, settings: Settings) -> beam.PCollection:
    """Gives stamped batches the windowing that ``TimeBatch`` promises, and nothing else."""
    if not settings.by_clock:
        return batches | "Window" >> beam.WindowInto(window.GlobalWindows())
    lateness = Duration(micros=settings.max_delay * MS)
    length = Duration(micros=settings.time_window * MS)
    hop = Duration(micros=(settings.hop or settings.time_window) * MS)
    # With hop, each batch first goes to the one slice of time that ends where its window does.
    slices = window.FixedWindows(hop, Timestamp(micros=length.micros))
    batches = batches | "Window" >> beam.WindowInto(slices, allowed_lateness=lateness)
    if hop == length:
        return batches
    sliding = Windowing(window.SlidingWindows(length, hop), allowed_lateness=lateness)
    return batches | "Widen" >> _Widen(sliding).with_output_types(batches.element_type)


class _Widen(beam.ParDo):
    """Puts each batch into one sliding window. ``WindowInto`` would copy it into all."""

    def __init__(self, windowing: Windowing) -> None:
        super().__init__(_WidenFn(windowing.windowfn.size))
        self._sliding = windowing

    def get_windowing(self, unused_inputs: Any) -> Windowing:
        return self._sliding


class _WidenFn(beam.DoFn):
    def __init__(self, length: Duration) -> None:
        self._length = length

    def process(
        self,
        element: Any,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        last_slice: window.IntervalWindow = beam.DoFn.WindowParam,
    ) -> Iterator[WindowedValue]:
        whole = window.IntervalWindow(last_slice.end - self._length, last_slice.end)
        yield WindowedValue(element, timestamp, (whole,))
