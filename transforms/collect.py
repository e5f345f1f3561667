"""``Collect``: each stream's batches or results in one list."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any

import apache_beam as beam

from beam_dataflow.elements import keyed, unkeyed
from beam_dataflow.frames import FlowFlag
from beam_dataflow.model_state.collecting import Collecting
from beam_dataflow.model_state.terms import ModelSettings, ShardParameters
from beam_dataflow.parameters import Flags, Millis, documented
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.model.applying import run_in_order
from beam_dataflow.transforms.steps.rejecting import RejectingTransform


@documented
@dataclasses.dataclass(eq=False, repr=False)
class Collect(RejectingTransform, ShardParameters):
    """Gives ``(key, list)`` with a stream's batches, results or frames in order, up to each flag.

    The input may come in any order, bounded or live, and have any data. The end of the input ends
    a list too. Markers end a list and are not in it, so a list may be empty. Copies count once.
    The output is in the global window.
    """

    until: Annotated[int, Flags("The flags that end a list.")] = FlowFlag.EOS
    _: dataclasses.KW_ONLY
    idle_time: Annotated[
        int | None,
        Millis(
            "On live input, a list also ends when its stream has been silent for so many "
            "milliseconds. Without it, no pause ends a list."
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__init__()
        self._settings = ModelSettings(
            reset_on=self.until,
            max_wait=0,
            num_shards=self.num_shards,
            max_delay=self.max_delay,
            idle_time=ModelSettings.idle_time if self.idle_time is None else self.idle_time,
            lag=None if self.idle_time is None else 0,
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
