"""Turns a file's samples into frames."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame

State = Mapping[str, np.ndarray]


class Framer(Protocol):
    """Makes the frames of one file. It sees the samples in order, so it may keep state."""

    #: The number of samples that ``feed`` takes at a time.
    block_size: int

    def feed(self, samples: np.ndarray, position: int, last: bool) -> Iterable[Frame]:
        """Takes the block that begins at sample ``position``, and gives the frames now complete.

        The last block may be short or empty. With it the framer gives all that it holds, and EOS.
        """

    def earliest(self, position: int) -> float:
        """The time before which no frame starts any more, after ``position`` samples."""

    def save(self) -> State:
        """What a new framer needs in order to go on from here. It changes nothing."""


#: Takes a file's path, its sample rate, the next sample's index and the state saved there (empty
#: at sample 0). It must be picklable; the framer need not be.
FramerFactory = Callable[[str, int, int, State], Framer]


class FixedFramer:
    """Gives frames of one length, with the samples as they are.

    With ``fill``, the last frame is filled up with that value so that it can be stacked on the
    others. It keeps its true times.
    """

    def __init__(
        self,
        path: str,
        sample_rate: int,
        position: int,
        state: State,
        *,
        frame_duration: float,
        fill: float | None = None,
    ) -> None:
        self.block_size = max(1, round(sample_rate * frame_duration / 1000))
        self._rate = sample_rate
        self._fill = fill

    def feed(self, samples: np.ndarray, position: int, last: bool) -> Iterable[Frame]:
        start, end = self.earliest(position), self.earliest(position + len(samples))
        if not len(samples):
            return [Frame(None, end, flags=FlowFlag.EOS)]
        if last and self._fill is not None:
            widths = [(0, self.block_size - len(samples))] + [(0, 0)] * (samples.ndim - 1)
            samples = np.pad(samples, widths, constant_values=self._fill)
        flags = FlowFlag.EOS if last else 0
        return [Frame(samples, start, end, flags=flags, meta={"sample_rate": self._rate})]

    def earliest(self, position: int) -> float:
        return position * 1000 / self._rate

    def save(self) -> State:
        return {}
