"""What ``ReadAudio``, ``PlayAudio`` and ``ReadVideo`` have in common."""

import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.errors import AudioError, VideoError
from beam_dataflow.messages import spelled
from beam_dataflow.transforms.io.files import (
    AUDIO,
    FoundFiles,
    find,
)
from beam_dataflow.transforms.io.media_parameters import Tracks
from beam_dataflow.transforms.io.tracks import Ending
from beam_dataflow.transforms.steps.metrics import counter
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside

#: The tag of the output that has one ``Ending`` for each file. Job graphs hold it.
ENDINGS = "outcomes"

_LOG = logging.getLogger(__name__)


class MediaSource(RejectingTransform):
    """Finds the files, and reports what came of each. A subclass reads them."""

    def __init__(self, inputs: list[str] | FoundFiles, tracks: Tracks) -> None:
        super().__init__()
        # The commands have searched already.
        self._found = inputs if isinstance(inputs, FoundFiles) else None
        self._patterns = inputs.paths if isinstance(inputs, FoundFiles) else inputs
        self._tracks = tracks

    def display_data(self) -> dict[str, Any]:
        more = len(self._patterns) - 3
        inputs = ", ".join(self._patterns[:3]) + (f" and {more} more" if more > 0 else "")
        return {"inputs": inputs} | {n: value for n, value in self._tracks.shown.items() if value}

    def _paths(self, begin: beam.pvalue.PBegin) -> list[str]:
        if not isinstance(begin, beam.pvalue.PBegin):
            name = type(self).__name__
            raise TypeError(f"{name} is a source: write pipeline | {name}(inputs).")
        if self._found:
            return self._found.paths
        found = find(self._patterns, self._tracks.kind)
        if found.skipped:
            _LOG.warning("Skipped by their extension: %s.", found.skipped_text())
        if found.barren:
            raise FileNotFoundError(self._tracks.kind.none_in(found.barren))
        return found.paths

    def _result(self, frames: beam.PCollection, endings: beam.PCollection) -> Any:
        return self._finish([endings], frames, [self._report(endings, self._keeps_rejected)])

    def _report(self, endings: beam.PCollection, keeps_rejected: bool) -> beam.PCollection:
        kind = self._tracks.kind.name
        return endings | "Report" >> beam.FlatMap(_account_for, kind, keeps_rejected)


def _account_for(ending: Ending, kind: str, keeps_rejected: bool) -> Iterator[Any]:
    if ending.loss:
        counter(f"{kind}_files_damaged").inc()
    if ending.warning:
        _LOG.warning("%s", ending.warning)
    counter(f"{kind}_files_{'read' if ending.error is None else 'rejected'}").inc()
    if ending.error is not None:
        remedy = "" if keeps_rejected else " with_exception_handling() sets such files aside."
        error = (AudioError if kind == AUDIO.name else VideoError)(spelled(ending.error) + remedy)
        yield set_aside(ending.path, error, keeps_rejected).value
