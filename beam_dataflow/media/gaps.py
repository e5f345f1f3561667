"""Tells from the times of a track's frames where its sound has gaps. All times are seconds."""

from collections.abc import Callable

#: In most formats, a frame's time can be off by so much. FLAC counts its samples exactly.
_WOBBLE, _EXACT = 0.1, 0.001


class Gaps:
    """Follows the frames in order.

    A gap that opens at once is a loss. One that builds up over many frames is not: the recorder's
    clock and its sound card ran at different speeds.

    Args:
        length: That of the file, if it states one.
        lose: Takes the cause of each loss.

    Attributes:
        missing: How much sound is missing before the latest frame, in all.
    """

    def __init__(self, length: float | None, lose: Callable[[str], None], *, is_flac: bool) -> None:
        self._length, self._lose, self._is_flac = length, lose, is_flac
        self._wobble = _EXACT if is_flac else _WOBBLE
        #: The file's time for the next frame, if no sound is missing before it.
        self._expected: float | None = None
        #: How much later than expected the frame before was.
        self._drift = 0.0
        self._heard = self.missing = 0.0

    def begin(self, start: float) -> None:
        """Makes this the time of sample 0, unless a frame has come."""
        if self._expected is None:
            self._expected = start

    def add(
        self, start: float | None, duration: float, next_start: float | None, *, after_loss: bool
    ) -> bool:
        """Takes a frame, and says whether its place is known.

        A start is None if the file has none, or if there is no next frame.
        """
        self.begin(start or 0.0)
        assert self._expected is not None
        jump = 0.0 if start is None else start - self._expected
        if after_loss and (start is None or jump < -self._wobble):
            return False
        if after_loss:
            is_real = jump > _EXACT
        elif start is None or abs(jump) <= self._wobble:
            is_real = False
        elif next_start is None:  # Only a length that is exact can vouch for the last frame.
            is_real = self._is_flac and abs(start + duration - (self._length or 0)) <= _EXACT
        else:
            is_real = self._is_real(jump, next_start - start - duration)
        if is_real:
            reached = self._heard + self.missing
            if self._length and jump > self._length:
                self._lose(f"its times jump by more than its length after {reached:,.2f} s")
                return False
            if not after_loss and jump - self._drift > self._wobble:
                self._lose(f"{jump:,.2f} s of its sound are missing after {reached:,.2f} s")
            self.missing += max(0, jump)  # Times go back where files were joined.
            self._expected += jump
        self._drift = jump if abs(jump) <= self._wobble and not is_real else 0
        self._expected += duration
        self._heard += duration
        return True

    def _is_real(self, jump: float, next_jump: float) -> bool:
        """One wrong time is no gap: the next frame must go on from it, or after another gap."""
        # Some old FLAC encoders number their frames so that each seems to follow a gap.
        may_be_two_gaps = jump > 0 and next_jump > 0 and not self._is_flac
        return abs(next_jump) <= self._wobble or may_be_two_gaps
