"""Parts each batch into a label and an example, and joins the model's result to the label.

Stored pickles name this module and its classes: keep their paths.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, PredictionResult
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.copying import copied
from beam_dataflow.elements import checked_batch, keyed, unkeyed
from beam_dataflow.frames import with_data
from beam_dataflow.transforms.steps.rejecting import REJECTED_TAG, set_aside


class Label(NamedTuple):
    """What travels beside an example. A job that waits for full calls keeps it in state."""

    key: Any
    #: It has its data only if a dead letter may need that.
    batch: Any
    timestamp: Timestamp
    window: Any


class Nothing:
    """A marker's example, and its result.

    Markers travel with the batches because a ``Flatten`` would end the fused stage: FnApiRunner
    would hold every result until the last, and an EOS could overtake its stream's results.
    """


@dataclasses.dataclass
class Failed(Nothing):
    """In place of the example or result of a batch that is to be set aside."""

    #: The second half of a dead letter.
    failure: Any


def attempt(keeps_rejected: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        _, failure = set_aside(None, error, keeps_rejected).value
        return Failed(failure)


class LabelFn(beam.DoFn):
    def __init__(
        self,
        steps: list[Callable[[Any], Any]],
        with_mask: bool,
        context: bool,
        keeps_rejected: bool,
    ) -> None:
        self._context = context
        self._steps, self._with_mask, self._keeps_rejected = steps, with_mask, keeps_rejected

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
    ) -> Iterator[Any]:
        key, batch = unkeyed(element)
        example = attempt(self._keeps_rejected, self._example, batch)
        if self._context and not isinstance(example, Nothing):
            example = example, keyed(key, batch)
        if not (self._keeps_rejected or batch.is_marker):
            batch = with_data(batch, None)
        yield Label(key, batch, timestamp, window), example

    def _example(self, batch: Any) -> Any:
        if checked_batch(batch).is_marker:
            return Nothing()
        # Preprocessing may work in place, and other steps of the pipeline have the same batch.
        data = _apply(self._steps, copied(batch.data)) if self._steps else batch.data
        return (data, getattr(batch, "mask", None)) if self._with_mask else data


class UnlabelFn(beam.DoFn):
    def __init__(self, handler: ModelHandler, keeps_rejected: bool) -> None:
        self._steps = [*handler.get_postprocess_fns(), _without_example]
        self._lists, self._keeps_rejected = handler.should_skip_batching(), keeps_rejected

    def process(self, element: Any) -> Iterator[Any]:
        (key, batch, timestamp, window), result = element
        if not isinstance(result, Nothing):
            result = attempt(self._keeps_rejected, self._finished, result)
        # A TimestampedValue would get its windows afresh, and so be copied into every sliding
        # window that holds it.
        if isinstance(result, Failed):
            letter = WindowedValue((keyed(key, batch), result.failure), timestamp, (window,))
            yield beam.pvalue.TaggedOutput(REJECTED_TAG, letter)
        else:
            frame = batch if isinstance(result, Nothing) else with_data(batch, result)
            yield WindowedValue(keyed(key, frame), timestamp, (window,))

    def _finished(self, result: Any) -> Any:
        if self._lists:
            return [_apply(self._steps, each) for each in result]
        return _apply(self._steps, result)


def _apply(steps: list[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _without_example(result: Any) -> Any:
    return result.inference if isinstance(result, PredictionResult) else result
