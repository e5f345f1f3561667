"""What ``ReadAudio``, ``PlayAudio`` and ``ReadVideo`` have in common."""

import functools
import logging
import math
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np

from beam_dataflow.errors import AudioError, VideoError
from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.media.silero import check_installed
from beam_dataflow.media.voice import RATE, VoiceFramer
from beam_dataflow.times import is_int, plain_duration
from beam_dataflow.transforms.io.files import (
    AUDIO,
    FileKind,
    FoundFiles,
    Patterns,
    as_patterns,
    find,
)
from beam_dataflow.transforms.io.tracks import AudioTrack, Ending, OpenTrack
from beam_dataflow.transforms.steps.metrics import counter
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside

#: The tag of the output that has one ``Ending`` for each file. Job graphs hold it.
ENDINGS = "outcomes"
#: The bound on a frame's duration and on the watermark's lag, in milliseconds.
AN_HOUR = 3_600_000
HIGHEST_RATE = 768_000
CHANNELS = ("keep", "mono", "split")

_LOG = logging.getLogger(__name__)


class Tracks(NamedTuple):
    """How each file becomes frames."""

    kind: FileKind
    open: OpenTrack
    #: The arguments that a runner shows.
    shown: dict[str, Any]
    key_type: Any = str

    @property
    def element_type(self) -> Any:
        return tuple[self.key_type, Frame]  # type: ignore[name-defined]


class MediaSource(RejectingTransform):
    """Finds the files, and reports what came of each. A subclass reads them."""

    def __init__(self, inputs: Patterns | FoundFiles, tracks: Tracks) -> None:
        super().__init__()
        # The commands have searched already.
        self._found = inputs if isinstance(inputs, FoundFiles) else None
        self._patterns = inputs.paths if isinstance(inputs, FoundFiles) else as_patterns(inputs)
        self._tracks = tracks

    def display_data(self) -> dict[str, Any]:
        more = len(self._patterns) - 3
        inputs = ", ".join(self._patterns[:3]) + (f" and {more} more" if more > 0 else "")
        return {"inputs": inputs} | {n: value for n, value in self._tracks.shown.items() if value}

    def _paths(self, begin: beam.pvalue.PBegin) -> list[str]:
        if not isinstance(begin, beam.pvalue.PBegin):
            name = type(self).__name__
            raise TypeError(f"{name} is a source: write pipeline | {name}(inputs).")
        if self._found:
            return self._found.paths
        found = find(self._patterns, self._tracks.kind)
        if found.skipped:
            _LOG.warning("Skipped by their extension: %s.", found.skipped_text())
        if found.barren:
            raise FileNotFoundError(self._tracks.kind.none_in(found.barren))
        return found.paths

    def _result(self, frames: beam.PCollection, endings: beam.PCollection) -> Any:
        return self._finish([endings], frames, [self._report(endings, self._keeps_rejected)])

    def _report(self, endings: beam.PCollection, keeps_rejected: bool) -> beam.PCollection:
        kind = self._tracks.kind.name
        return endings | "Report" >> beam.FlatMap(_account_for, kind, keeps_rejected)


def audio_tracks(
    frame_duration: float = 20,
    sample_rate: int | None = None,
    channels: str = "keep",
    detect_voice: bool = False,
    fill: float | None = None,
    *,
    allow_partial: bool = False,
) -> Tracks:
    """Checks the arguments of ``ReadAudio``. ``fill`` is as for ``FixedFramer``."""
    duration = checked_duration("frame_duration", frame_duration)
    if sample_rate is not None:
        sample_rate = checked_int("sample_rate", sample_rate, most=HIGHEST_RATE)
    if channels not in CHANNELS:
        raise ValueError(f'channels must be "keep", "mono" or "split", not {channels!r}.')
    if detect_voice:
        _check_voice(sample_rate, channels)
    shape: dict[str, Any] = {"sample_rate": sample_rate, "channels": channels}
    shape["allow_partial"] = checked_bool("allow_partial", allow_partial)
    fixed = functools.partial(FixedFramer, frame_duration=duration, fill=fill)
    return Tracks(
        AUDIO,
        functools.partial(AudioTrack, make_framer=VoiceFramer if detect_voice else fixed, **shape),
        shown=shape | {"frame_duration": duration, "detect_voice": detect_voice},
        key_type=tuple[str, int] if channels == "split" else str,
    )


def _check_voice(sample_rate: int | None, channels: str) -> None:
    if sample_rate != RATE or channels == "keep":
        raise ValueError(f'detect_voice needs sample_rate={RATE}, and channels="mono" or "split".')
    check_installed("detect_voice")


def _account_for(ending: Ending, kind: str, keeps_rejected: bool) -> Iterator[Any]:
    if ending.loss:
        counter(f"{kind}_files_damaged").inc()
    if ending.warning:
        _LOG.warning("%s", ending.warning)
    counter(f"{kind}_files_{'read' if ending.error is None else 'rejected'}").inc()
    if ending.error is not None:
        remedy = "" if keeps_rejected else " with_exception_handling() sets such files aside."
        error = (AudioError if kind == AUDIO.name else VideoError)(ending.error + remedy)
        yield set_aside(ending.path, error, keeps_rejected).value


def checked_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__} {value!r}.")
    return bool(value)


def checked_int(name: str, value: Any, *, most: float = math.inf) -> int:
    if not is_int(value):
        raise TypeError(f"{name} must be an int, not {type(value).__name__} {value!r}.")
    return int(checked_number(name, value, most=most))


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
