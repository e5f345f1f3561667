"""Adds steps to a job without moving the numbers of its other steps.

Beam numbers all steps in a row, and Flink's stored timers have their step's number. So a step that
an earlier release did not have gets a number of another kind, or savepoints would not resume.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam


class Added:
    """The kind of those numbers. Its name is in their steps' ids."""


def number_apart(pipeline: beam.Pipeline, *steps: Any) -> None:
    for step in steps:
        pipeline.component_id_map.get_or_assign(step, Added, step.full_label)


@contextlib.contextmanager
def numbered_apart(pipeline: beam.Pipeline) -> Iterator[None]:
    """For all steps that are applied within it."""
    applied = pipeline.transforms_stack[-1].parts
    count = len(applied)
    yield
    steps = applied[count:]
    for step in steps:  # It grows meanwhile.
        steps += step.parts
    number_apart(pipeline, *steps)
