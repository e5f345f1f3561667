"""Converts sound to another rate."""

from collections.abc import Iterable, Iterator

import numpy as np


def resampled(
    blocks: Iterable[np.ndarray], rate: int, new_rate: int, channels: int
) -> Iterator[np.ndarray]:
    """Takes and gives float32 ``(samples, channels)``.

    The resampler would spread one NaN or infinity over hundreds of samples. So it gets a zero, and
    only the new samples that overlap that one in time are NaN.
    """
    import soxr

    stream = soxr.ResampleStream(rate, new_rate, channels, "float32")
    taken = given = 0
    #: The index and the channel of each new sample that is to be NaN and has not yet come.
    due = np.empty((0, 2), np.int64)

    def marked(block: np.ndarray) -> np.ndarray:
        nonlocal given, due
        if len(due):
            is_here = due[:, 0] < given + len(block)
            block[due[is_here, 0] - given, due[is_here, 1]] = np.nan
            due = due[~is_here]
        given += len(block)
        return block

    for block in blocks:
        if not (is_finite := np.isfinite(block)).all():
            first, stop = taken * new_rate // rate, -(-(taken + len(block)) * new_rate // rate)
            edges = np.arange(first, stop + 1) * rate
            starts = (edges[:-1] // new_rate - taken).clip(0)
            ends = (-(-edges[1:] // new_rate) - taken).clip(0, len(block))
            before = np.pad(np.cumsum(~is_finite, axis=0), [(1, 0), (0, 0)])
            found = np.argwhere(before[ends] > before[starts])
            found[:, 0] += first
            due = np.concatenate([due, found])
            block = np.where(is_finite, block, np.float32(0))
        taken += len(block)
        yield marked(stream.resample_chunk(block))
    yield marked(stream.resample_chunk(np.empty((0, channels), np.float32), last=True))
