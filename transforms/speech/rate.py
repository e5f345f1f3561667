"""Any audio to mono at 16 kHz, as a stream that can be saved and resumed."""

import math
from collections.abc import Mapping

import numpy as np

#: The rate, in hertz, that the voice detector and speech models expect.
RATE = 16_000

#: Input this many samples (at the lower of the two rates) back no longer reaches soxr's output.
_FILTER_REACH = 512


class Resampler:
    """Mixes channels and changes the rate. The output does not depend on how the input is cut.

    A soxr stream cannot be saved. So the latest input is kept, and ``restore`` runs it through a
    new stream, whose output then goes on where the old one's ended, to within float rounding.
    """

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._stream = None
        if rate != RATE:
            import soxr

            self._stream = soxr.ResampleStream(rate, RATE, 1, "float32")
        self._recent = np.empty(0, np.float32)
        self._recent_start = 0
        # Output positions: the stream's, and how far it has been returned. Priming parts them.
        self._made = 0
        self._returned = 0

    def push(self, samples: np.ndarray, *, last: bool = False) -> np.ndarray:
        """Takes float32 ``(samples,)`` or ``(samples, channels)``; returns the output so far."""
        if samples.dtype != np.float32:
            raise TypeError(f"Samples must be float32 from -1 to 1, not {samples.dtype}.")
        # One NaN would stay in the voice detector's state, and mute the rest of the file.
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
        mono = samples.mean(axis=1) if samples.ndim == 2 else samples
        if self._stream is None:
            return mono
        output: np.ndarray = self._stream.resample_chunk(mono, last=last)
        fresh = output[self._returned - self._made :]
        self._made += len(output)
        self._returned += len(fresh)
        self._remember(mono)
        return fresh

    def save(self) -> dict[str, np.ndarray]:
        return {
            "recent_input": self._recent,
            "resampler_positions": np.array([self._recent_start, self._returned], np.int64),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> np.ndarray:
        """Resumes a new resampler. Returns output that the saved one had not given yet."""
        self._recent_start, self._returned = state["resampler_positions"].tolist()
        self._made = self._recent_start * RATE // self._rate
        return self.push(state["recent_input"])

    def _remember(self, mono: np.ndarray) -> None:
        # A new stream's output lines up with the old one's only from a sample that both rates have.
        period = self._rate // math.gcd(self._rate, RATE)
        reach = _FILTER_REACH * max(self._rate, RATE) // RATE
        needed = (self._returned * self._rate // RATE - reach) // period * period
        start = max(needed, self._recent_start)
        self._recent = np.concatenate([self._recent, mono])[start - self._recent_start :]
        self._recent_start = start
