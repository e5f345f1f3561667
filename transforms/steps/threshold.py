"""Fails a pipeline that sets too much of its input aside."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.combiners import TupleCombineFn

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import unkeyed
from beam_dataflow.errors import InvalidFrameError


class Several(NamedTuple):
    """Stands for so many elements of the input."""

    elements: int


class Threshold(beam.PTransform):
    """Takes a transform's inputs and, last, its dead letters."""

    def __init__(self, threshold: float, windowing: Any) -> None:
        super().__init__()
        self._threshold, self._windowing = threshold, windowing

    def expand(self, pcolls: Sequence[beam.PCollection]) -> beam.PCollection:
        # Grouping loses the timestamps of bounded input, so that is judged as a whole.
        bounded = all(each.is_bounded for each in pcolls[:-1])
        windows = beam.window.GlobalWindows() if bounded else self._windowing
        if windows is None:
            raise ValueError(
                "On unbounded input, threshold needs windows to count in. Add, for example, "
                "threshold_windowing=beam.window.FixedWindows(60)."
            )
        tallies = tuple(
            each
            | f"Tally{number}" >> beam.Map(_tally, number == len(pcolls) - 1)
            | f"Window{number}" >> beam.WindowInto(windows)
            for number, each in enumerate(pcolls)
        )
        return (
            tallies
            | "Merge" >> beam.Flatten()
            | "Sum" >> beam.CombineGlobally(TupleCombineFn(sum, sum)).without_defaults()
            | "Check" >> beam.Map(_check, self._threshold)
        )


def _tally(element: Any, is_bad: bool) -> tuple[int, int]:
    if is_bad:
        return 0, 1
    if isinstance(element, Several):
        return element.elements, 0
    _, value = unkeyed(element)
    with contextlib.suppress(InvalidFrameError):
        return len(value) if isinstance(value, FrameBlock) else 1, 0
    return 1, 0


def _check(sums: tuple[int, int], threshold: float) -> None:
    total, bad = sums
    if total and bad > total * threshold:
        raise ValueError(
            f"{bad} of {total} elements were set aside, which is over threshold={threshold}. "
            "The dead letters have the causes."
        )
