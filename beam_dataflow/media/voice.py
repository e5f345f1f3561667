"""Frames of speech only, with SEG after each utterance. Silero VAD rates each 32 ms."""

import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import State, check_resumed
from beam_dataflow.media.utterances import Utterances

#: The rate, in hertz, that the voice detector and speech models expect.
RATE = 16_000
#: The detector takes exactly this many samples, after the last few of the chunk before.
CHUNK = 512
_CONTEXT = 64
_FORMAT = 2


class VoiceFramer:
    """A ``Framer`` of mono sound at ``RATE``. Flags come on a marker."""

    frame_size = CHUNK

    def __init__(self, sample_rate: int, position: int, state: State) -> None:
        self._utterances = Utterances()
        self._memory = np.zeros((2, 1, 128), np.float32)
        self._context = np.zeros(_CONTEXT, np.float32)
        if position or state:
            self._restore(position, state)

    def feed(self, samples: np.ndarray, position: int, flags: int) -> Iterator[Frame]:
        for frame in _chunks(samples, position):
            for each, is_speech in self._utterances.push(frame, self._probability(frame.data)):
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
            "voice_memory": self._memory,
            "voice_context": self._context,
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
        self._memory, self._context = state["voice_memory"], state["voice_context"]

    def _probability(self, chunk: np.ndarray) -> float:
        """How likely the next chunk is to be speech. A short one is padded with silence."""
        samples = np.zeros((1, _CONTEXT + CHUNK), np.float32)
        # One NaN would stay in the detector's memory, and mute the rest of the file.
        chunk = np.nan_to_num(chunk, posinf=0, neginf=0)
        samples[0, : _CONTEXT + len(chunk)] = np.concatenate([self._context, chunk])
        inputs = {"input": samples, "state": self._memory, "sr": np.array(RATE, np.int64)}
        probability, self._memory = _model().run(None, inputs)
        self._context = samples[0, -_CONTEXT:]
        return float(probability[0, 0])


def has_voice(samples: np.ndarray) -> bool:
    """Whether an utterance begins anywhere in a clip."""
    return any(VoiceFramer(RATE, 0, {}).feed(samples, 0, flags=0))


def _chunks(samples: np.ndarray, position: int) -> Iterator[Frame]:
    for at in range(0, len(samples), CHUNK):
        chunk = samples[at : at + CHUNK]
        yield Frame(chunk, _time(position + at), _time(position + at + len(chunk)))


def _time(sample: int) -> float:
    return sample * 1000 / RATE


@functools.cache
def _model() -> Any:
    # Silero's own loader is no use here: its default needs torch.jit.load, which torch 2.16 lacks,
    # its ONNX wrapper has one state for all streams, and its package may set torch's thread count.
    import onnxruntime

    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'silero_vad'", name="silero_vad")
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = Path(package.origin).parent / "data" / "silero_vad.onnx"
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
