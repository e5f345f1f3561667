"""Makes frames for a speech model: mono, at 16 kHz, with SEG after each utterance."""

from collections.abc import Iterable

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.framers import State
from beam_dataflow.transforms.speech.rate import RATE, Resampler
from beam_dataflow.transforms.speech.utterances import Utterances
from beam_dataflow.transforms.speech.voice import CHUNK, VoiceDetector

_FORMAT = 1
_BLOCK_MS = 100


class SpeechFramer:
    """A ``Framer``. It runs in a file's reader, which is where samples are still in order.

    Frames are the detector's chunks, so they are the same however the file is read. With
    ``detect_voice`` only those of utterances are given; without it, all. An EOS marker is last.
    """

    def __init__(
        self, path: str, sample_rate: int, position: int, state: State, *, detect_voice: bool
    ) -> None:
        self.block_size = max(1, sample_rate * _BLOCK_MS // 1000)
        self._resampler = Resampler(sample_rate)
        self._voice = VoiceDetector() if detect_voice else None
        self._utterances = Utterances()
        # Resampled audio that is in no frame yet, and the number of its first sample.
        self._pending = np.empty(0, np.float32)
        self._next = 0
        if state:
            self._restore(state)

    def feed(self, samples: np.ndarray, position: int, last: bool) -> Iterable[Frame]:
        self._pending = np.concatenate([self._pending, self._resampler.push(samples, last=last)])
        frames = []
        while len(self._pending) >= (1 if last else CHUNK):
            frame = self._take_frame()
            frames += (
                self._utterances.push(frame, self._voice(frame.data)) if self._voice else [frame]
            )
        if last:
            frames.append(Frame(None, _time(self._next), flags=FlowFlag.EOS))
        return frames

    def earliest(self, position: int) -> float:
        return _time(self._next - len(self._utterances.held) * CHUNK)

    def save(self) -> State:
        held = [frame.data for frame in self._utterances.held]
        return {
            "format": np.array(_FORMAT, np.int64),
            "samples": np.concatenate([*held, self._pending]),
            "positions": np.array([self._next - len(held) * CHUNK, len(held)], np.int64),
            **self._resampler.save(),
            **self._utterances.save(),
            **(self._voice.save() if self._voice else {}),
        }

    def _restore(self, state: State) -> None:
        if state["format"] != _FORMAT:
            raise ValueError(
                f"The checkpoint's speech state has format {state['format']}, but this release "
                f"reads format {_FORMAT}. Upgrade beam-dataflow."
            )
        if ("voice_memory" in state) != bool(self._voice):
            raise ValueError(
                "A job cannot change between utterances and fixed windows when it resumes. "
                "Give --time-window as it was given when the checkpoint was made."
            )
        self._next, held = state["positions"].tolist()
        self._pending = np.concatenate([state["samples"], self._resampler.restore(state)])
        self._utterances.restore(state, [self._take_frame() for _ in range(held)])
        if self._voice:
            self._voice.restore(state)

    def _take_frame(self) -> Frame:
        chunk, self._pending = self._pending[:CHUNK], self._pending[CHUNK:]
        start, self._next = self._next, self._next + len(chunk)
        return Frame(chunk, _time(start), _time(self._next))


def _time(sample: int) -> float:
    return sample * 1000 / RATE
