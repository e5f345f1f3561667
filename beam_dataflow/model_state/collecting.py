"""``Collect`` as a model with state: the state is the list so far."""

from typing import Any

from beam_dataflow.frames import Frame


class Collecting:
    has_finish = takes_markers = True

    def __init__(self, until: int) -> None:
        self._until = until

    def loaded(self) -> "Collecting":
        return self

    def start(self) -> list[Frame]:
        return []

    def step(
        self, keys: list[Any], batches: list[Frame], states: list[list[Frame]]
    ) -> tuple[list[None], list[list[Frame]]]:
        for batch, state in zip(batches, states, strict=True):
            if batch.flags & self._until or not batch.is_marker:
                state.append(batch)
        return [None] * len(batches), states

    def finish(self, state: list[Frame]) -> list[Frame] | None:
        """A marker that ends a list makes it one, even if it is empty. Other markers do not."""
        return [batch for batch in state if not batch.is_marker] if state else None
