"""Builds a ``Batch`` from a cut."""

from typing import Any

import numpy as np

from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrames
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.padding import pad_values, padded, real_items
from beam_dataflow.cutting.past import usable
from beam_dataflow.cutting.resampling import resampled
from beam_dataflow.cutting.tensors import no_tensors, tensors_of
from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings
from beam_dataflow.times import LAST_STAMP, MS, to_millis


def join(cut: Cut, settings: Settings) -> Batch:
    """The batch or marker that a cut stands for."""
    own = cut.frames
    seq, first = (own.seqs[0], own.payloads[0]) if own.payloads else (0, cut.before.payloads[-1])
    if cut.is_marker:
        return Batch(None, to_millis(own.ends[0]), flags=cut.flags, seq=seq, meta=first.meta)
    before = usable(cut) if settings.resample_to else NO_FRAMES
    frames, layout = before + own, first.layout
    groups = frames.groups() if frames.payloads else ([], [])
    arrays, lengths, mask = tensors = (
        tensors_of(frames, groups) if groups[0] else no_tensors(layout)
    )
    metas: list[Any] = []
    for payload, count in zip(*groups, strict=True):
        metas += [payload.meta] * count

    real = None
    if settings.resample_to:
        arrays, mask, real = resampled(frames, tensors, cut.window, settings)
        lengths, metas = [each[len(before) :] for each in lengths], metas[len(before) :]
    elif settings.pad_to:
        real = real_items(own.starts, own.ends, lengths[0].tolist(), cut.window, settings)
    elif settings.padding:
        real = np.arange(settings.batch_size) < lengths[0].sum()
    if real is not None:
        arrays = _padded(arrays, layout, real, settings)
        mask = real if mask is None else padded(mask, 0, real, False)

    start, end = cut.window, cut.window + settings.time_window * MS
    window_end = to_millis(end) if settings.time_window > 0 else None
    if own.payloads and not settings.fixed_items:
        start, end = own.starts[0], own.ends[-1]
    agree = len(lengths) == 1 or all(np.array_equal(lengths[0], each) for each in lengths)
    return Batch(
        layout.named(arrays),
        to_millis(start),
        to_millis(end),
        flags=cut.flags,
        seq=seq,
        meta=first.meta,
        spans=_spans(own),
        lengths=lengths[0] if agree else layout.named(lengths),
        metas=metas,
        mask=mask,
        window_end=window_end,
    )


def output_stamp(cut: Cut, settings: Settings) -> int:
    """The last instant of a cut's batch. On the clock that is its window's."""
    if settings.by_clock:
        return cut.window + settings.time_window * MS - 1
    if cut.is_marker:
        instant = cut.frames.ends[-1]
    elif settings.fixed_items:
        instant = cut.window + settings.time_window * MS - 1
    else:
        instant = max(cut.frames.starts[-1], cut.frames.ends[-1] - 1)
    return min(instant, LAST_STAMP)


def _spans(frames: CheckedFrames) -> np.ndarray:
    times = frames.starts * 2
    times[::2], times[1::2] = frames.starts, frames.ends
    return np.ndarray((len(frames.starts), 2), np.int64, times) / float(MS)


def _padded(
    arrays: list[np.ndarray], layout: Layout, real: np.ndarray, settings: Settings
) -> list[np.ndarray]:
    values = zip(arrays, pad_values(layout, settings), strict=True)
    return [padded(array, max(layout.axis, 0), real, value) for array, value in values]
