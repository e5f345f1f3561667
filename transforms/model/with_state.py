"""The user's three functions as the model that the rules of sequences run."""

from collections.abc import Callable, Mapping, Sized
from typing import Any

from beam_dataflow.copying import copied
from beam_dataflow.elements import keyed
from beam_dataflow.frames import Frame
from beam_dataflow.transforms.model.collating import collated
from beam_dataflow.transforms.model.results import kind_of, name_of, one_for_each

_REMEDY = "Return a tuple (results, states), with one of each for each batch, in their order."


class ModelWithState:
    """The three travel together, so ``state`` and ``finish`` may be methods of the model."""

    takes_markers = False

    def __init__(
        self,
        function: Callable[..., Any],
        state: Callable[[], Any],
        finish: Callable[[Any], Any] | None,
        collate: bool,
        pad_value: Any,
        context: bool,
    ) -> None:
        if not callable(state):
            raise TypeError(
                f"state must be a callable that gives a fresh state, not {type(state).__name__}: "
                "each sequence needs its own."
            )
        if not (finish is None or callable(finish)):
            raise TypeError(f"finish must be a callable, not {type(finish).__name__}.")
        self._function, self.start, self._finish = function, state, finish
        self._collate, self._pad_value, self._context = collate, pad_value, context
        self.has_finish = finish is not None

    def loaded(self) -> "ModelWithState":
        if hasattr(self._function, "setup"):
            self._function.setup()
        return self

    def step(
        self, keys: list[Any], batches: list[Frame], states: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        # A result has its batch's other fields, whatever the function does to these.
        context = [copied(list(map(keyed, keys, batches)))] if self._context else []
        if self._collate:
            masked = [(batch.data, getattr(batch, "mask", None)) for batch in batches]
            returned = self._function(*collated(masked, self._pad_value), *context, states)
        else:
            returned = self._function([batch.data for batch in batches], *context, states)
        name, count = name_of(self._function), len(batches)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise TypeError(f"{name} gave {kind_of(returned)} for {count} batches. {_REMEDY}")
        results, states = returned
        if not isinstance(states, Sized) or isinstance(states, Mapping | str | bytes | set):
            raise TypeError(f"{name} gave {kind_of(states)} as its {count} states. {_REMEDY}")
        if len(states) != count:
            raise ValueError(f"{name} gave {len(states)} states for {count} batches. {_REMEDY}")
        return one_for_each(results, count, name), list(states)

    def finish(self, state: Any) -> Any:
        return copied(self._finish(state)) if self._finish else None
