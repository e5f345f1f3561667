"""Turns what the cutter decided into Beam's outputs and counters."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.joining import join, output_stamp
from beam_dataflow.cutting.outcomes import LATE, REJECTED, Outcome
from beam_dataflow.elements import keyed
from beam_dataflow.errors import LateFrameError
from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.steps.metrics import Counting, observe, observe_batch
from beam_dataflow.transforms.steps.rejecting import set_aside
from beam_dataflow.transforms.steps.windowing import stamped

_LOGGER = logging.getLogger(__name__)


class Emit(Counting):
    """The part that all steps which cut share."""

    #: Whether a late frame that nothing keeps is dropped, or fails the pipeline as others do.
    _drops_late_frames = True

    def __init__(self, keys: Keys, keeps_rejected: bool) -> None:
        self._keys, self._keeps_rejected = keys, keeps_rejected
        self._advisor = Advisor()

    def _emit(
        self, key_bytes: bytes, outcome: Outcome, settings: Settings, stamps: Sequence[int] = ()
    ) -> Iterator[Any]:
        """Live batches come with their Beam timestamps. Any other has its last instant."""
        if not (
            outcome.cuts or outcome.rejections or outcome.disorder or any(outcome.counts.values())
        ):
            return
        key = self._keys.decode(key_bytes)
        yield from self._account(key, outcome, settings)
        stamps = stamps or [output_stamp(cut, settings) for cut in outcome.cuts]
        for cut, stamp in zip(outcome.cuts, stamps, strict=True):
            self._review(key, batch := join(cut, settings), settings)
            yield stamped(keyed(key, batch), stamp)

    def _review(self, key: Any, batch: Batch, settings: Settings) -> None:
        if batch.data is not None:
            self._advisor.review_batch(key, batch, settings)
            observe_batch(batch, settings)

    def _account(self, key: Any, outcome: Outcome, settings: Settings) -> list[Any]:
        """Counts and logs an outcome. Returns its dead letters."""
        self._counts.add(outcome.counts)
        self._advisor.review(key, outcome.counts, settings)
        for behind in outcome.disorder:
            observe("frame_disorder_ms", behind // MS)
        letters, dropped = [], []
        for rejection in outcome.rejections:
            is_late = rejection.kind is LateFrameError
            self._counts[LATE if is_late else REJECTED] += 1
            if self._keeps_rejected or not (is_late and self._drops_late_frames):
                element = keyed(key, rejection.frame.to_frame())
                letters.append(set_aside(element, rejection.error(key), self._keeps_rejected))
            elif reason := rejection.fatal_reason:
                raise rejection._replace(reason=reason).error(key)
            else:
                dropped.append(rejection)
        if dropped:
            first = dropped[0].error(key)
            _LOGGER.warning("Dropped %d late frame(s). The first: %s", len(dropped), first)
        return letters
