"""What a window needs of the frames before it.

``fill_gaps`` needs the last frame, for its end and its layout. ``resample_to`` needs the last value
of each column, which lies in an earlier frame wherever the last has NaN.
"""

import numpy as np

from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrames
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.tensors import columns_of, has_nan, tensors_of
from beam_dataflow.settings import Settings
from beam_dataflow.times import SLACK


def still_needed(before: CheckedFrames, frames: CheckedFrames, settings: Settings) -> CheckedFrames:
    """Of what was needed so far and the frames that followed, those that are needed now."""
    if not frames.payloads:
        return before
    last = frames.payloads[-1]
    layout = last.layout
    if not settings.resample_to or (
        all(layout.counts) and not any(map(has_nan, layout.arrays(last.data, frames.numbers[-1])))
    ):
        return frames.slice(-1)
    if before and before.payloads[0].layout.kind == layout.kind:
        frames = before + frames
    arrays, lengths, _ = tensors_of(frames, frames.groups())
    needed = [np.array([len(frames) - 1])]
    for array, counts in zip(arrays, lengths, strict=True):
        items = _last_values(columns_of(array, max(layout.axis, 0)))
        needed.append(counts.cumsum().searchsorted(items, "right"))
    return frames.take(np.unique(np.concatenate(needed)))


def usable(cut: Cut) -> CheckedFrames:
    """The frames that a cut is resampled from beside its own."""
    before, frames = cut.before, cut.frames
    if not before.payloads or not frames.payloads:
        return before
    is_alike = before.payloads[0].layout.kind == frames.payloads[0].layout.kind
    # A window's second batch does not look past its first.
    return before if is_alike and before.starts[-1] < cut.window - SLACK else NO_FRAMES


def _last_values(columns: np.ndarray) -> np.ndarray:
    """The last row, and each column's last row that is not NaN."""
    rows = np.arange(len(columns))
    if not has_nan(columns):
        return rows[-1:]
    lasts = np.where(np.isnan(columns), -1, rows[:, np.newaxis]).max(axis=0)
    return np.append(lasts[lasts >= 0], rows[-1])
