"""``RunModel``: batches through any Beam ``ModelHandler``, with their streams and times kept."""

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
from apache_beam.transforms.window import TimestampedValue
from apache_beam.typehints.typehints import Tuple, TupleConstraint
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.elements import keyed, unkeyed
from beam_dataflow.frames import Frame

#: What travels beside an example: the key, the batch without its data, and its timestamp.
_Label = tuple[Any, Frame, Timestamp]


class _Nothing:
    """A marker's example, and its result.

    Markers travel with the batches because a ``Flatten`` would end the fused stage: FnApiRunner
    would hold every result until the last, and an EOS could overtake its stream's results.
    """


class RunModel(beam.PTransform):
    """Runs a model on each batch's ``data`` with Beam's ``RunInference``.

    ``(key, Batch)`` gives ``(key, Frame)``, and bare batches give bare frames. The frame's
    ``data`` is the model's result (the ``inference`` of a ``PredictionResult``); its times, flags,
    ``seq`` and ``meta`` are the batch's, as are its window and timestamp. Markers go round the
    model, unchanged. It works on bounded and unbounded input.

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

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        handler = KeyedModelHandler(_Core(self._handler))
        unlabel = beam.ParDo(_UnlabelFn(self._handler))
        return (
            batches
            | "Label" >> beam.ParDo(_LabelFn(list(self._handler.get_preprocess_fns())))
            | "RunInference" >> RunInference(handler, **self._options)
            | "Unlabel" >> unlabel.with_output_types(_output_type(batches.element_type))
        )


class _Core:
    """A handler that is spared markers, and lacks the steps that ``KeyedModelHandler`` refuses."""

    def __init__(self, handler: ModelHandler) -> None:
        self._handler = handler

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
        results = iter(self._infer(real, model, args) if (real := _real(examples)) else ())
        return [e if isinstance(e, _Nothing) else next(results) for e in examples]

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
    def __init__(self, steps: list[Callable[[Any], Any]]) -> None:
        self._steps = steps

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        key, batch = unkeyed(element)
        if not isinstance(batch, Frame):
            kind = type(batch).__name__
            raise TypeError(f"RunModel takes batches or (key, batch) pairs, not {kind}.")
        if batch.is_marker:
            yield (key, batch, timestamp), _Nothing()
        else:
            yield (key, _with_data(batch, None), timestamp), _apply(self._steps, batch.data)


class _UnlabelFn(beam.DoFn):
    def __init__(self, handler: ModelHandler) -> None:
        self._steps = [*handler.get_postprocess_fns(), _without_example]
        self._lists = handler.should_skip_batching()

    def process(self, element: tuple[_Label, Any]) -> Iterator[Any]:
        (key, batch, timestamp), result = element
        if isinstance(result, _Nothing):
            frame = batch
        elif self._lists:
            frame = _with_data(batch, [_apply(self._steps, each) for each in result])
        else:
            frame = _with_data(batch, _apply(self._steps, result))
        # RunInference has moved everything to the end of its window.
        yield TimestampedValue(keyed(key, frame), timestamp)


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
