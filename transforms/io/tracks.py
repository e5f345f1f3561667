"""One file on its way to becoming frames, and what came of it."""

import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.decoding import AudioReader
from beam_dataflow.media.framers import FramerFactory, State
from beam_dataflow.media.storage import Incomplete, NoTrack, Undecodable
from beam_dataflow.media.video import VideoReader
from beam_dataflow.messages import named
from beam_dataflow.times import MS
from beam_dataflow.transforms.io.files import open_file
from beam_dataflow.transforms.migrations.voice import upgraded

#: Frames that are read in bulk come about this many values at a time.
_BULK_VALUES = 2**19


class Ending(NamedTuple):
    """How the reading of a file ended, or for a table that of one of its pieces."""

    path: str
    seconds: float = 0.0
    warning: str | None = None
    #: Why the file is rejected. The parameters in it are marked: see ``messages``.
    error: str | None = None
    #: The rows or frames that were read, where they are counted.
    rows: int = 0
    #: For a piece: its name within the file, and how much of the file it is.
    piece: str = ""
    share: float = 1
    #: Its rows that were set aside, its first and last time in µs, and the usual step in ms.
    unread: int = 0
    span: tuple[int, int] | None = None
    step: float | None = None
    #: With ``allow_partial``: why a part of a sound or video file was not read.
    loss: str | None = None


class _Track:
    """``ending`` is None until the last frame has been made.

    A file that cannot be read raises nothing: its ending has the error. If that shows only after
    some frames, the last of those has SEG, since EOS says that a file was read. An error of our own
    is raised.
    """

    _reader: Any

    def __init__(self, path: str, make_reader: Callable[[BinaryIO], Any]) -> None:
        self.path = path
        self.ending: Ending | None = None
        try:
            self._reader = make_reader(open_file(path))
        except NoTrack as error:
            self.ending = Ending(path, warning=f"{path}: {error}.")
        except (OSError, Undecodable, Incomplete) as error:
            self.ending = Ending(path, error=_unreadable(path, error))

    def close(self) -> None:
        """Abandons the file. One that was read to its end is closed already."""
        if self.ending is None:
            self._reader.close()

    def _end(self, seconds: float) -> None:
        self._reader.close()
        path, storage = self.path, self._reader.storage
        if isinstance(storage.failure, OSError | Undecodable | Incomplete):
            self.ending = Ending(path, seconds, error=_unreadable(path, storage.failure))
        elif storage.failure:
            raise storage.failure
        elif loss := "; ".join(storage.losses):
            self.ending = Ending(path, seconds, f"{path} was read in part: {loss}.", loss=loss)
        else:
            self.ending = Ending(
                path, seconds, None if seconds else f"{path}: it holds no samples."
            )


class AudioTrack(_Track):
    """Reads sound through a framer, or with ``channels="split"`` through one for each channel."""

    def __init__(
        self,
        path: str,
        position: int = 0,
        state: State | None = None,
        *,
        make_framer: FramerFactory,
        sample_rate: int | None = None,
        channels: str = "keep",
        allow_partial: bool = False,
    ) -> None:
        position, state = upgraded(position, state or {})
        mono, self._splits = channels == "mono", channels == "split"
        super().__init__(
            path,
            lambda file: AudioReader(
                file, path, position, sample_rate, mono, allow_partial=allow_partial
            ),
        )
        if self.ending is None:
            names = [f"{n}/" for n in range(self._reader.channels)] if self._splits else [""]
            self._framers = {
                name: make_framer(self._reader.sample_rate, position, _part(state, name))
                for name in names
            }
            self._size = self._framers[names[0]].frame_size

    @property
    def position(self) -> int:
        """The index of the next sample."""
        return self._reader.position

    @property
    def next_due(self) -> float:
        """The time at which the next frame ends."""
        return (self.position + self._size) * 1000 / self._reader.sample_rate

    @property
    def earliest(self) -> float:
        """The time before which no frame starts any more."""
        return min(framer.earliest(self.position) for framer in self._framers.values())

    def save(self) -> State:
        return {
            prefix + name: array
            for prefix, framer in self._framers.items()
            for name, array in framer.save().items()
        }

    def frames(self, until: float = math.inf, in_bulk: bool = False) -> Iterator[tuple[Any, Any]]:
        """Gives keys and frames, up to the time ``until``. In bulk, most come as blocks."""
        while self.ending is None and self.next_due <= until:
            reader, position = self._reader, self.position
            count = max(1, in_bulk * _BULK_VALUES // (self._size * reader.channels))
            samples = reader.read(count * self._size)
            flags = FlowFlag.SEG if reader.position > position + len(samples) else 0
            if reader.at_end:
                flags = FlowFlag.SEG if reader.storage.failure else FlowFlag.EOS
                self._end(reader.position / reader.sample_rate)
            for channel, framer in enumerate(self._framers.values()):
                key = (self.path, channel) if self._splits else self.path
                own = samples[:, channel].copy() if len(self._framers) > 1 else samples
                for frame in framer.feed(own, position, flags):
                    yield key, frame


class VideoTrack(_Track):
    def __init__(
        self, path: str, *, fps: float | None, size: tuple[int, int] | None, allow_partial: bool
    ) -> None:
        super().__init__(
            path, lambda file: VideoReader(file, fps, size, allow_partial=allow_partial)
        )

    def frames(self, in_bulk: bool = False) -> Iterator[tuple[str, Frame]]:
        if self.ending is None:
            seconds = 0.0
            for frame in self._reader.frames():
                seconds += (frame.end_time - frame.start_time) / 1000
                yield self.path, frame
            self._end(seconds)


#: Takes a path and, for sound, a position and a state. It must be picklable.
OpenTrack = Callable[..., Any]


def as_element(key: Any, frame: Frame) -> TimestampedValue:
    """The frame as an element of its stream, stamped with its start."""
    return TimestampedValue((key, frame), Timestamp(micros=round(frame.start_time * MS)))


def _part(state: State, prefix: str) -> State:
    return {n.removeprefix(prefix): array for n, array in state.items() if n.startswith(prefix)}


def _unreadable(path: str, error: Exception) -> str:
    if isinstance(error, Incomplete):
        remedy = named("allow_partial", "True")
        return f"cannot read all of {path}: {error}. Give {remedy} to read a part."
    remedy = "Check the path and its permissions."
    if isinstance(error, Undecodable):
        remedy = "Convert it with the program that made it, or leave it out."
    cause = getattr(error, "strerror", None) or str(error)
    return f"cannot read {path}: {cause.rstrip('.')}. {remedy}"
