"""``Collect``: each stream's batches or results in one list."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.elements import keyed, unkeyed
from beam_dataflow.frames import FlowFlag
from beam_dataflow.model_state.collecting import Collecting
from beam_dataflow.model_state.terms import ModelSettings, checked_flags
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.model.applying import run_in_order
from beam_dataflow.transforms.steps.rejecting import RejectingTransform


class Collect(RejectingTransform):
    """Gives ``(key, list)`` with a stream's batches, results or frames in order, up to each flag.

    The input may come in any order, bounded or live, and have any data. The end of the input ends
    a list too. Markers end a list and are not in it, so a list may be empty. Copies count once.
    The output is in the global window.

    Args:
        until: The flags that end a list.
        idle_time: In streaming, a list also ends when its stream has sent no frame for so many
            milliseconds. Without it, no pause ends one.
        num_shards, max_delay: As for a ``RunModel`` with state.
    """

    def __init__(
        self,
        until: int = FlowFlag.EOS,
        *,
        idle_time: Any = None,
        num_shards: int = ModelSettings.num_shards,
        max_delay: Any = 0,
    ) -> None:
        super().__init__()
        self._settings = ModelSettings(
            reset_on=checked_flags("until", until),
            max_wait=0,
            num_shards=num_shards,
            max_delay=max_delay,
            idle_time=ModelSettings.idle_time if idle_time is None else idle_time,
            lag=None if idle_time is None else 0,
        )

    def expand(self, batches: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        model = Collecting(self._settings.reset_on)
        results, rejected = run_in_order(batches, model, self._settings, True, self._keeps_rejected)
        output_type = Keys(batches.element_type).element_type(Any)
        lists = results | "Lists" >> beam.FlatMap(_list_in).with_output_types(output_type)
        return self._finish([batches], lists, rejected)


def _list_in(element: Any) -> Iterator[Any]:
    key, result = unkeyed(element)
    if result.data is not None:
        yield keyed(key, result.data)
