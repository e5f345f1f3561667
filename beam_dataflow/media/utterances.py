"""Where utterances start and end, given how likely each frame is to be speech."""

from collections.abc import Mapping

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame

# Silero's advice: speech starts above one probability, and goes on above a lower one.
_STARTS = 0.5
_GOES_ON = 0.35

# Lengths, in frames of 32 ms.
#: So many frames of speech in a row start an utterance. A click is shorter.
_ONSET = 3
#: The detector is late on a first word and early on a last, so audio is kept on both sides.
_BEFORE = 7
_PAUSE = 16
#: After 20 s a breath ends an utterance: better there than in mid-word at the 30 s limit.
_LONG = 625
_BREATH = 3


class Utterances:
    """Passes the frames of utterances, with SEG on the last of each, and drops those between.

    With each frame it gives whether that is speech, as against the pause around it.
    """

    def __init__(self) -> None:
        #: Frames that an utterance would start with, if one started now.
        self.held: list[Frame] = []
        self._length = 0
        # Within an utterance, the frames since the last speech; outside, frames of speech in a row.
        self._streak = 0

    def push(self, frame: Frame, probability: float) -> list[tuple[Frame, bool]]:
        if not self._length:
            return self._wait(frame, probability)
        is_speech = probability >= _GOES_ON
        self._length += 1
        self._streak = 0 if is_speech else self._streak + 1
        if self._streak >= (_BREATH if self._length > _LONG else _PAUSE):
            frame.flags = FlowFlag.SEG
            self._length = self._streak = 0
        return [(frame, is_speech)]

    def save(self) -> dict[str, np.ndarray]:
        """All but the held frames' samples and times."""
        return {"utterance": np.array([self._length, self._streak], np.int64)}

    def restore(self, state: Mapping[str, np.ndarray], held: list[Frame]) -> None:
        self._length, self._streak = state["utterance"].tolist()
        self.held = held

    def _wait(self, frame: Frame, probability: float) -> list[tuple[Frame, bool]]:
        self._streak = self._streak + 1 if probability >= _STARTS else 0
        self.held = [*self.held, frame][-(_BEFORE + self._streak) :]
        if self._streak < _ONSET:
            return []
        frames, self.held = self.held, []
        self._length, self._streak = len(frames), 0
        return [(held, number >= len(frames) - _ONSET) for number, held in enumerate(frames)]
