"""Cuts bounded input. Grouping costs far less there than state and timers do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import window

from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.cutting.sections import cutter_after
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.encoding.parcels import Parcel
from beam_dataflow.transforms.runners import runs_in_memory
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.packing import key_and_section

#: In the place of a stream's key, it marks the frames before the group's section.
BEFORE = b""


def group_early(pcoll: beam.PCollection, suffix: str = "") -> beam.PCollection:
    """Groups by key, and stamps each group as its earliest element.

    A group is otherwise stamped at the end of time, and on Prism a later grouping would drop
    every batch that is stamped back into its own window. FnApiRunner keeps no watermark on bounded
    input, and holding one would cost it several times as much as the grouping itself.
    """
    if not runs_in_memory(pcoll.pipeline):
        earliest = window.TimestampCombiner.OUTPUT_AT_EARLIEST
        hold = beam.WindowInto(window.GlobalWindows(), timestamp_combiner=earliest)
        pcoll = pcoll | f"HoldWatermark{suffix}" >> hold
    return pcoll | f"Group{suffix}" >> beam.GroupByKey()


def streams_in(parcels: Iterable[bytes]) -> dict[bytes, CheckedFrames]:
    """All the frames of each stream in a group, by key."""
    parts: dict[bytes, list[CheckedFrames]] = defaultdict(list)
    for encoded in parcels:
        parcel = Parcel.decode(encoded)
        for key, first, stop in parcel.streams():
            parts[key].append(parcel.frames.slice(first, stop))
    return {key: CheckedFrames.concatenate(own) for key, own in parts.items()}


def cut_group(
    address: bytes, parcels: Iterable[bytes], rule: Rule
) -> Iterator[tuple[bytes, Outcome]]:
    """What is decided about each stream in a group, with its key."""
    streams = streams_in(parcels)
    before = streams.pop(BEFORE, None)
    for key, frames in streams.items():
        cutter = cutter_after(before, key_and_section(address)[1], rule) if before else Cutter(rule)
        for outcome in cutter.cut(frames):
            yield key, outcome


class CutGroup(Emit):
    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._rule = rule_for(settings)

    def process(self, element: tuple[bytes, Iterable[bytes]]) -> Iterator[Any]:
        for key, outcome in cut_group(*element, self._rule):
            yield from self._emit(key, outcome, self._rule.settings)
