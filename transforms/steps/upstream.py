"""What a live step learns, on applying, of the steps of ours that come before it."""

from collections.abc import Iterable
from typing import NamedTuple

import apache_beam as beam

from beam_dataflow.streaming.timing import Timing, slowest

_ATTRIBUTE = "_beam_dataflow_upstream"


class Upstream(NamedTuple):
    timing: Timing = Timing()
    #: Those of the first steps of the chain. See ``keeper``.
    nudges: tuple[beam.PCollection, ...] = ()


def upstream_of(pcolls: Iterable[beam.PCollection]) -> Upstream:
    """Looks through all steps that state nothing, as the user's own do."""
    found: list[Upstream] = []
    seen: set[int] = set()
    ahead = list(pcolls)
    while ahead:
        if id(pcoll := ahead.pop()) in seen:
            continue
        seen.add(id(pcoll))
        if hasattr(pcoll, _ATTRIBUTE):
            found.append(getattr(pcoll, _ATTRIBUTE))
        elif pcoll.producer:
            ahead += pcoll.producer.inputs
    nudges = dict.fromkeys(pcoll for each in found for pcoll in each.nudges)
    return Upstream(slowest(each.timing for each in found), tuple(nudges))


def tell_later_steps(output: beam.PCollection, upstream: Upstream) -> None:
    setattr(output, _ATTRIBUTE, upstream)
