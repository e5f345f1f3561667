"""Brings batches of like length together, so that ``collate`` pads little."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.elements import unkeyed
from beam_dataflow.transforms.steps.sizes import size_of

#: The buffer has so many calls, or whole calls up to about so many bytes.
CALLS = 32
MOST_BYTES = 64 * 2**20


class SortByLength(beam.DoFn):
    """For bounded input. Markers wait with the batches, so that none overtakes its stream's."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size

    def start_bundle(self) -> None:
        self._batches: list[WindowedValue] = []
        self._markers: list[WindowedValue] = []
        self._size = 0

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Iterator[Any]:
        is_marker = getattr(unkeyed(element)[1], "is_marker", True)
        (self._markers if is_marker else self._batches).append(whole.with_value(element))
        self._size += size_of(element)
        calls, rest = divmod(len(self._batches), self._batch_size)
        is_full = not rest and (calls in (0, CALLS) or self._size >= MOST_BYTES)
        if is_full or len(self._markers) > CALLS * self._batch_size:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        held = sorted(self._batches, key=lambda each: -_values_in(unkeyed(each.value)[1].data))
        held += self._markers
        self.start_bundle()
        return iter(held)


def _values_in(data: Any) -> int:
    """Batches that can be collated differ along one axis only, so this orders them by length."""
    if isinstance(data, Mapping):
        return max(map(_values_in, data.values()), default=0)
    return int(np.prod(getattr(data, "shape", len(data) if isinstance(data, list) else 1)))
