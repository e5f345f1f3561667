"""Frames of speech only, with SEG after each utterance. They are those of a file."""

from collections.abc import Iterator

import numpy as np

from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import State, check_resumed
from beam_dataflow.media.silero import CHUNK_TIME, Detector, rate_next
from beam_dataflow.media.utterances import Utterances

#: The rate, in hertz, that the voice detector and speech models expect.
RATE = 16_000
CHUNK = CHUNK_TIME * RATE // 1000
_FORMAT = 2


class VoiceFramer:
    """A ``Framer`` of mono sound at ``RATE``. Flags come on a marker."""

    frame_size = CHUNK

    def __init__(self, sample_rate: int, position: int, state: State) -> None:
        self._utterances = Utterances()
        self._detector = Detector(RATE)
        if position or state:
            self._restore(position, state)

    def feed(self, samples: np.ndarray, position: int, flags: int) -> Iterator[Frame]:
        for frame in _chunks(samples, position):
            [probability] = rate_next([self._detector], [frame.data], RATE)
            for each, is_speech in self._utterances.push(frame, probability):
                each.meta = {"sample_rate": RATE, "is_speech": is_speech}
                yield each
        if flags:
            self._utterances = Utterances()  # No utterance goes on over a gap.
            yield Frame(None, _time(position + len(samples)), flags=flags)

    def earliest(self, position: int) -> float:
        return _time(position - len(self._utterances.held) * CHUNK)

    def save(self) -> State:
        held = [frame.data for frame in self._utterances.held]
        return {
            "format": np.array(_FORMAT, np.int64),
            "samples": np.array(held, np.float32).ravel(),
            "voice_memory": self._detector.memory,
            "voice_context": self._detector.context,
            **self._utterances.save(),
        }

    def _restore(self, position: int, state: State) -> None:
        check_resumed(state, has_voice=True)
        if state["format"] != _FORMAT:
            raise ValueError(
                f"The checkpoint's speech state has format {state['format']}, but this release "
                f"reads up to format {_FORMAT}. Upgrade beam-dataflow."
            )
        held = state["samples"]
        self._utterances.restore(state, list(_chunks(held, position - len(held))))
        self._detector.memory = state["voice_memory"]
        self._detector.context = state["voice_context"]


def has_voice(samples: np.ndarray) -> bool:
    """Whether an utterance begins anywhere in a clip."""
    return any(VoiceFramer(RATE, 0, {}).feed(samples, 0, flags=0))


def _chunks(samples: np.ndarray, position: int) -> Iterator[Frame]:
    for at in range(0, len(samples), CHUNK):
        chunk = samples[at : at + CHUNK]
        yield Frame(chunk, _time(position + at), _time(position + at + len(chunk)))


def _time(sample: int) -> float:
    return sample * 1000 / RATE
