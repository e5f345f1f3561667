"""Turns what the cutter decided into Beam's outputs."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.errors import LateFrameError
from beam_dataflow.joining import join
from beam_dataflow.outcomes import LATE, REJECTED, Counts, Cut, Outcome, Rejection
from beam_dataflow.plain import keyed, warn_of_size
from beam_dataflow.releasing import clocks_differ
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS
from beam_dataflow.transforms.keys import Keys
from beam_dataflow.transforms.reporting import REJECTED_TAG, dead_letter, report
from beam_dataflow.transforms.windowing import stamped

_LOGGER = logging.getLogger(__name__)


class Emit(beam.DoFn):
    """The part that the bounded and the streaming cut share."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def start_bundle(self) -> None:
        self._counts = Counts()

    def finish_bundle(self) -> None:
        report(self._counts)

    def _emit(self, key_bytes: bytes, outcome: Outcome, times: Iterable[int]) -> Iterator[Any]:
        """``times`` has the earliest timestamp that each cut may be given."""
        self._counts.add(outcome.counts)
        if not outcome.cuts and not outcome.rejections:
            return
        key = self._keys.decode(key_bytes)
        if outcome.rejections:
            yield from self._reject(key, outcome.rejections)
        warn_of_size(key, outcome, self._settings)
        for cut, time in zip(outcome.cuts, times, strict=False):
            yield stamped(keyed(key, join(cut, self._settings)), self._stamp(cut, time))

    def _stamp(self, cut: Cut, released: int) -> int:
        settings = self._settings
        if settings.by_clock:
            return cut.window + settings.time_window * MS - 1
        if settings.pad_to and not cut.is_marker:
            return max(cut.window + settings.time_window * MS - 1, released)
        last = cut.rows[-1]
        return max(last.end - (last.end > last.start and not cut.is_marker), released)

    def _reject(self, key: Any, rejections: list[Rejection]) -> Iterator[Any]:
        late = [each for each in rejections if each.kind is LateFrameError]
        self._counts[LATE] += len(late)
        self._counts[REJECTED] += len(rejections) - len(late)
        for rejection in rejections:
            if self._keeps_rejected:
                record = dead_letter(keyed(key, rejection.row.to_frame()), rejection.error(key))
                yield beam.pvalue.TaggedOutput(REJECTED_TAG, record)
            elif rejection.kind is not LateFrameError:
                raise rejection.error(key)
            elif reason := clocks_differ(rejection, self._settings):
                raise rejection._replace(reason=reason).error(key)
        if late and not self._keeps_rejected:
            _LOGGER.warning(
                "Dropped %d late frame(s). The first: %s", len(late), late[0].error(key)
            )
