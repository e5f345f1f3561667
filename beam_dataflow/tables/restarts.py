"""Finds where a file's clock starts again, since rows are batched by their times.

A *step* is a row that is earlier than the row before it in its stream. Most steps are harmless:
rows may be shuffled, reversed or a little out of order, and a stamp may be wrong. A step is a
*restart* if all of this holds:

- Three ordered rows come before it and three from it on, and no single row explains it.
- It goes back over most of the time of the run before it, and over most of that run's last rows.
- A later row falls within that run's time, so that the two would be interleaved.
- Few of the stream's rows are other steps. Among shuffled rows, some look like restarts by chance.

Times of day without a date start again every midnight, so there each step is a restart.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.messages import named
from beam_dataflow.tables.table_parameters import UNORDERED
from beam_dataflow.times import MS

#: So many rows before a step are its run's last rows.
_LAST_ROWS = 64
#: A stream is disordered if more than one in so many rows is a step, and no restart.
_RARE = 10
_DATE_AND_TIME = named("time", '["Date", "Time"]')
NO_DATE = (
    "Its times have no date, so several days would lie over each other. If another column has the "
    f"dates, give both, as in {_DATE_AND_TIME}. If all are of one day, give {UNORDERED}."
)
_RESTARTS = (
    "The rows from there on would be mixed with the earlier ones. If a clock started again, split "
    "the file there and read each part by itself. If another series begins, give "
    f"{named('key', '...')} for the column that names it. If the rows are only out of order, give "
    f"{UNORDERED}."
)


class Restart(NamedTuple):
    line: int
    cause: str


def first_restart(
    runs: Iterable[tuple[Any, np.ndarray, np.ndarray]], lacks_dates: bool
) -> Restart | None:
    """Takes all of a file in its order: a key, its rows' times in microseconds, and their lines."""
    streams: dict[Any, _Stream] = {}
    for key, times, lines in runs:
        (streams.get(key) or streams.setdefault(key, _Stream())).add(times, lines)
    steps = [each.first_step if lacks_dates else each.restart for each in streams.values()]
    if not (step := min(filter(None, steps), default=None)):
        return None
    remedy = NO_DATE if lacks_dates else _RESTARTS
    back = f"{(step.before - step.time) / MS:,.15g}"
    return Restart(step.line, f"The time steps back by {back} ms. {remedy}")


class _Step(NamedTuple):
    line: int
    before: int
    time: int


class _Stream:
    """What it finds does not depend on how the rows are portioned."""

    def __init__(self) -> None:
        self.first_step: _Step | None = None
        self._times = self._lines = np.zeros(0, np.int64)
        self._rows = self._other_steps = 0
        #: The first two times of the current run. The first alone may be a stray.
        self._opening: list[int] = []
        #: The last step that may be a restart, and the start of the run before it.
        self._suspect: tuple[_Step, int] | None = None
        self._restart: _Step | None = None

    @property
    def restart(self) -> _Step | None:
        return self._restart if _RARE * self._other_steps <= self._rows else None

    def add(self, new_times: np.ndarray, new_lines: np.ndarray) -> None:
        old = len(self._times)
        times, lines = np.r_[self._times, new_times], np.r_[self._lines, new_lines]
        self._times, self._lines = (each[-_LAST_ROWS - 2 :].copy() for each in (times, lines))
        self._rows += len(new_times)
        if old < 3:
            self._opening = sorted(times[:3].tolist())[:2]

        def step(at: int) -> _Step:
            return _Step(int(lines[at]), int(times[at - 1]), int(times[at]))

        steps = np.flatnonzero(times[1:] < times[:-1]) + 1
        if len(steps) and not self.first_step:
            self.first_step = step(steps[0])
        self._other_steps += int((steps >= old).sum())
        # A step is judged once the two rows after it have come.
        steps = steps[(steps >= max(3, old - 2)) & (steps < len(times) - 2)]
        a, b, c, d, e, f = (times[steps + offset] for offset in range(-3, 3))
        since = old
        for at in steps[(a <= b) & (b <= c) & (d <= e) & (e <= f) & (b > d) & (c > e)].tolist():
            passes_most_rows = (times[max(0, at - _LAST_ROWS) : at] > times[at]).mean() > 0.5
            if passes_most_rows and 2 * times[at] < self._opening[1] + times[at - 1]:
                self._confirm(times[since : at + 2])
                self._suspect, since = (step(at), self._opening[0]), at
                self._opening = times[at : at + 2].tolist()
                self._other_steps -= 1
        self._confirm(times[since:])

    def _confirm(self, later: np.ndarray) -> None:
        if self._suspect and not self._restart:
            step, start = self._suspect
            if ((start < later) & (later < step.before)).any():
                self._restart = step
