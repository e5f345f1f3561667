"""Cuts bounded input. Grouping costs far less there than state and timers do."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import apache_beam as beam
from apache_beam.transforms import window

from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME
from beam_dataflow.transforms.runners import keeps_watermarks
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.runs import decode_runs
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.packing import SPAN


def group_early(pcoll: beam.PCollection) -> beam.PCollection:
    """Groups by key, and stamps each group as its earliest element.

    A group is otherwise stamped at the end of time, and on Prism a later grouping would drop
    every batch that is stamped back into its own window.
    """
    if keeps_watermarks(pcoll.pipeline):
        earliest = window.TimestampCombiner.OUTPUT_AT_EARLIEST
        hold = beam.WindowInto(window.GlobalWindows(), timestamp_combiner=earliest)
        pcoll = pcoll | "HoldWatermark" >> hold
    return pcoll | "Group" >> beam.GroupByKey()


class CutGroup(Emit):
    """Cuts all the runs of one stream, or of one span of it."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._settings = settings

    def process(self, element: tuple[bytes, Iterable[bytes]]) -> Iterator[Any]:
        key, runs = element
        outcome = Cutter(self._settings).cut_all(*decode_runs(runs))
        return self._emit(key[: -SPAN.size], outcome, repeat(BEGINNING_OF_TIME), self._settings)
