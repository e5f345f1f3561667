"""Beam's counters and distributions."""

import contextlib
import functools
import time
from collections.abc import Iterator

import apache_beam as beam
import numpy as np
from apache_beam.metrics import Metrics

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings

counter = functools.cache(functools.partial(Metrics.counter, "beam_dataflow"))
distribution = functools.cache(functools.partial(Metrics.distribution, "beam_dataflow"))
#: A distribution's sum has 64 bits, and a frame's time may be wrong by any amount.
_LARGEST = 2**42


class Counting(beam.DoFn):
    """A step that gathers its counts, and reports them once in each bundle."""

    def start_bundle(self) -> None:
        self._counts = Counts()

    def finish_bundle(self) -> None:
        report(self._counts)


def report(counts: Counts) -> None:
    """Moves counts into the counters of their names."""
    for name, count in counts.items():
        if count:
            counter(name).inc(count)
    counts.clear()


def observe(name: str, value: int) -> None:
    """Adds a value to the distribution of this name."""
    distribution(name).update(max(-_LARGEST, min(value, _LARGEST)))


def observe_batch(batch: Batch, settings: Settings) -> None:
    distribution("batch_frames").update(len(batch.spans))
    if batch.mask is not None and (settings.fixed_items or settings.padding):
        real = np.count_nonzero(batch.mask) / max(batch.mask.size, 1)
        distribution("batch_padding_percent").update(round(100 * (1 - real)))


@contextlib.contextmanager
def timed_call(batches: int) -> Iterator[None]:
    """For one call of a model."""
    began = time.perf_counter()
    try:
        yield
    finally:
        observe("model_call_batches", batches)
        observe("model_call_micros", round((time.perf_counter() - began) * 1e6))
