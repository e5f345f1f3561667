"""What ``ReadAudio`` and ``PlayAudio`` have in common."""

import functools
import logging
import math
import numbers
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.errors import AudioError
from beam_dataflow.media.framers import FixedFramer, FramerFactory
from beam_dataflow.times import plain_duration
from beam_dataflow.transforms.io.files import Inputs, as_patterns, find_audio, nothing_found
from beam_dataflow.transforms.io.tracks import Ending
from beam_dataflow.transforms.steps.counters import counter
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside

#: The tag of the output that has one ``Ending`` for each file. Job graphs hold it.
ENDINGS = "outcomes"
#: The bound on a frame's duration and on the watermark's lag, in milliseconds.
AN_HOUR = 3_600_000

_LOG = logging.getLogger(__name__)


class AudioSource(RejectingTransform):
    """Finds the files, has a subclass read them, and reports what came of each."""

    def __init__(self, inputs: Inputs, frame_duration: float) -> None:
        super().__init__()
        self._patterns = as_patterns(inputs)
        self._frame_duration = checked_duration("frame_duration", frame_duration)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if not isinstance(begin, beam.pvalue.PBegin):
            name = type(self).__name__
            raise TypeError(f"{name} is a source: write pipeline | {name}(inputs).")
        paths, barren = find_audio(self._patterns)
        if barren:
            raise FileNotFoundError(nothing_found(barren))
        make_framer = functools.partial(FixedFramer, frame_duration=self._frame_duration)
        frames, endings = self._read(begin, paths, make_framer)
        rejected = endings | "Report" >> beam.FlatMap(_account_for, self._keeps_rejected)
        return self._finish([endings], frames, [rejected])

    def display_data(self) -> dict[str, Any]:
        more = len(self._patterns) - 3
        inputs = ", ".join(self._patterns[:3]) + (f" and {more} more" if more > 0 else "")
        return {"inputs": inputs, "frame_duration": self._frame_duration}

    def _read(
        self, begin: beam.pvalue.PBegin, paths: list[str], make_framer: FramerFactory
    ) -> tuple[beam.PCollection, beam.PCollection]:
        raise NotImplementedError


def _account_for(ending: Ending, keeps_rejected: bool) -> Iterator[Any]:
    if ending.warning:
        counter("audio_files_damaged").inc()
        _LOG.warning("%s", ending.warning)
    counter("audio_files_read" if ending.error is None else "audio_files_rejected").inc()
    if ending.error is not None:
        remedy = "" if keeps_rejected else " with_exception_handling() sets such files aside."
        yield set_aside(ending.path, AudioError(ending.error + remedy), keeps_rejected).value


def checked_duration(name: str, value: Any, *, zero: bool = False) -> float:
    return checked_number(name, plain_duration(name, value), zero=zero, most=AN_HOUR)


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
