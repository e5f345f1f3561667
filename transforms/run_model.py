"""``RunModel``: batches through a function or a model, with their streams and times kept."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import (
    KeyedModelHandler,
    ModelHandler,
    RunInference,
)
from apache_beam.typehints.typehints import Tuple, TupleConstraint

from beam_dataflow.frames import Frame
from beam_dataflow.model_state.terms import ModelSettings
from beam_dataflow.parameters import Filler, Switch, also_documenting
from beam_dataflow.transforms.model.applying import run_in_order
from beam_dataflow.transforms.model.filling import FillCalls
from beam_dataflow.transforms.model.handlers import (
    FunctionHandler,
    Guarded,
    Labelled,
    checked_function,
)
from beam_dataflow.transforms.model.labelling import LabelFn, UnlabelFn
from beam_dataflow.transforms.model.pinning import Pin
from beam_dataflow.transforms.model.sorting import SortByLength
from beam_dataflow.transforms.model.with_state import ModelWithState
from beam_dataflow.transforms.runners import (
    guard_checkpoints,
    is_streaming,
)
from beam_dataflow.transforms.steps.rejecting import (
    RejectingTransform,
    split_outputs,
)
from beam_dataflow.transforms.steps.windowing import WindowedParDo

_OF_STATE = ("max_wait", "reset_on", "max_replay_bytes", "num_shards", "max_delay", "idle_time")


@also_documenting(ModelSettings, _OF_STATE)
class RunModel(RejectingTransform):
    """Runs a model on each batch's ``data`` with Beam's ``RunInference``.

    ``(key, Batch)`` gives ``(key, Batch)``, and bare batches give bare ones. A result's ``data`` is
    what the model gave. Its other fields, its window and its timestamp are those of its batch.
    Markers go round the model. A worker process has one model, which several threads may call at
    once.

    Args:
        model_handler: A callable that takes a list of the batches' data, and returns a result for
            each. If it has ``setup()``, each worker process calls that once. Or one of Beam's
            unkeyed ``ModelHandler``s.
        batch_size: The most batches in a call, from any streams and windows. Without it, Beam or
            the handler chooses, and a call has batches of one window. A model with state takes 64.
        collate: Call the callable with ``(data, mask)``. ``data`` has the batches stacked, each
            padded to the longest, and ``mask`` is false for all padding.
        pad_value: What ``collate`` pads with, or a dict with a value for each tensor.
        context: Give the callable one more argument, after the data and any mask: the list of the
            call's elements, each ``(key, Batch)`` or a bare batch.
        **options: For Beam's ``RunInference``, such as ``inference_args``. A model with state takes
            none.
        state: A callable that gives a fresh state for each sequence. The model then takes the
            states as its last argument, and returns ``(results, states)``. Of the parameters below,
            only ``max_wait`` works without it.
        finish: Is called with a sequence's last state. Unless it returns None, that is one more
            result.
    """

    def __init__(
        self,
        model_handler: Any,
        *,
        batch_size: int | None = None,
        max_wait: Any = None,
        collate: bool = False,
        pad_value: Any = 0,
        context: bool = False,
        state: Callable[[], Any] | None = None,
        finish: Callable[[Any], Any] | None = None,
        reset_on: int | None = None,
        max_replay_bytes: int | None = None,
        num_shards: int | None = None,
        max_delay: Any = None,
        idle_time: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        batch_size = None if batch_size is None else ModelSettings.checked("batch_size", batch_size)
        context = Switch().checked("context", context)
        pad_value = Filler().checked("pad_value", pad_value)
        settings = _given(
            reset_on=reset_on,
            max_replay_bytes=max_replay_bytes,
            num_shards=num_shards,
            max_delay=max_delay,
            idle_time=idle_time,
        )
        self._model: ModelWithState | None = None
        if state is not None:
            _refuse_with_state(model_handler, list(options))
            function = checked_function(model_handler)
            self._model = ModelWithState(function, state, finish, collate, pad_value, context)
            self._settings = ModelSettings(
                **settings, **_given(batch_size=batch_size, max_wait=max_wait)
            )
            self._has_idle_time = idle_time is not None
            return
        if needless := [*_given(finish=finish), *settings]:
            raise ValueError(
                f"{needless[0]} is for a model with state. Give state too, or leave it out."
            )
        if isinstance(model_handler, KeyedModelHandler):
            raise TypeError("RunModel keeps the keys itself: give it the unkeyed model handler.")
        if not isinstance(model_handler, ModelHandler):
            model_handler = FunctionHandler(model_handler, collate, pad_value, context)
        elif collate:
            raise TypeError("collate needs a callable. A ModelHandler joins its examples itself.")
        elif context:
            raise TypeError("context needs a callable. A ModelHandler takes only its examples.")
        self._context = context
        if max_wait is not None and batch_size is None:
            raise ValueError("max_wait needs batch_size: the number of batches to wait for.")
        if batch_size and model_handler.should_skip_batching():
            raise ValueError(
                "After with_no_batching(), each batch is a call. Leave batch_size out."
            )
        self._handler, self._options, self._collate = model_handler, options, collate
        self._batch_size = batch_size
        self._max_wait = ModelSettings.checked("max_wait", max_wait) or 0

    def expand(self, batches: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        if self._model:
            results, letters = run_in_order(
                batches, self._model, self._settings, self._has_idle_time, self._keeps_rejected
            )
            return self._finish([batches], results, letters)
        guard_checkpoints(batches)
        keeps, output_type = self._keeps_rejected, _output_type(batches.element_type)
        label = LabelFn(
            list(self._handler.get_preprocess_fns()), self._collate, self._context, keeps
        )
        if self._collate and not is_streaming(batches):
            batches |= "Sort" >> beam.ParDo(SortByLength(self._batch_size or 8)).with_output_types(
                batches.element_type
            )
        examples = batches | "Label" >> beam.ParDo(label)
        if self._batch_size:
            examples |= "Fill" >> FillCalls(self._batch_size, self._max_wait)
        guarded = Guarded(self._handler, self._collate, keeps, Pin(batches.pipeline))
        handler = Labelled(guarded, is_filled=bool(self._batch_size))
        results = examples | "RunInference" >> RunInference(handler, **self._options)
        unlabel = WindowedParDo(UnlabelFn(self._handler, keeps), batches.windowing)
        if not keeps:
            return results | "Unlabel" >> unlabel.with_output_types(output_type)
        frames, rejected = split_outputs(results, "Unlabel", unlabel, output_type)
        return self._finish([batches], frames, [rejected])


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _refuse_with_state(model: Any, options: list[str]) -> None:
    if isinstance(model, ModelHandler):
        raise TypeError(
            "A ModelHandler cannot take a state. Give a callable (batches, states), and load its "
            "model in setup()."
        )
    if options:
        raise TypeError(
            f"RunModel with state cannot honour {', '.join(options)}: it runs its calls without "
            "RunInference."
        )


def _output_type(input_type: Any) -> Any:
    if isinstance(input_type, TupleConstraint) and len(input_type.tuple_types) == 2:
        return Tuple[input_type.tuple_types[0], Frame]
    return Frame if isinstance(input_type, type) and issubclass(input_type, Frame) else Any
