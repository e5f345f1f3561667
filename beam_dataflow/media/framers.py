"""Turns a file's samples into frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.frames import Frame

State = Mapping[str, np.ndarray]


class Framer(Protocol):
    """Makes the frames of one stream. It sees the samples in order, so it may keep state."""

    #: The samples in a frame.
    frame_size: int

    def feed(self, samples: np.ndarray, position: int, flags: int) -> Iterable[Frame | FrameBlock]:
        """Takes whole frames' samples from ``position`` on, and gives the frames now complete.

        With ``flags``, the samples are the last of the file or before a gap, and may be any number.
        The framer then gives all that it holds, and the flags.
        """

    def earliest(self, position: int) -> float:
        """The time before which no frame starts any more, after ``position`` samples."""

    def save(self) -> State:
        """What a new framer needs in order to go on from here. It changes nothing."""


#: Takes the sample rate, the next sample's index and the state saved there (empty at sample 0).
#: It must be picklable; the framer need not be.
FramerFactory = Callable[[int, int, State], Framer]


class FixedFramer:
    """Gives frames of one length, with the samples as they are.

    With ``fill``, the last frame is filled up with that value so that it can be stacked on the
    others. It keeps its true times.
    """

    def __init__(
        self,
        sample_rate: int,
        position: int,
        state: State,
        *,
        frame_duration: float,
        fill: float | None = None,
    ) -> None:
        check_resumed(state, has_voice=False)
        self.frame_size = max(1, round(sample_rate * frame_duration / 1000))
        self._rate = sample_rate
        self._fill = fill

    def feed(self, samples: np.ndarray, position: int, flags: int) -> Iterator[Frame | FrameBlock]:
        """All frames but the latest come as a block."""
        size, meta = self.frame_size, {"sample_rate": self._rate}
        if (count := (len(samples) - 1) // size) > 0:
            times = (position + size * np.arange(count + 1)) * 1000 / self._rate
            data = samples[: count * size].reshape(count, size, *samples.shape[1:])
            yield FrameBlock(data, times[:-1], times[1:], meta=meta)
            samples, position = samples[count * size :], position + count * size
        start, end = self.earliest(position), self.earliest(position + len(samples))
        if not len(samples):
            yield Frame(None, end, flags=flags)
            return
        if flags and self._fill is not None:
            widths = [(0, size - len(samples))] + [(0, 0)] * (samples.ndim - 1)
            samples = np.pad(samples, widths, constant_values=self._fill)
        yield Frame(samples, start, end, flags=flags, meta=meta)

    def earliest(self, position: int) -> float:
        return position * 1000 / self._rate

    def save(self) -> State:
        return {}


def check_resumed(state: State, *, has_voice: bool) -> None:
    if ("voice_memory" in state) != has_voice:
        raise ValueError(
            "A job cannot turn voice detection on or off when it resumes. Give detect_voice, or "
            "--time-window, as it was given when the checkpoint was made."
        )
