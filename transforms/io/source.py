"""What ``ReadAudio`` and ``PlayAudio`` have in common."""

import copy
import functools
import math
import numbers
from typing import Any, Self

import apache_beam as beam

from beam_dataflow.media.framers import FixedFramer, FramerFactory
from beam_dataflow.transforms.io.files import Inputs, as_patterns, find_audio, nothing_found
from beam_dataflow.transforms.io.tracks import report

#: The tag of the output that has one ``Outcome`` for each file.
OUTCOMES = "outcomes"
#: The bound on a frame's duration and on the watermark's lag, in milliseconds.
AN_HOUR = 3_600_000


class AudioSource(beam.PTransform):
    """Finds the files, has a subclass read them, and reports what came of each."""

    def __init__(self, inputs: Inputs, frame_duration: float) -> None:
        super().__init__()
        self._patterns = as_patterns(inputs)
        self._frame_duration = checked_number("frame_duration", frame_duration, most=AN_HOUR)
        self._handle_errors = False

    def with_exception_handling(self) -> Self:
        """Gives ``(frames, rejected)``, so that an unreadable file does not fail the pipeline.

        A rejected record has Beam's dead-letter shape:
        ``(path, (AudioError, message, traceback lines))``.
        """
        handling = copy.copy(self)
        handling._handle_errors = True
        return handling

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if not isinstance(begin, beam.pvalue.PBegin):
            name = type(self).__name__
            raise TypeError(f"{name} is a source: write pipeline | {name}(inputs).")
        paths, barren = find_audio(self._patterns)
        if barren:
            raise FileNotFoundError(nothing_found(barren))
        make_framer = functools.partial(FixedFramer, frame_duration=self._frame_duration)
        frames, outcomes = self._read(begin, paths, make_framer)
        rejected = outcomes | "Report" >> beam.FlatMap(report, handle_errors=self._handle_errors)
        return (frames, rejected) if self._handle_errors else frames

    def display_data(self) -> dict[str, Any]:
        more = len(self._patterns) - 3
        inputs = ", ".join(self._patterns[:3]) + (f" and {more} more" if more > 0 else "")
        return {"inputs": inputs, "frame_duration": self._frame_duration}

    def _read(
        self, begin: beam.pvalue.PBegin, paths: list[str], make_framer: FramerFactory
    ) -> tuple[beam.PCollection, beam.PCollection]:
        raise NotImplementedError


def checked_number(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> float:
    """Returns a positive number as a float, or raises."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__} {value!r}.")
    number = float(value)
    if not (number > 0 or (zero and number == 0)):
        raise ValueError(f"{name} must be {'0 or more' if zero else 'more than 0'}, not {value}.")
    if number > most:
        raise ValueError(f"{name} must be at most {most}, not {value}.")
    return number
