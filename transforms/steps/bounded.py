"""Cuts bounded input. Grouping costs far less there than state and timers do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import apache_beam as beam
from apache_beam.transforms import window

from beam_dataflow.cutting.checked import CheckedFrames
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME
from beam_dataflow.transforms.runners import runs_in_memory
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.parcels import Parcel
from beam_dataflow.transforms.steps.emitting import Emit


def group_early(pcoll: beam.PCollection) -> beam.PCollection:
    """Groups by key, and stamps each group as its earliest element.

    A group is otherwise stamped at the end of time, and on Prism a later grouping would drop
    every batch that is stamped back into its own window. FnApiRunner keeps no watermark on bounded
    input, and holding one would cost it several times as much as the grouping itself.
    """
    if not runs_in_memory(pcoll.pipeline):
        earliest = window.TimestampCombiner.OUTPUT_AT_EARLIEST
        hold = beam.WindowInto(window.GlobalWindows(), timestamp_combiner=earliest)
        pcoll = pcoll | "HoldWatermark" >> hold
    return pcoll | "Group" >> beam.GroupByKey()


def streams_in(parcels: Iterable[bytes]) -> dict[bytes, CheckedFrames]:
    """All the frames of each stream in a group, by key."""
    parts: dict[bytes, list[CheckedFrames]] = defaultdict(list)
    for encoded in parcels:
        parcel = Parcel.decode(encoded)
        for key, first, stop in parcel.streams():
            parts[key].append(parcel.frames.slice(first, stop))
    return {key: CheckedFrames.concatenate(own) for key, own in parts.items()}


class CutGroup(Emit):
    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._rule = rule_for(settings)

    def process(self, element: tuple[bytes, Iterable[bytes]]) -> Iterator[Any]:
        for key, frames in streams_in(element[1]).items():
            for outcome in Cutter(self._rule).cut(frames):
                yield from self._emit(key, outcome, repeat(BEGINNING_OF_TIME), self._rule.settings)
