"""``RunModel``: batches through any Beam ``ModelHandler``, with their streams and times kept."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import (
    KeyedModelHandler,
    ModelHandler,
    PredictionResult,
    RunInference,
)
from apache_beam.typehints.typehints import Tuple, TupleConstraint
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.elements import keyed, unkeyed
from beam_dataflow.frames import Frame
from beam_dataflow.transforms.steps.rejecting import (
    REJECTED_TAG,
    RejectingTransform,
    set_aside,
    split_outputs,
)

#: What travels beside an example: the key, the batch (with data only if a dead letter may
#: need it), and its timestamp.
_Label = tuple[Any, Frame, Timestamp]


class _Nothing:
    """A marker's example, and its result.

    Markers travel with the batches because a ``Flatten`` would end the fused stage: FnApiRunner
    would hold every result until the last, and an EOS could overtake its stream's results.
    """


@dataclasses.dataclass
class _Failed(_Nothing):
    """In place of the example or result of a batch that is to be set aside."""

    error: Exception


class RunModel(RejectingTransform):
    """Runs a model on each batch's ``data`` with Beam's ``RunInference``.

    ``(key, Batch)`` gives ``(key, Frame)``, and bare batches give bare frames. The frame's
    ``data`` is the model's result (the ``inference`` of a ``PredictionResult``); its times, flags,
    ``seq`` and ``meta`` are the batch's, as are its window and timestamp. Markers go round the
    model, unchanged. It works on bounded and unbounded input.

    After ``with_exception_handling``, a call that raises is tried again batch by batch, and only
    the batches that fail are set aside.

    Args:
        model_handler: An unkeyed ``ModelHandler``. Its own settings say how many batches go into
            one call, and its pre- and postprocessing functions are applied. After
            ``with_no_batching()``, each batch's ``data`` is the examples of one call, and the
            result is the list of their results.
        **options: For ``RunInference``, such as ``inference_args``.
    """

    def __init__(self, model_handler: ModelHandler, **options: Any) -> None:
        super().__init__()
        if isinstance(model_handler, KeyedModelHandler):
            raise TypeError("RunModel keeps the keys itself: give it the unkeyed model handler.")
        if not isinstance(model_handler, ModelHandler):
            kind = type(model_handler).__name__
            raise TypeError(f"model_handler must be a Beam ModelHandler, not {kind}.")
        self._handler = model_handler
        self._options = options

    def expand(self, batches: beam.PCollection) -> Any:
        keeps, output_type = self._keeps_rejected, _output_type(batches.element_type)
        handler = KeyedModelHandler(_Core(self._handler, keeps))
        results = (
            batches
            | "Label" >> beam.ParDo(_LabelFn(list(self._handler.get_preprocess_fns()), keeps))
            | "RunInference" >> RunInference(handler, **self._options)
        )
        unlabel = beam.ParDo(_UnlabelFn(self._handler, keeps))
        if not keeps:
            return results | "Unlabel" >> unlabel.with_output_types(output_type)
        frames, rejected = split_outputs(results, "Unlabel", unlabel, output_type)
        return self._finish([batches], frames, [rejected])


class _Core:
    """A handler that is spared markers, and lacks the steps that ``KeyedModelHandler`` refuses."""

    def __init__(self, handler: ModelHandler, keeps_rejected: bool) -> None:
        self._handler, self._keeps_rejected = handler, keeps_rejected

    def __getattr__(self, name: str) -> Any:
        if name == "_handler" or name.startswith("__"):  # Unpickling asks before it fills in.
            raise AttributeError(name)
        return getattr(self._handler, name)

    def get_preprocess_fns(self) -> list[Any]:
        return []

    def get_postprocess_fns(self) -> list[Any]:
        return []

    def should_skip_batching(self) -> bool:
        return False

    def batch_elements_kwargs(self) -> Mapping[str, Any]:
        if self._handler.should_skip_batching():
            return {"max_batch_size": 1}
        kwargs = dict(self._handler.batch_elements_kwargs())
        for name in ("element_size_fn", "length_fn"):
            if kwargs.get(name):
                kwargs[name] = functools.partial(_size, kwargs[name])
        return kwargs

    def get_num_bytes(self, examples: Sequence[Any]) -> int:
        return self._handler.get_num_bytes(real) if (real := _real(examples)) else 0

    def run_inference(self, examples: Sequence[Any], model: Any, args: Any = None) -> list[Any]:
        results = iter(self._try(real, model, args) if (real := _real(examples)) else ())
        return [e if isinstance(e, _Nothing) else next(results) for e in examples]

    def _try(self, examples: list[Any], model: Any, args: Any) -> list[Any]:
        results = _attempt(self._keeps_rejected, self._infer, examples, model, args)
        if not isinstance(results, _Failed):
            return results
        if len(examples) == 1:
            return [results]
        return [self._try([example], model, args)[0] for example in examples]

    def _infer(self, examples: list[Any], model: Any, args: Any) -> list[Any]:
        if self._handler.should_skip_batching():
            return [list(self._handler.run_inference(call, model, args)) for call in examples]
        results = list(self._handler.run_inference(examples, model, args))
        if len(results) != len(examples):
            raise ValueError(
                f"{type(self._handler).__name__}.run_inference gave {len(results)} results for "
                f"{len(examples)} batches. It must give one for each, in their order."
            )
        return results


class _LabelFn(beam.DoFn):
    def __init__(self, steps: list[Callable[[Any], Any]], keeps_rejected: bool) -> None:
        self._steps, self._keeps_rejected = steps, keeps_rejected

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        key, batch = unkeyed(element)
        example = _attempt(self._keeps_rejected, self._example, batch)
        if not (self._keeps_rejected or batch.is_marker):
            batch = _with_data(batch, None)
        yield (key, batch, timestamp), example

    def _example(self, batch: Any) -> Any:
        if not isinstance(batch, Frame):
            kind = type(batch).__name__
            raise TypeError(f"RunModel takes batches or (key, batch) pairs, not {kind}.")
        return _Nothing() if batch.is_marker else _apply(self._steps, batch.data)


class _UnlabelFn(beam.DoFn):
    def __init__(self, handler: ModelHandler, keeps_rejected: bool) -> None:
        self._steps = [*handler.get_postprocess_fns(), _without_example]
        self._lists, self._keeps_rejected = handler.should_skip_batching(), keeps_rejected

    def process(
        self, element: tuple[_Label, Any], window: Any = beam.DoFn.WindowParam
    ) -> Iterator[Any]:
        (key, batch, timestamp), result = element
        if not isinstance(result, _Nothing):
            result = _attempt(self._keeps_rejected, self._finished, result)
        # RunInference has moved everything to the end of its window. A TimestampedValue would
        # get its windows afresh, and so be copied into every sliding window that holds it.
        if isinstance(result, _Failed):
            letter = set_aside(keyed(key, batch), result.error, True).value
            yield beam.pvalue.TaggedOutput(
                REJECTED_TAG, WindowedValue(letter, timestamp, (window,))
            )
        else:
            frame = batch if isinstance(result, _Nothing) else _with_data(batch, result)
            yield WindowedValue(keyed(key, frame), timestamp, (window,))

    def _finished(self, result: Any) -> Any:
        if self._lists:
            return [_apply(self._steps, each) for each in result]
        return _apply(self._steps, result)


def _attempt(keeps_rejected: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        if not keeps_rejected:
            raise
        return _Failed(error)


def _real(examples: Sequence[Any]) -> list[Any]:
    # Beam hands on a tuple, where a handler on its own gets a list, and may rely on that.
    return [example for example in examples if not isinstance(example, _Nothing)]


def _size(measure: Callable[[Any], int], example: Any) -> int:
    return 1 if isinstance(example, _Nothing) else measure(example)


def _apply(steps: list[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _without_example(result: Any) -> Any:
    return result.inference if isinstance(result, PredictionResult) else result


def _with_data(batch: Frame, data: Any) -> Frame:
    times = batch.start_time, batch.end_time
    return Frame(data, *times, flags=batch.flags, seq=batch.seq, meta=batch.meta)


def _output_type(input_type: Any) -> Any:
    if isinstance(input_type, TupleConstraint) and len(input_type.tuple_types) == 2:
        return Tuple[input_type.tuple_types[0], Frame]
    return Frame if isinstance(input_type, type) and issubclass(input_type, Frame) else Any
