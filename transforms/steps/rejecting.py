"""Dead letters and counters."""

import functools
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, Self

import apache_beam as beam
from apache_beam import typehints
from apache_beam.metrics import Metrics
from apache_beam.typehints.native_type_compatibility import convert_to_beam_type

from beam_dataflow.cutting.outcomes import Counts

NAMESPACE = "beam_dataflow"
REJECTED_TAG = "rejected"
#: Any element can be rejected, so the hint cannot be narrower.
DEAD_LETTER = typehints.Tuple[Any, typehints.Tuple[Any, str, typehints.List[str]]]

_counter = functools.cache(functools.partial(Metrics.counter, NAMESPACE))


def report(counts: Counts) -> None:
    """Moves counts into Beam's counters."""
    for name, count in counts.items():
        if count:
            _counter(name).inc(count)
    counts.clear()


def dead_letter(element: Any, error: Exception) -> tuple[Any, tuple[type, str, list[str]]]:
    """A record in the shape that Beam's own ``with_exception_handling`` gives."""
    return element, (type(error), str(error), traceback.format_exception(error))


def split_outputs(
    pcoll: beam.PCollection,
    label: str,
    step: beam.ParDo,
    element_type: Any,
    tags: Sequence[str] = (),
) -> list[beam.PCollection]:
    """Applies a step. Returns its results, by tag if it has tags, and then its dead letters."""
    step.label = "ParDo"  # By default it holds class names, and savepoints match on it.
    outputs = pcoll | label >> step.with_outputs(*tags, REJECTED_TAG, main="main")
    results, rejected = [outputs[tag] for tag in tags or ["main"]], outputs[REJECTED_TAG]
    rejected.element_type = DEAD_LETTER
    for each in results:
        each.element_type = convert_to_beam_type(element_type)
    for each in (*results, rejected):
        each.is_bounded = pcoll.is_bounded  # Beam marks only the main output as unbounded.
    return [*results, rejected]


class RejectingTransform(beam.PTransform):
    """A transform that can set bad elements aside instead of failing."""

    _keeps_rejected = False
    _error_handler: Any = None

    def with_exception_handling(self) -> Self:
        """Makes the transform return ``(results, rejected)``.

        Each rejected record is ``(element, (error class, message, traceback lines))``, in the
        global window.
        """
        self._keeps_rejected, self._error_handler = True, None
        return self

    def with_error_handler(self, error_handler: Any) -> Self:
        """Sends rejected records to one of Beam's ``ErrorHandler``s. None changes nothing."""
        if error_handler is not None:
            self._keeps_rejected, self._error_handler = True, error_handler
        return self

    def _warn_of_late_frames(self, inputs: Sequence[beam.PCollection]) -> None:
        if not self._keeps_rejected and not all(each.is_bounded for each in inputs):
            warnings.warn(
                "TimeBatch on unbounded input drops late frames, and any other bad frame fails "
                "the pipeline. Use with_exception_handling() to collect them instead.",
                stacklevel=1,
            )

    def _finish(self, results: Any, rejected: list[beam.PCollection]) -> Any:
        """The transform's return value, given its results and its steps' dead letters."""
        if not self._keeps_rejected:
            return results
        merged = tuple(rejected) | "MergeRejected" >> beam.Flatten()
        if self._error_handler is None:
            return results, merged
        self._error_handler.add_error_pcollection(merged)
        return results
