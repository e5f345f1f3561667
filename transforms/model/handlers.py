"""The ``ModelHandler``s that ``RunModel`` gives to ``RunInference``."""

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import length_hint
from typing import Any

from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler

from beam_dataflow.copying import copied
from beam_dataflow.transforms.model.collating import collated
from beam_dataflow.transforms.model.labelling import Failed, Nothing, attempt
from beam_dataflow.transforms.model.pinning import Pin
from beam_dataflow.transforms.model.results import (
    name_of,
    one_for_each,
    refuse_ambiguous,
    results_of,
)
from beam_dataflow.transforms.steps.metrics import timed_call


class FunctionHandler(ModelHandler):
    """Makes a model of a callable. Beam loads a model once in each process."""

    def __init__(self, function: Any, collate: bool, pad_value: Any, context: bool) -> None:
        super().__init__()
        self.function = checked_function(function)
        self._collate, self._pad_value, self._context = collate, pad_value, context

    def load_model(self) -> Any:
        if hasattr(self.function, "setup"):
            self.function.setup()
        return functools.partial(self.function)  # Beam needs a weak reference to it.

    def run_inference(self, batch: Sequence[Any], model: Any, inference_args: Any = None) -> Any:
        examples = self._without_context(batch)
        arguments = collated(examples, self._pad_value) if self._collate else [examples]
        elements = [[copied(element) for _, element in batch]] if self._context else []
        return model(*arguments, *elements, **inference_args or {})

    def _without_context(self, batch: Sequence[Any]) -> Sequence[Any]:
        return [example for example, _ in batch] if self._context else batch

    def validate_inference_args(self, inference_args: Any) -> None:
        pass

    def get_num_bytes(self, batch: Sequence[Any]) -> int:
        # By default Beam pickles each call's data, just to count it.
        examples = self._without_context(batch)
        return sum(getattr(each[0] if self._collate else each, "nbytes", 0) for each in examples)


class Labelled(KeyedModelHandler):
    """Beam 2.69 does not ask the inner handler whether to batch, and can make an empty call."""

    def __init__(self, handler: "Guarded", is_filled: bool) -> None:
        super().__init__(handler)
        self._is_filled = is_filled

    def should_skip_batching(self) -> bool:
        return self._is_filled

    def get_num_bytes(self, batch: Sequence[Any]) -> int:
        return super().get_num_bytes(batch) if batch else 0

    def run_inference(self, batch: Sequence[Any], model: Any, inference_args: Any = None) -> Any:
        return super().run_inference(batch, model, inference_args) if batch else []


class Guarded:
    """A handler that is spared markers, and lacks the steps that ``KeyedModelHandler`` refuses."""

    def __init__(
        self, handler: ModelHandler, collates: bool, keeps_rejected: bool, pin: Pin
    ) -> None:
        self._handler, self._collates, self._keeps_rejected = handler, collates, keeps_rejected
        self._pin = pin

    def __getattr__(self, name: str) -> Any:
        if name == "_handler" or name.startswith("__"):  # Unpickling asks before it fills in.
            raise AttributeError(name)
        return getattr(self._handler, name)

    def load_model(self) -> Any:
        return self._pin.hold(self._handler.load_model())

    def get_preprocess_fns(self) -> list[Any]:
        return []

    def get_postprocess_fns(self) -> list[Any]:
        return []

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
        return [e if isinstance(e, Nothing) else next(results) for e in examples]

    def _try(self, examples: list[Any], model: Any, args: Any) -> list[Any]:
        results = attempt(self._keeps_rejected, self._infer, examples, model, args)
        if not isinstance(results, Failed):
            return results
        if len(examples) == 1:
            return [results]
        return [self._try([example], model, args)[0] for example in examples]

    def _infer(self, examples: list[Any], model: Any, args: Any) -> list[Any]:
        name = _name(self._handler)
        if not self._handler.should_skip_batching():
            with timed_call(len(examples)):
                return one_for_each(self._call(examples, model, args), len(examples), name)
        results = []
        for call in examples:
            with timed_call(1):
                returned = self._call(call, model, args)
                refuse_ambiguous(returned, length_hint(call), name)
                results.append(results_of(returned, name))
        return results

    def _call(self, examples: Any, model: Any, args: Any) -> Any:
        # A model may change its input, which a retry, a dead letter or another step still needs.
        # Collating makes new arrays anyway.
        examples = examples if self._collates else copied(examples)
        return self._handler.run_inference(examples, model, args)


def checked_function(function: Any) -> Any:
    if not callable(function) or isinstance(function, type):
        kind = "a class" if callable(function) else type(function).__name__
        raise TypeError(f"model_handler must be a callable or a Beam ModelHandler, not {kind}.")
    return function


def _name(handler: ModelHandler) -> str:
    if isinstance(handler, FunctionHandler):
        return name_of(handler.function)
    return f"{type(handler).__name__}.run_inference"


def _real(examples: Sequence[Any]) -> list[Any]:
    # Beam hands on a tuple, where a handler on its own gets a list, and may rely on that.
    return [example for example in examples if not isinstance(example, Nothing)]


def _size(measure: Callable[[Any], int], example: Any) -> int:
    return 1 if isinstance(example, Nothing) else measure(example)
