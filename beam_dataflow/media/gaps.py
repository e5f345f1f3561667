"""Tells from the times of a track's frames where its sound has gaps. All times are seconds."""

#: In most formats, a frame's time can be off by so much. FLAC counts its samples exactly.
_WOBBLE, _FLAC_WOBBLE = 0.1, 0.001


class Gaps:
    """Follows the frames in order.

    Args:
        length: That of the file, if it states one.

    Attributes:
        missing: How much sound is missing before the latest frame, in all.
    """

    def __init__(self, length: float | None, *, is_flac: bool) -> None:
        self._length, self._is_flac = length, is_flac
        self._wobble = _FLAC_WOBBLE if is_flac else _WOBBLE
        #: The file's time for the next frame, if no sound is missing before it.
        self._expected: float | None = None
        self.missing = self._ignored = 0.0

    def add(self, start: float | None, duration: float, next_start: float | None) -> None:
        """Takes a frame. A start is None if the file has none, or if there is no next frame."""
        if self._expected is None:
            self._expected = start or 0.0
        if start is not None and next_start is not None:
            jump = start - self._expected
            if abs(jump) > self._wobble and self._is_real(jump, next_start - start - duration):
                self._expected = start
                if self._length and jump > self._length:
                    self._ignored += jump
                elif jump > 0:  # Times go back where files were joined.
                    self.missing += jump
        self._expected += duration

    def warnings(self) -> list[str]:
        found = []
        if self.missing:
            found.append(
                f"it is damaged or has gaps: silence stands for {self.missing:,.2f} s of its sound"
            )
        if self._ignored:
            found.append(
                f"its times jump by {self._ignored:,.2f} s, more than its length, so the jump was "
                "ignored"
            )
        return found

    def _is_real(self, jump: float, next_jump: float) -> bool:
        """One wrong time is no gap: the next frame must go on from it, or after another gap."""
        # Some old FLAC encoders number their frames so that each seems to follow a gap.
        may_be_two_gaps = jump > 0 and next_jump > 0 and not self._is_flac
        return abs(next_jump) <= self._wobble or may_be_two_gaps
