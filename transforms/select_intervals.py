"""``SelectIntervals``: each labelled interval as a stream of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.typehints.typehints import Tuple, TupleConstraint

from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.elements import BARE, key_and_frame
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.labels.intervals import Intervals
from beam_dataflow.labels.selecting import Selector
from beam_dataflow.settings import checked
from beam_dataflow.times import LAST_STAMP
from beam_dataflow.transforms.steps.counters import report
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import in_global_window, stamped


class SelectIntervals(RejectingTransform):
    """Makes each labelled interval a stream of its own, so that no batch mixes two labels.

    It takes ``(key, frame or block)``, bounded or not, and gives them under the key
    ``(key, start, end, label)``, in the global window. A frame goes to each interval in which it
    starts, and gets SEG if it reaches that interval's end. Frames outside all are counted.

    Args:
        intervals: A list or a bounded PCollection of ``(key, start, end, label)``, with times as a
            frame takes them. Or what ``ReadTable`` gives with ``key`` and ``end_time``: the label
            is then a row's one value, or a tuple of them.
        batch_dim: With 0 or more, frames are first split at the intervals' edges, along this axis.
    """

    def __init__(self, intervals: Any, *, batch_dim: int = -1) -> None:
        super().__init__()
        self._batch_dim = checked("batch_dim", batch_dim)
        if not isinstance(intervals, beam.PCollection):
            intervals = Intervals(intervals)
        elif not intervals.is_bounded:
            raise ValueError("intervals must be bounded: a list, or what a file has.")
        self._intervals = intervals

    def expand(self, frames: beam.PCollection) -> Any:
        intervals, hint = self._intervals, frames.element_type
        if isinstance(intervals, beam.PCollection):
            intervals = beam.pvalue.AsIter(in_global_window(intervals, "IntervalsInOneWindow"))
        is_pair = isinstance(hint, TupleConstraint) and len(hint.tuple_types) == 2
        selected, rejected = split_outputs(
            in_global_window(frames, "DiscardWindows"),
            "Select",
            beam.ParDo(_Select(self._batch_dim, self._keeps_rejected), intervals),
            Tuple[Any, hint.tuple_types[1] if is_pair else Any],
        )
        return self._finish([frames], selected, [rejected])


class _Select(beam.DoFn):
    def __init__(self, batch_dim: int, keeps_rejected: bool) -> None:
        self._batch_dim, self._keeps_rejected = batch_dim, keeps_rejected
        self._advisor = Advisor()
        self._selector: Selector | None = None

    def process(
        self,
        element: Any,
        intervals: Intervals | Iterable[Any],
        whole: Any = beam.DoFn.WindowedValueParam,
    ) -> Iterator[Any]:
        if self._selector is None:  # A side input is read once, not in each bundle.
            intervals = intervals if isinstance(intervals, Intervals) else Intervals(intervals)
            self._selector = Selector(intervals, self._batch_dim, self._advisor)
        try:
            key, value = key_and_frame(element)
            if key is BARE:
                raise InvalidFrameError("Intervals are found by key. Give (key, frame) pairs.")
        except InvalidFrameError as fault:
            yield set_aside(element, fault, self._keeps_rejected)
            return
        stamp = whole.timestamp_micros
        for own_key, part, delay, error in self._selector.select(key, value, stamp):
            if error:
                yield set_aside((own_key, part), error, self._keeps_rejected)
            else:
                # A live max_gap counts from a frame's timestamp, so that moves with its start.
                yield stamped((own_key, part), max(stamp, min(stamp + delay, LAST_STAMP)))

    def finish_bundle(self) -> None:
        if self._selector:
            report(self._selector.counts)
