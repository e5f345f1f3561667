"""Dead letters, and the error handling that every transform has."""

import copy
import numbers
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam import typehints
from apache_beam.typehints.native_type_compatibility import convert_to_beam_type

from beam_dataflow.transforms.runners import guard_checkpoints
from beam_dataflow.transforms.steps.threshold import Threshold
from beam_dataflow.transforms.steps.windowing import stamped

REJECTED_TAG = "rejected"
#: Any element can be rejected, so the hint cannot be narrower.
DEAD_LETTER = typehints.Tuple[Any, typehints.Tuple[Any, str, typehints.List[str]]]


def set_aside(element: Any, error: Exception, keeps_rejected: bool) -> beam.pvalue.TaggedOutput:
    """A dead letter in the shape of Beam's own. If nothing keeps it, the error is raised."""
    if not keeps_rejected:
        raise error
    failure = type(error), str(error), traceback.format_exception(error)
    return beam.pvalue.TaggedOutput(REJECTED_TAG, (element, failure))


def stamped_letter(letter: beam.pvalue.TaggedOutput, stamp: int) -> beam.pvalue.TaggedOutput:
    return beam.pvalue.TaggedOutput(REJECTED_TAG, stamped(letter.value, stamp))


def split_outputs(
    pcoll: beam.PCollection,
    label: str,
    step: beam.ParDo,
    element_type: Any,
    tags: Sequence[str] = (),
) -> list[beam.PCollection]:
    """Applies a step. Returns its results, by tag if it has tags, and then its dead letters."""
    guard_checkpoints(pcoll)
    step.label = "ParDo"  # By default it holds class names, and savepoints match on it.
    outputs = pcoll | label >> step.with_outputs(
        *[t for t in tags if t != "main"], REJECTED_TAG, main="main"
    )
    results, rejected = [outputs[tag] for tag in tags or ["main"]], outputs[REJECTED_TAG]
    rejected.element_type = DEAD_LETTER
    for each in results:
        each.element_type = convert_to_beam_type(element_type)
    for each in (*results, rejected):
        each.is_bounded = pcoll.is_bounded  # Beam marks only the main output as unbounded.
    return [*results, rejected]


class Handled(NamedTuple):
    """What a transform gives after ``with_exception_handling``, under Beam's names."""

    good: Any
    bad: beam.PCollection


class RejectingTransform(beam.PTransform):
    """A transform that can set bad elements aside instead of failing."""

    _keeps_rejected = False
    _threshold: float = 1
    _threshold_windowing: Any = None
    _error_handler: Any = None

    def with_exception_handling(
        self,
        *tags: str,
        threshold: float = 1,
        threshold_windowing: Any = None,
        error_handler: Any = None,
        **others: Any,
    ) -> Self:
        """Returns a copy of this transform that gives ``(good, bad)``: results and dead letters.

        A dead letter is ``(element, (error class, message, traceback lines))``.

        Args:
            threshold: The pipeline fails if a larger share of the input is set aside. Bounded
                input is judged as a whole.
            threshold_windowing: Unbounded input needs windows to take that share over.
            error_handler: One of Beam's ``ErrorHandler``s. It gets the dead letters, and the
                transform gives just its results.
        """
        if refused := [*("main_tag", "dead_letter_tag")[: len(tags)], *others]:
            raise TypeError(
                f"{type(self).__name__} cannot honour {', '.join(refused)}: it finds bad elements "
                "itself, and sets each aside alone. Of Beam's keywords it takes threshold, "
                "threshold_windowing and error_handler."
            )
        if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
            raise ValueError(f"threshold must be a number from 0 to 1, not {threshold!r}.")
        handling = copy.copy(self)
        handling._keeps_rejected, handling._error_handler = True, error_handler
        handling._threshold, handling._threshold_windowing = threshold, threshold_windowing
        return handling

    def with_error_handler(self, error_handler: Any, **options: Any) -> Self:
        """``with_exception_handling(error_handler=error_handler)``. None changes nothing."""
        if error_handler is None:
            return self
        return self.with_exception_handling(error_handler=error_handler, **options)

    def _warn_of_late_frames(
        self, inputs: Sequence[beam.PCollection], name: str = "TimeBatch"
    ) -> None:
        if not self._keeps_rejected and not all(each.is_bounded for each in inputs):
            warnings.warn(
                f"{name} on unbounded input drops late frames, and any other bad frame fails "
                "the pipeline. Use with_exception_handling() to collect them instead.",
                stacklevel=1,
            )

    def _finish(
        self, inputs: Sequence[beam.PCollection], results: Any, rejected: list[beam.PCollection]
    ) -> Any:
        """The transform's return value, given its results and its steps' dead letters."""
        if not self._keeps_rejected:
            return results
        bad = tuple(rejected) | "MergeRejected" >> beam.Flatten() if rejected[1:] else rejected[0]
        if self._threshold < 1:
            _ = (*inputs, bad) | "Threshold" >> Threshold(
                self._threshold, self._threshold_windowing
            )
        if self._error_handler is None:
            return Handled(results, bad)
        self._error_handler.add_error_pcollection(bad)
        return results
