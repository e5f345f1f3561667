"""Silero VAD: how likely each 32 ms of audio is to be speech."""

import functools
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from beam_dataflow.transforms.speech.rate import RATE

#: The model takes exactly this many samples, after the last few of the chunk before.
CHUNK = 512
_CONTEXT = 64


class VoiceDetector:
    """One stream's detector. Its state is two arrays; the model is shared by the process."""

    def __init__(self) -> None:
        self._memory = np.zeros((2, 1, 128), np.float32)
        self._context = np.zeros(_CONTEXT, np.float32)

    def __call__(self, chunk: np.ndarray) -> float:
        """Takes the next chunk. A short one, which ends a file, is padded with silence."""
        samples = np.zeros((1, _CONTEXT + CHUNK), np.float32)
        samples[0, : _CONTEXT + len(chunk)] = np.concatenate([self._context, chunk])
        inputs = {"input": samples, "state": self._memory, "sr": np.array(RATE, np.int64)}
        probability, self._memory = _model().run(None, inputs)
        self._context = samples[0, -_CONTEXT:]
        return float(probability[0, 0])

    def save(self) -> dict[str, np.ndarray]:
        return {"voice_memory": self._memory, "voice_context": self._context}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._memory, self._context = state["voice_memory"], state["voice_context"]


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
