"""Reads a file in portions on streaming Dataflow, which commits all that one call gives at once.

A decoder cannot be stored, so the process keeps each reading open between its portions. Any other
process starts it again, and passes over what has left: the outputs are the same each time.
"""

import copy
import itertools
import threading
import uuid
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from beam_dataflow.transforms.runners import is_streaming_dataflow
from beam_dataflow.transforms.steps.sizes import size_of

PORTION_BYTES = 32 * 2**20
_MOST_OPEN = 32
#: More outputs than any file has.
_ALL = 2**62


def reading_step(files: beam.PCollection, read: beam.DoFn) -> beam.ParDo:
    """``read`` takes one of these elements, and is a generator."""
    return beam.ParDo(_InPortions(read) if is_streaming_dataflow(files) else read)


class _Reading(NamedTuple):
    #: How many outputs it has given.
    position: int
    read: beam.DoFn
    outputs: Generator[Any, None, None]


#: By step and file, the oldest first. Runners make copies of a step as they please.
_OPEN: dict[tuple[str, str], _Reading] = {}
_LOCK = threading.Lock()


class _Tracker(OffsetRestrictionTracker):
    def try_split(self, fraction_of_remainder: float) -> Any:
        """Nothing is gained by reading two parts at once."""
        return None if fraction_of_remainder else super().try_split(0)


class _Outputs(beam.RestrictionProvider):
    def initial_restriction(self, element: Any) -> OffsetRange:
        return OffsetRange(0, _ALL)

    def create_tracker(self, restriction: OffsetRange) -> _Tracker:
        return _Tracker(restriction)

    def restriction_size(self, element: Any, restriction: OffsetRange) -> int:
        return 1


class _InPortions(beam.DoFn):
    def __init__(self, read: beam.DoFn) -> None:
        self._read, self._name = read, uuid.uuid4().hex

    def process(
        self, file: Any, tracker: Any = beam.DoFn.RestrictionParam(_Outputs())
    ) -> Iterator[Any]:
        name, size = (self._name, repr(file)), 0
        position, read, outputs = self._resume(name, file, tracker.current_restriction().start)
        while size < PORTION_BYTES and tracker.try_claim(position):
            if (output := next(outputs, None)) is None:
                read.finish_bundle()
                tracker.try_claim(_ALL)
                return
            position, size = position + 1, size + size_of(output)
            yield output
        read.finish_bundle()
        with _LOCK:
            _OPEN[name] = _Reading(position, read, outputs)
            if len(_OPEN) > _MOST_OPEN:
                _OPEN.pop(next(iter(_OPEN))).outputs.close()
        if size >= PORTION_BYTES:
            tracker.defer_remainder()

    def _resume(self, name: tuple[str, str], file: Any, start: int) -> _Reading:
        with _LOCK:
            reading = _OPEN.pop(name, None)
        if reading is None or reading.position > start:
            read = copy.copy(self._read)
            reading = _Reading(0, read, read.process(file))
        reading.read.start_bundle()
        for _ in itertools.islice(reading.outputs, start - reading.position):
            pass
        reading.read.start_bundle()  # What was passed over has been counted.
        return reading._replace(position=start)
