"""Gives outputs their timestamps and windows."""

import functools
from typing import Any

import apache_beam as beam
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.transforms import window
from apache_beam.transforms.core import Windowing
from apache_beam.utils.timestamp import Duration, Timestamp
from apache_beam.utils.windowed_value import WindowedValue, create

from beam_dataflow.cutting.grid import Grid
from beam_dataflow.settings import Settings
from beam_dataflow.times import LAST_STAMP, MS

GLOBAL = (window.GlobalWindow(),)


def stamped(value: Any, micros: int) -> WindowedValue:
    """An output in the global window."""
    if micros < 0:
        # Between steps Beam rounds to the millisecond, towards 0: up here, and out of the window.
        micros -= micros % MS
    return create(value, micros, GLOBAL)


def in_global_window(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    """Discards the input's windows, triggers and lateness."""
    if pcoll.windowing.is_default():
        return pcoll
    return pcoll | label >> beam.WindowInto(window.GlobalWindows())


class WindowedParDo(beam.ParDo):
    """A step that states its outputs' windowing, by default Beam's plain global one."""

    def __init__(self, fn: beam.DoFn, windowing: Windowing | None = None) -> None:
        super().__init__(fn)
        self._output_windowing = windowing or Windowing(window.GlobalWindows())

    def get_windowing(self, unused_inputs: Any) -> Windowing:
        return self._output_windowing


def into_windows(batches: beam.PCollection, settings: Settings, label: str) -> beam.PCollection:
    """Puts clock batches, each stamped with its window's last instant, into those windows.

    ``WindowInto`` would copy a batch into every sliding window that holds its stamp.
    """
    if not settings.by_clock:
        return batches
    grid = Grid(settings)
    length, hop = Duration(micros=grid.length), Duration(micros=grid.hop)
    offset = Timestamp(micros=grid.offset)
    windows: window.WindowFn = window.FixedWindows(length, offset)
    if hop != length:
        windows = window.SlidingWindows(length, hop, offset)
    lateness = Duration(micros=(settings.max_delay + settings.allowed_lateness) * MS)
    windowing = _NoEmptyGroups(windows, allowed_lateness=lateness)
    step = WindowedParDo(_IntoWindow(grid), windowing).with_output_types(batches.element_type)
    return batches | label >> step


class _NoEmptyGroups(Windowing):
    """On Flink, a window that allows lateness would close with one more, empty group."""

    def __eq__(self, other: object) -> bool:
        # Flatten compares its inputs' windowings, and Beam's comparison goes by class.
        return isinstance(other, Windowing) and vars(self) == vars(other)

    __hash__ = Windowing.__hash__

    def to_runner_api(self, context: Any) -> Any:
        strategy = super().to_runner_api(context)
        strategy.closing_behavior = beam_runner_api_pb2.ClosingBehavior.EMIT_IF_NONEMPTY
        strategy.on_time_behavior = beam_runner_api_pb2.OnTimeBehavior.FIRE_IF_NONEMPTY
        return strategy


class _IntoWindow(beam.DoFn):
    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Any:
        stamp = whole.timestamp_micros
        return [create(element, min(stamp, LAST_STAMP), _window_ending_with(stamp, self._grid))]


# Beam's time objects are slow to build, and all streams share the same few windows.
@functools.lru_cache(maxsize=1024)
def _window_ending_with(stamp: int, grid: Grid) -> tuple[window.IntervalWindow]:
    start = grid.window_ending_with(stamp)
    return (window.IntervalWindow(Timestamp(micros=start), Timestamp(micros=start + grid.length)),)
