"""One audio file on its way to becoming frames, and what came of it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.errors import AudioError
from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import FramerFactory, State
from beam_dataflow.times import MS
from beam_dataflow.transforms.io.files import open_audio


class Ending(NamedTuple):
    """How the reading of a file ended, or for a table that of one of its pieces."""

    path: str
    seconds: float = 0.0
    warning: str | None = None
    error: str | None = None
    #: For a piece: its name within the file, its rows, and how much of the file it is.
    piece: str = ""
    rows: int = 0
    share: float = 1


class Track:
    """Reads a file through a framer. ``ending`` is None until the last frame has been made.

    A file that cannot be read raises nothing: it has its ending at once.
    """

    def __init__(
        self, path: str, make_framer: FramerFactory, position: int = 0, state: State | None = None
    ) -> None:
        self.path = path
        self.ending: Ending | None = None
        try:
            self._reader = open_audio(path, position)
        except AudioError as error:
            self.ending = Ending(path, error=str(error))
            return
        self._framer = make_framer(path, self._reader.sample_rate, position, state or {})

    @property
    def position(self) -> int:
        """The index of the next sample."""
        return self._reader.position

    @property
    def next_due(self) -> float:
        """The time at which the next block ends."""
        return (self.position + self._framer.block_size) * 1000 / self._reader.sample_rate

    @property
    def earliest(self) -> float:
        """The time before which no frame starts any more."""
        return self._framer.earliest(self.position)

    def save(self) -> State:
        return self._framer.save()

    def frames(self, until: float = math.inf) -> Iterator[Frame]:
        """Goes on through the blocks that end by the time ``until``."""
        while self.ending is None and self.next_due <= until:
            position = self.position
            samples = self._reader.read(self._framer.block_size)
            last = self._reader.at_end
            if last:
                self._end()
            yield from self._framer.feed(samples, position, last)

    def close(self) -> None:
        """Abandons the file. One that was read to its end is closed already."""
        if self.ending is None:
            self._reader.close()

    def _end(self) -> None:
        reader = self._reader
        reader.close()
        self.ending = Ending(
            self.path,
            reader.position / reader.sample_rate,
            reader.warning and f"{self.path}: {reader.warning}.",
            str(reader.error) if reader.error else None,
        )


def as_element(path: str, frame: Frame) -> TimestampedValue:
    """The frame as an element of its file's stream, stamped with its start."""
    return TimestampedValue((path, frame), Timestamp(micros=round(frame.start_time * MS)))
