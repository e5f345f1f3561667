"""Cuts a sampled signal into frames."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.times import MS, plain_duration, to_micros, to_millis
from beam_dataflow.values import to_numpy

#: A few rows of over a thousand values each, at a rate of sound, are channels and not samples.
_MOST_CHANNELS, _WIDEST_SAMPLE, _LOWEST_SOUND_RATE = 64, 1024, 1000


def frames_from_array(
    array: Any,
    sample_rate: float,
    frame_duration: Any = 20,
    *,
    start_time: Any = 0,
    flags: int = FlowFlag.EOS,
) -> list[Frame]:
    """Cuts an array along axis 0 into frames whose times come from their sample numbers.

    The times do not drift, and each frame ends exactly where the next one starts.

    Args:
        array: Samples along axis 0. The frames hold views of it.
        sample_rate: Samples per second.
        frame_duration: Milliseconds, rounded to whole samples. The last frame may be shorter.
        start_time: The time of the first sample, in milliseconds.
        flags: The flags of the last frame. An empty array gives just a marker with them.
    """
    samples = array if np.ma.isMaskedArray(array) else to_numpy(array)
    frame_duration = plain_duration("frame_duration", frame_duration)
    if samples.ndim == 0:
        raise ValueError("array must have its samples along axis 0, but it is a scalar.")
    for name, value in (("sample_rate", sample_rate), ("frame_duration", frame_duration)):
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive number, not {value}.")
    if samples.ndim == 2 and sample_rate >= _LOWEST_SOUND_RATE:
        _refuse_channels_first(*samples.shape)
    origin = to_micros(start_time)
    if origin is None:
        raise ValueError(f"start_time must be a finite number of milliseconds, not {start_time}.")
    if not len(samples):
        return [Frame(None, start_time, flags=flags)] if flags else []

    period = 1000 * MS / Fraction(float(sample_rate))
    size = max(1, round(float(frame_duration) * float(sample_rate) / 1000))
    edges = [*range(0, len(samples), size), len(samples)]
    times = [to_millis(origin + round(edge * period)) for edge in edges]
    frames = [
        Frame(samples[edges[n] : edges[n + 1]], times[n], times[n + 1])
        for n in range(len(edges) - 1)
    ]
    frames[-1].flags = flags
    return frames


def _refuse_channels_first(rows: int, columns: int) -> None:
    if 0 < rows <= _MOST_CHANNELS and columns > _WIDEST_SAMPLE:
        raise ValueError(
            f"array must have its samples along axis 0, but its shape {rows, columns} seems to "
            f"have channels first. Give array.T, or array[:, None] if it is {rows} wide sample(s)."
        )
