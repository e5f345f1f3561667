"""What ``ReadAudio``, ``PlayAudio`` and ``ReadVideo`` have in common."""

import functools
import importlib.util
import logging
import math
import numbers
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.errors import AudioError, VideoError
from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.media.voice import RATE, VoiceFramer
from beam_dataflow.times import is_int, plain_duration
from beam_dataflow.transforms.io.files import AUDIO, Found, Inputs, as_patterns, find
from beam_dataflow.transforms.io.tracks import AudioTrack, Ending, OpenTrack
from beam_dataflow.transforms.steps.counters import counter
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside

#: The tag of the output that has one ``Ending`` for each file. Job graphs hold it.
ENDINGS = "outcomes"
#: The bound on a frame's duration and on the watermark's lag, in milliseconds.
AN_HOUR = 3_600_000
HIGHEST_RATE = 768_000
CHANNELS = ("keep", "mono", "split")

_LOG = logging.getLogger(__name__)


class MediaSource(RejectingTransform):
    """Finds the files, has a subclass read them, and reports what came of each."""

    _kind = AUDIO
    _key_type: Any = str
    _open_track: OpenTrack
    #: The arguments that a runner shows.
    _shown: dict[str, Any]

    def __init__(self, inputs: Inputs | Found) -> None:
        super().__init__()
        # The commands have searched already.
        self._found = inputs if isinstance(inputs, Found) else None
        self._patterns = inputs.paths if isinstance(inputs, Found) else as_patterns(inputs)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        frames, endings = self._read(begin, self._paths(begin))
        return self._finish([endings], frames, [self._report(endings, self._keeps_rejected)])

    def display_data(self) -> dict[str, Any]:
        more = len(self._patterns) - 3
        inputs = ", ".join(self._patterns[:3]) + (f" and {more} more" if more > 0 else "")
        return {"inputs": inputs} | {n: value for n, value in self._shown.items() if value}

    @property
    def _element_type(self) -> Any:
        return tuple[self._key_type, Frame]  # type: ignore[name-defined]

    def _paths(self, begin: beam.pvalue.PBegin) -> list[str]:
        if not isinstance(begin, beam.pvalue.PBegin):
            name = type(self).__name__
            raise TypeError(f"{name} is a source: write pipeline | {name}(inputs).")
        if self._found:
            return self._found.paths
        found = find(self._patterns, self._kind)
        if found.skipped:
            _LOG.warning("Skipped by their extension: %s.", found.skipped_text())
        if found.barren:
            raise FileNotFoundError(self._kind.none_in(found.barren))
        return found.paths

    def _read(self, begin: beam.pvalue.PBegin, paths: list[str]) -> tuple[Any, Any]:
        """Gives the frames and the endings."""
        raise NotImplementedError

    def _report(self, endings: beam.PCollection, keeps_rejected: bool) -> beam.PCollection:
        return endings | "Report" >> beam.FlatMap(_account_for, self._kind.name, keeps_rejected)


class AudioSource(MediaSource):
    def __init__(
        self,
        inputs: Inputs | Found,
        frame_duration: float,
        sample_rate: int | None,
        channels: str,
        detect_voice: bool,
    ) -> None:
        super().__init__(inputs)
        duration = checked_duration("frame_duration", frame_duration)
        if sample_rate is not None:
            sample_rate = checked_int("sample_rate", sample_rate, most=HIGHEST_RATE)
        if channels not in CHANNELS:
            raise ValueError(f'channels must be "keep", "mono" or "split", not {channels!r}.')
        if channels == "split":
            self._key_type = tuple[str, int]
        if detect_voice:
            _check_voice(sample_rate, channels)
        shape: dict[str, Any] = {"sample_rate": sample_rate, "channels": channels}
        self._shown = shape | {"frame_duration": duration, "detect_voice": detect_voice}
        fixed = functools.partial(FixedFramer, frame_duration=duration)
        self._open_track = functools.partial(
            AudioTrack, make_framer=VoiceFramer if detect_voice else fixed, **shape
        )

    def _fill_last_frames(self, fill: float) -> None:
        """For the command, so that a file's last frame can be stacked on the others."""
        duration = self._shown["frame_duration"]
        framer = functools.partial(FixedFramer, frame_duration=duration, fill=fill)
        self._open_track = functools.partial(self._open_track, make_framer=framer)


def _check_voice(sample_rate: int | None, channels: str) -> None:
    if sample_rate != RATE or channels == "keep":
        raise ValueError(f'detect_voice needs sample_rate={RATE}, and channels="mono" or "split".')
    if not all(map(importlib.util.find_spec, ("onnxruntime", "silero_vad"))):
        raise ImportError('detect_voice needs an extra: run pip install ".[speech]" in a clone.')


def _account_for(ending: Ending, kind: str, keeps_rejected: bool) -> Iterator[Any]:
    if ending.warning:
        counter(f"{kind}_files_damaged").inc()
        _LOG.warning("%s", ending.warning)
    counter(f"{kind}_files_{'read' if ending.error is None else 'rejected'}").inc()
    if ending.error is not None:
        remedy = "" if keeps_rejected else " with_exception_handling() sets such files aside."
        error = (AudioError if kind == AUDIO.name else VideoError)(ending.error + remedy)
        yield set_aside(ending.path, error, keeps_rejected).value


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
