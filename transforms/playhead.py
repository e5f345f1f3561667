"""How far a live player has got: the restriction of its splittable DoFn, and its bytes.

Stored pickles name this module and its coder: keep their paths.
"""

import base64
import dataclasses
import io
import json
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker

from beam_dataflow.media.framers import State
from beam_dataflow.transforms.encoding.versions import PLAYHEAD


class Cursor(NamedTuple):
    """Where a file goes on: its next sample, and its framer's state there."""

    position: int
    state: State


@dataclasses.dataclass(frozen=True)
class Playhead:
    """The work that is left.

    Attributes:
        cursors: One for each file that has not ended, by its index in the player's list.
        started: The wall-clock time at which playing began, in seconds, or None before that.
    """

    cursors: dict[int, Cursor]
    started: float | None = None


class PlayheadCoder(beam.coders.Coder):
    """A version byte and JSON, with each array as a base64 ``.npy``. Checkpoints hold these."""

    def encode(self, playhead: Playhead) -> bytes:
        cursors = [
            [index, position, {name: _array_text(array) for name, array in state.items()}]
            for index, (position, state) in playhead.cursors.items()
        ]
        fields = {"started": playhead.started, "cursors": cursors}
        return bytes([PLAYHEAD.version]) + json.dumps(fields, separators=(",", ":")).encode()

    def decode(self, encoded: bytes) -> Playhead:
        PLAYHEAD.check(encoded[0])
        fields = json.loads(encoded[1:])
        cursors = {
            index: Cursor(position, {name: _array_of(text) for name, text in state.items()})
            for index, position, state in fields["cursors"]
        }
        return Playhead(cursors, fields["started"])

    def is_deterministic(self) -> bool:
        return True


class PlayheadTracker(RestrictionTracker):
    """A claim names the playhead after a stretch of work, so position and state move as one."""

    def __init__(self, playhead: Playhead) -> None:
        self._initial = self._left = playhead
        self._handed_over = False

    def current_restriction(self) -> Playhead:
        return self._initial

    def try_claim(self, position: Playhead) -> bool:
        if not self._handed_over:
            self._left = position
        return not self._handed_over

    def try_split(self, fraction_of_remainder: float) -> tuple[Playhead, Playhead] | None:
        # Files play in order, so the rest can be put off but not shared out.
        if fraction_of_remainder or self._handed_over or not self._left.cursors:
            return None
        self._handed_over = True
        return self._initial, self._left

    def check_done(self) -> None:
        if self._left.cursors and not self._handed_over:
            raise ValueError(f"{len(self._left.cursors)} files were neither played nor put off.")

    def current_progress(self) -> RestrictionProgress:
        left = len(self._left.cursors)
        return RestrictionProgress(completed=len(self._initial.cursors) - left, remaining=left)

    def is_bounded(self) -> bool:
        return False


class PlayheadProvider(beam.RestrictionProvider):
    """The element is a player's list of paths."""

    def initial_restriction(self, element: list[str]) -> Playhead:
        return Playhead({index: Cursor(0, {}) for index in range(len(element))})

    def create_tracker(self, restriction: Playhead) -> PlayheadTracker:
        return PlayheadTracker(restriction)

    def restriction_size(self, element: Any, restriction: Playhead) -> int:
        return len(restriction.cursors)

    def restriction_coder(self) -> PlayheadCoder:
        return PlayheadCoder()

    def truncate(self, element: Any, restriction: Playhead) -> None:
        """Draining a job stops the playing."""


def _array_text(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _array_of(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
