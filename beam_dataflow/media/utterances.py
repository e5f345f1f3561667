"""Where utterances start and end, given how likely each frame is to be speech."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.silero import CHUNK_TIME
from beam_dataflow.parameters import Number, Parameters, SoundMillis

#: Silero's advice: speech starts above one probability, and goes on above one this much lower.
_LEEWAY = 0.15

# Lengths, in frames of 32 ms.
#: So many frames of speech in a row start an utterance. A click is shorter.
ONSET = 3
#: After 20 s a breath ends an utterance: better there than in mid-word at the 30 s limit.
_LONG = 625
_BREATH = 3


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class UtteranceLimits(Parameters):
    """The detector is late on a first word and early on a last, so sound is kept on both sides.

    Each duration is rounded up to whole frames. A stored ``Listener`` has these in this order.
    """

    threshold: Annotated[
        float, Number("Speech is sound that Silero VAD rates as this likely to be speech.", most=1)
    ] = 0.5
    min_pause: Annotated[
        float,
        SoundMillis(
            "A pause or a gap of so many milliseconds ends an utterance. The pause stays with it.",
            least=CHUNK_TIME,
            rounds=True,
        ),
    ] = 512
    pre_roll: Annotated[
        float,
        SoundMillis(
            "An utterance keeps so many milliseconds before its first speech.", least=0, rounds=True
        ),
    ] = 224


class Utterances:
    """Passes the frames of utterances, with SEG on the last of each, and drops those between.

    With each frame it gives whether that is speech, as against the pause around it.
    """

    def __init__(self, limits: UtteranceLimits = UtteranceLimits()) -> None:
        self._starts = limits.threshold
        self._goes_on = max(limits.threshold - _LEEWAY, limits.threshold / 2)
        self._pause = math.ceil(limits.min_pause / CHUNK_TIME)
        self._before = math.ceil(limits.pre_roll / CHUNK_TIME)
        #: Frames that an utterance would start with, if one started now.
        self.held: list[Frame] = []
        self._length = 0
        # Within an utterance, the frames since the last speech; outside, frames of speech in a row.
        self._streak = 0

    def push(self, frame: Frame, probability: float) -> list[tuple[Frame, bool]]:
        if not self._length:
            return self._wait(frame, probability)
        is_speech = probability >= self._goes_on
        self._length += 1
        self._streak = 0 if is_speech else self._streak + 1
        if self._streak >= (min(_BREATH, self._pause) if self._length > _LONG else self._pause):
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
        self._streak = self._streak + 1 if probability >= self._starts else 0
        self.held.append(frame)
        del self.held[: max(len(self.held) - self._before - self._streak, 0)]
        if self._streak < ONSET:
            return []
        frames, self.held = self.held, []
        self._length, self._streak = len(frames), 0
        return [(held, number >= len(frames) - ONSET) for number, held in enumerate(frames)]
