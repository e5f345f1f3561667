"""``SelectIntervals``: each labelled interval as a stream of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.typehints.typehints import Tuple, TupleConstraint

from beam_dataflow.cutting_parameters import TimeParameters
from beam_dataflow.elements import BARE, key_and_frame
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import FlowFlag
from beam_dataflow.labels.intervals import Intervals
from beam_dataflow.labels.selecting import Selected, Selector
from beam_dataflow.times import LAST_STAMP
from beam_dataflow.transforms.runners import is_streaming
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.metrics import report
from beam_dataflow.transforms.steps.mismatch import (
    VERDICTS_TAG,
    Verdicts,
    refuse_unless_any_matched,
)
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.upstream import tell_later_steps, upstream_of
from beam_dataflow.transforms.steps.windowing import in_global_window, stamped
from beam_dataflow.warning import Warner

_LASTS_TAG = "lasts"


class SelectIntervals(RejectingTransform):
    """Makes each labelled interval a stream of its own, so that no batch mixes two labels.

    It takes ``(key, frame or block)``, bounded or not, and gives them under the key
    ``(key, start, end, label)``, in the global window. A frame goes to each interval in which it
    starts. The last that reaches that interval's end gets SEG. Frames outside all are counted.

    Args:
        intervals: A list or a bounded PCollection of ``(key, start, end, label)``, with times as a
            frame takes them. Or what ``ReadTable`` gives with ``key`` and ``end_time``: the label
            is then a row's one value, or a tuple of them.
        batch_dim: With 0 or more, frames are first split at the intervals' edges, along this axis.
        max_overlap: For live frames that overlap, by how much they do. That tells which is an
            interval's last.
    """

    def __init__(
        self, intervals: Any, *, batch_dim: int = -1, max_overlap: int | None = None
    ) -> None:
        super().__init__()
        self._batch_dim = TimeParameters.checked("batch_dim", batch_dim)
        self._max_overlap = max_overlap and TimeParameters.checked("max_overlap", max_overlap)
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
        output_type = Tuple[Any, hint.tuple_types[1] if is_pair else Any]
        is_live, keeps = is_streaming(frames), self._keeps_rejected
        step = beam.ParDo(
            _Select(self._batch_dim, self._max_overlap or 0, is_live, keeps), intervals
        )
        selected, *others, rejected = split_outputs(
            in_global_window(frames, "DiscardWindows"),
            "Select",
            step,
            output_type,
            [] if is_live else ["main", _LASTS_TAG, VERDICTS_TAG],
        )
        if is_live:
            upstream = upstream_of([frames])
            timing = upstream.timing._replace(may_repeat_flags=self._max_overlap is None)
            tell_later_steps(selected, upstream._replace(timing=timing))
            return self._finish([frames], selected, [rejected])
        lasts, verdicts = others
        lasts.element_type, verdicts.element_type = Tuple[str, Any], str
        flagged = group_early(lasts) | "FlagLast" >> beam.FlatMapTuple(_flag_the_last)
        flagged = in_global_window(flagged, "AsTheOthers")
        flagged.element_type = selected.element_type
        selected = (selected, flagged) | "Merge" >> beam.Flatten()
        if not keeps:
            refuse_unless_any_matched(verdicts)
        return self._finish([frames], selected, [rejected])


class _Select(beam.DoFn):
    def __init__(
        self, batch_dim: int, max_overlap: int, is_live: bool, keeps_rejected: bool
    ) -> None:
        self._batch_dim, self._max_overlap = batch_dim, max_overlap
        self._is_live, self._keeps_rejected = is_live, keeps_rejected
        self._warner = Warner()
        self._selector: Selector | None = None

    def start_bundle(self) -> None:
        self._verdicts = Verdicts()

    def process(
        self,
        element: Any,
        intervals: Intervals | Iterable[Any],
        whole: Any = beam.DoFn.WindowedValueParam,
    ) -> Iterator[Any]:
        if self._selector is None:  # A side input is read once, not in each bundle.
            intervals = intervals if isinstance(intervals, Intervals) else Intervals(intervals)
            self._selector = Selector(intervals, self._batch_dim, self._max_overlap)
        try:
            key, value = key_and_frame(element)
            if key is BARE:
                raise InvalidFrameError("Intervals are found by key. Give (key, frame) pairs.")
        except InvalidFrameError as fault:
            yield set_aside(element, fault, self._keeps_rejected)
            return
        for part in self._selector.select(key, value, whole.timestamp_micros):
            yield self._output(part, whole.timestamp_micros)
        if mismatch := self._selector.mismatch(key):
            self._warner.once("%s Other such streams are only counted.", mismatch)
        if not self._is_live:
            yield from self._verdicts.say(mismatch and f"No stream has an interval: {mismatch}")

    def finish_bundle(self) -> None:
        if self._selector:
            report(self._selector.counts)

    def _output(self, part: Selected, stamp: int) -> Any:
        if part.error:
            return set_aside((part.key, part.value), part.error, self._keeps_rejected)
        # A live max_gap counts from a frame's timestamp, so that moves with its start.
        stamp = max(stamp, min(stamp + part.delay, LAST_STAMP))
        if part.last and not self._is_live:
            return beam.pvalue.TaggedOutput(_LASTS_TAG, (repr(part.key[:3]), (part, stamp)))
        return _element(part, stamp, bool(part.last))


def _flag_the_last(_: str, group: Iterable[tuple[Selected, int]]) -> Iterator[Any]:
    """Where frames overlap, several reach their interval's end."""
    parts = list(group)
    last = max(part.last for part, _ in parts)
    for part, stamp in parts:
        yield _element(part, stamp, part.last == last)


def _element(part: Selected, stamp: int, is_last: bool) -> Any:
    if is_last:
        part.value.flags |= FlowFlag.SEG
    return stamped((part.key, part.value), stamp)
