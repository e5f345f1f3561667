"""Warnings about input that is valid, but probably not what was meant."""

import logging
from typing import Any

import numpy as np

from beam_dataflow.cutting.outcomes import CLOSED_BY_SIZE, COPIES, Counts
from beam_dataflow.elements import stream_text
from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings
from beam_dataflow.warning import Warner

_LOGGER = logging.getLogger(__name__)


class Advisor(Warner):
    """Logs for one transform, one batcher, or one call of a plain function."""

    def review(self, key: Any, counts: Counts, settings: Settings) -> None:
        """Speaks of what became of some of a stream's frames."""
        if counts[COPIES]:
            self.once(
                "%s: dropped an exact copy of a frame, and will drop others without a word. If "
                "they are different samples that look alike, as from a still sensor with a coarse "
                "clock, number them with seq.",
                stream_text(key),
            )
        if counts[CLOSED_BY_SIZE]:
            limit = "pad_to" if settings.pad_to else "max_batch_bytes"
            remedy = "Raise it to keep such batches whole."
            if settings.pad_to:
                remedy = "If the source runs fast, resample_to gives each window one batch."
            _LOGGER.warning(
                "%s: a batch closed early at %s=%d. %s",
                *(stream_text(key), limit, getattr(settings, limit), remedy),
            )

    def review_batch(self, key: Any, batch: Batch, settings: Settings) -> None:
        places, lengths = settings.resample_to, batch.lengths
        if not places or batch.mask is None or np.count_nonzero(batch.mask) == batch.mask.size:
            return
        items = min(map(np.sum, lengths.values() if isinstance(lengths, dict) else [lengths]))
        if items >= places:
            self.once(
                "%s: the batch [%s, %s) ms has %d items for resample_to=%d, and still needs "
                "padding. If its stamps come in bursts, fill_gaps bridges the pauses, and "
                "CountBatch goes by order alone.",
                *(stream_text(key), batch.start_time, batch.end_time, items, places),
            )
