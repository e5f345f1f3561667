"""The steps that read whole files: into frames, or straight into batches."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import NO_FRAMES
from beam_dataflow.cutting.outcomes import FRAMES_IN, Outcome
from beam_dataflow.elements import keyed
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.tracks import OpenTrack, as_element
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.rejecting import set_aside


class ReadFrames(beam.DoFn):
    def __init__(self, open_track: OpenTrack) -> None:
        self._open_track = open_track

    def process(self, path: str) -> Iterator[Any]:
        with contextlib.closing(self._open_track(path)) as track:
            for key, frame in track.frames():
                yield as_element(key, frame)
        yield beam.pvalue.TaggedOutput(ENDINGS, track.ending)


class ReadBatches(Emit):
    """A file is read in order, so it needs no shuffle, and memory holds only the open batch."""

    def __init__(
        self, open_track: OpenTrack, settings: Settings, keys: Keys, keeps_rejected: bool
    ) -> None:
        super().__init__(keys, keeps_rejected)
        self._open_track, self._settings = open_track, settings

    def process(self, path: str) -> Iterator[Any]:
        checker = Checker(self._settings, copies=False)
        cutters: dict[Any, Cutter] = defaultdict(
            functools.partial(Cutter, rule_for(self._settings))
        )
        with contextlib.closing(self._open_track(path)) as track:
            for key, frames in track.frames(in_bulk=True):
                checked, invalid = checker.check(key, frames, BEGINNING_OF_TIME, frames.meta)
                for frame, error in invalid:
                    yield set_aside(keyed(key, frame), error, self._keeps_rejected)
                for outcome in cutters[key].cut(checked, is_all=False):
                    yield from self._outputs(key, outcome)
        for key, cutter in cutters.items():
            for outcome in cutter.cut(NO_FRAMES):
                yield from self._outputs(key, outcome)
        self._counts.add(checker.counts)
        ending = track.ending._replace(rows=checker.counts[FRAMES_IN])
        yield beam.pvalue.TaggedOutput(ENDINGS, ending)

    def _outputs(self, key: Any, outcome: Outcome) -> Iterator[Any]:
        return self._emit(self._keys.encode(key), outcome, self._settings)
