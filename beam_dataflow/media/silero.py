"""Silero VAD, which rates how likely each 32 ms of sound is to be speech."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

RATES = (8000, 16_000)
#: In milliseconds: the detector takes exactly one chunk, after the end of the chunk before.
CHUNK_TIME, _CONTEXT_TIME = 32, 4


class Detector:
    """What the model remembers of one stream."""

    def __init__(self, rate: int) -> None:
        self.memory = np.zeros((2, 1, 128), np.float32)
        self.context = np.zeros(_CONTEXT_TIME * rate // 1000, np.float32)


def rate_next(
    detectors: Sequence[Detector], chunks: Sequence[np.ndarray], rate: int
) -> list[float]:
    """Rates the next chunk of each stream, all in one call. A short one is padded with silence."""
    context = _CONTEXT_TIME * rate // 1000
    samples = np.zeros((len(chunks), context + CHUNK_TIME * rate // 1000), np.float32)
    for row, detector, chunk in zip(samples, detectors, chunks, strict=True):
        row[:context] = detector.context
        row[context : context + len(chunk)] = chunk / 2**15 if chunk.dtype.kind == "i" else chunk
    # One NaN would stay in the detector's memory, and mute the rest of the stream.
    samples[~np.isfinite(samples)] = 0
    memory = np.concatenate([detector.memory for detector in detectors], axis=1)
    inputs = {"input": samples, "state": memory, "sr": np.array(rate, np.int64)}
    probabilities, memory = _model().run(None, inputs)
    for number, detector in enumerate(detectors):
        # A view would keep the whole call in memory for as long as one stream is silent.
        detector.memory = memory[:, number : number + 1].copy()
        detector.context = samples[number, -context:].copy()
    return list(probabilities[:, 0].tolist())


def check_installed(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("onnxruntime", "silero_vad"))):
        raise ImportError(f'{user} needs an extra: run pip install ".[speech]" in a clone.')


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
