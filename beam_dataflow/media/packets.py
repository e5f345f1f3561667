"""Checks that a frame is a packet of mono sound, and gives it the length of its samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_dataflow.elements import stream_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.times import MS, is_int, span_text, to_micros, to_millis
from beam_dataflow.values import as_tensor

#: No sound from -1 to 1 overshoots this far, so larger floats were never scaled.
_LOUDEST = 100


class Packets:
    """``longest`` is in milliseconds. A longer packet is cut into equal parts."""

    def __init__(self, rate: int, longest: int) -> None:
        self._rate, self._most = rate, longest * rate // 1000

    def of(self, key: Any, frame: Frame) -> Iterator[Frame]:
        """Raises ``InvalidFrameError``. What any frame may have wrong is left to the cutter."""
        start, end, flags = to_micros(frame.start_time), to_micros(frame.end_time), frame.flags
        if is_int(flags) and flags in (FlowFlag.SEG, FlowFlag.SEG | FlowFlag.EOS):
            flags = flags & FlowFlag.EOS  # Where segments end is for the detector to say.
        if start is None or end is None or end < start or frame.is_marker:
            if flags or not frame.flags or not frame.is_marker:
                yield Frame(frame.data, frame.start_time, frame.end_time, flags=flags)
            return
        try:
            samples = self._samples(frame, end - start)
        except (TypeError, ValueError) as fault:
            raise InvalidFrameError(
                f"{stream_text(key)}: frame {span_text(start, end)} {fault}"
            ) from None
        count, first = -(-len(samples) // self._most), 0
        for number in range(1, count + 1):
            stop = len(samples) * number // count
            yield Frame(
                samples[first:stop],
                to_millis(start + self._micros(first)),
                to_millis(start + self._micros(stop)),
                flags=flags if number == count else 0,
                seq=frame.seq,
                meta=frame.meta if isinstance(frame.meta, dict) else None,
            )
            first = stop

    def end_in(self, frame: Frame) -> list[Frame]:
        """The EOS of a frame that was refused still acts."""
        has_eos = is_int(frame.flags) and frame.flags & FlowFlag.EOS
        return [Frame(None, frame.end_time, flags=FlowFlag.EOS)] if has_eos else []

    def _samples(self, frame: Frame, span: int) -> np.ndarray:
        data = frame.data
        samples = data if type(data) is np.ndarray else _as_samples(data)
        if samples.dtype.kind != "f" and samples.dtype != np.int16:
            raise TypeError(
                f"has data of dtype {samples.dtype}, which is no sound. Give one array of floats "
                "from -1 to 1, or of int16. Decode a payload such as µ-law first."
            )
        if samples.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"has shape {samples.shape}, but the detector takes mono sound. Give "
                "data.mean(axis=1), or give each channel its own key."
            )
        samples, rate = samples.reshape(-1), self._rate
        if samples.dtype.kind == "f" and _LOUDEST < np.abs(samples).max() < np.inf:
            raise ValueError("has floats far beyond -1 to 1. Scale them, or give int16.")
        # Both its times may wobble.
        length = self._micros(len(samples))
        if span and abs(span - length) > max(length // 5, 4 * MS):
            rate = round(len(samples) * 1000 * MS / span)
        elif isinstance(frame.meta, dict):
            rate = frame.meta.get("sample_rate", rate)
        if rate != self._rate:
            raise ValueError(
                f"has sound at {rate} Hz, but sample_rate is {self._rate}. Give DetectVoice the "
                "sound's rate if that is 8000 or 16000, and resample any other sound first."
            )
        return samples

    def _micros(self, samples: int) -> int:
        return samples * 1000 * MS // self._rate


def _as_samples(data: Any) -> np.ndarray:
    try:
        return as_tensor(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"has data that is no sound ({error}). Give one array.") from None
