"""A run of the cutter over stored frames, whose steps count only once they are kept."""

from collections.abc import Callable
from itertools import accumulate

from beam_dataflow.cutting.cutter import Cutter, Position, Step
from beam_dataflow.cutting.rows import Row, stamp_of
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.outlook import moments
from beam_dataflow.times import BEGINNING_OF_TIME, NEVER


class Trial:
    """Call ``next_step``, and then ``keep`` or stop.

    Args:
        rows: The ordered rows to cut first.
        more: Gives the next ordered rows, or none if there are no more.

    Attributes:
        position, held: The cutter's position and rows after the last step that was kept.
    """

    def __init__(
        self,
        settings: Settings,
        position: Position,
        held: list[Row],
        rows: list[Row],
        more: Callable[[], list[Row]],
    ) -> None:
        self.position, self.held = position, held
        self._settings, self._rows, self._more = settings, rows, more
        self._cutter = Cutter(settings, position, held)
        #: The rows before ``_kept`` are done with. The cutter has taken those before ``_taken``.
        self._kept = self._taken = 0
        #: The index of the last row that the step depends on. None if its batch is still open.
        self._last: int | None = None
        #: For each row, the earliest moment of it and all after it.
        self._earliest: list[int] = []

    @property
    def rest(self) -> list[Row]:
        """The rows that no kept step has taken."""
        return self._rows[self._kept :]

    def next_step(self) -> Step | None:
        """What the cutter decides next, if the frames at hand are all. None if that is nothing."""
        while True:
            self._taken, step = self._cutter.advance(self._rows, self._taken)
            if step:
                joined = self._taken and self._rows[self._taken - 1] is step.closer
                self._last = self._taken - 1 if joined else self._taken
                return step
            if not (more := self._more()):
                break
            self._rows += more
        step = self._cutter.close()
        self._last = None if step.ended else self._taken - 1
        return step if step.ended or step.outcome.rejections else None

    def final_at(self) -> int:
        """The time that the watermark must pass before no frame can come before the step's last."""
        if self._last is None:
            return NEVER
        if len(self._earliest) < len(self._rows):
            backwards = moments(reversed(self._rows), self._settings)
            self._earliest = list(accumulate(backwards, min))[::-1]
        return self._earliest[self._last]

    def latest_stamp(self) -> int:
        """The latest Beam timestamp of the rows that the step depends on."""
        rows = self._rows[self._kept : None if self._last is None else self._last + 1]
        return max(map(stamp_of, rows), default=BEGINNING_OF_TIME)

    def keep(self) -> None:
        self._kept = self._taken
        self.position, self.held = self._cutter.position, list(self._cutter.rows)
