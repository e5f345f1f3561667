"""Where windows begin and end."""

from typing import Any

from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, NEVER, SLACK


class Windows:
    """The windows of one set of parameters. A window is known by its start, in microseconds."""

    def __init__(self, settings: Settings) -> None:
        self.by_clock = settings.by_clock
        self.length = max(settings.time_window, settings.timeout) * MS
        self.hop = (settings.hop or settings.time_window) * MS

    def opened_by(self, start: Any) -> Any:
        """The window of a batch whose first frame starts at this time, or at each of these."""
        return (start + SLACK) // self.hop * self.hop if self.by_clock else start

    def edge(self, window: int) -> int:
        """The earliest time that counts as being on or past the window's end."""
        return window + self.length - SLACK if self.length else NEVER
