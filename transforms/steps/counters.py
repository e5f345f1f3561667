"""Beam's counters."""

import functools

from apache_beam.metrics import Metrics

from beam_dataflow.cutting.outcomes import Counts

counter = functools.cache(functools.partial(Metrics.counter, "beam_dataflow"))


def report(counts: Counts) -> None:
    """Moves counts into the counters of their names."""
    for name, count in counts.items():
        if count:
            counter(name).inc(count)
    counts.clear()
