"""Where the windows on the clock lie. No other module computes that."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK

Times = TypeVar("Times", int, np.ndarray)
#: A section is about this long, or else one window.
SECTION_TIME = 4000 * MS


class Grid:
    """A window is known by its start, in microseconds."""

    def __init__(self, settings: Settings) -> None:
        self.length = settings.time_window * MS
        self.hop = (settings.hop or settings.time_window) * MS
        self.offset = settings.offset * MS % self.hop
        self._section = max(SECTION_TIME // self.length, 1) * self.length

    def window_of(self, time: Times) -> Times:
        """The last window that has begun at this time."""
        return (time + SLACK - self.offset) // self.hop * self.hop + self.offset

    def first_window_of(self, time: int) -> int:
        """The first window that has not ended at this time."""
        return self.window_of(time - self.length) + self.hop

    def first_window_from(self, time: int) -> int:
        """The first window that starts at this time or later."""
        return time - SLACK + (self.offset - time + SLACK) % self.hop

    def end_of_window_at(self, time: Times) -> Times:
        return self.window_of(time) + self.length

    def ends_of_hops(self, times: Iterable[int], together: int) -> list[int]:
        """In order, the end of each run of so many hops that has one of these times."""
        length = together * self.hop
        numbers = sorted({(time - self.offset) // length for time in times})
        return [(number + 1) * length + self.offset for number in numbers]

    def section_of(self, time: Times) -> Times:
        """Numbers ranges of whole windows. Without ``hop``, each can be cut by itself."""
        return (time + SLACK - self.offset) // self._section

    def share_a_section(self, time: Times, other: Times) -> Any:
        return self.section_of(time) == self.section_of(other)

    def start_of_section(self, section: int) -> int:
        return section * self._section + self.offset

    def window_ending_with(self, instant: int) -> int:
        """The window whose last instant this is, also if a runner has dropped the microseconds."""
        return instant - instant % MS + MS - self.length
