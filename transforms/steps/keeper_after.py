"""On Prism, the keeper that holds the watermark is in a step of its own, after the stateful one.

Prism fires a key's timers when the *earlier* step's watermark has passed them, even if parcels
still wait under other keys. A keeper among those keys would let go before their batches have left.
A later step's timers do wait for those parcels.
"""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import on_timer

from beam_dataflow.transforms.encoding.keys import KEEPER_KEY
from beam_dataflow.transforms.runners import in_own_stage
from beam_dataflow.transforms.state.timers import Timers
from beam_dataflow.transforms.steps.keeper import Keeper
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec

_NUDGE = tuple[bytes, bytes]
_HEAD, _SPEC = bag_param("head"), timer_spec()
_TIMER = beam.DoFn.TimerParam(_SPEC)


class KeepAfter(beam.PTransform):
    """Takes a stateful step's input and then its outputs. Gives the outputs, held back."""

    def __init__(self, max_delay: int) -> None:
        super().__init__()
        self._max_delay = max_delay

    def expand(self, pcolls: Sequence[beam.PCollection]) -> list[beam.PCollection]:
        parcels, *outputs = pcolls
        nudges = parcels | "Nudges" >> beam.FlatMap(_nudge_in).with_output_types(_NUDGE)
        merged = (nudges, _watermark_of(outputs[0], _NUDGE, "Passed")) | "Merge" >> beam.Flatten()
        held = in_own_stage(merged) | "Hold" >> beam.ParDo(_Keep(self._max_delay))
        return [
            (each, _watermark_of(held, each.element_type, f"Held{n}"))
            | f"Output{n}" >> beam.Flatten()
            for n, each in enumerate(outputs)
        ]


def _nudge_in(element: tuple[bytes, Any]) -> list[tuple[bytes, bytes]]:
    key, value = element  # In a node, the value begins with its input's number.
    return [(key, value if type(value) is bytes else value[1])] if key == KEEPER_KEY else []


def _watermark_of(pcoll: beam.PCollection, element_type: Any, label: str) -> beam.PCollection:
    """A collection without elements."""
    nothing = pcoll | label >> beam.FlatMap(_nothing)
    nothing.element_type = element_type
    return nothing


def _nothing(element: Any) -> list[Any]:
    return []


class _Keep(beam.DoFn):
    def __init__(self, max_delay: int) -> None:
        self._max_delay = max_delay

    def process(self, element: tuple[bytes, bytes], timer: Any = _TIMER, head: Any = _HEAD) -> None:
        Keeper(head, Timers(timer, self._max_delay), None).nudge(element[1])

    @on_timer(_SPEC)
    def wake(
        self, tag: str = beam.DoFn.DynamicTimerTagParam, timer: Any = _TIMER, head: Any = _HEAD
    ) -> None:
        Keeper(head, Timers(timer, self._max_delay), None).wake(tag)
