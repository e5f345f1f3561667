"""``resample_to``: a batch's items, at evenly spaced times. Nothing is filtered."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.tensors import Tensors, columns_of, has_nan
from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK

_NONE_BEFORE, _NONE_AFTER = np.array([[-np.inf], [np.inf]])


class Picks(NamedTuple):
    """For each place that is real: the items on either side, and the weight of the later one."""

    earlier: np.ndarray
    later: np.ndarray
    weight: np.ndarray
    #: For all places, whether they have an item close enough to take their value from.
    is_real: np.ndarray

    def nearest(self) -> np.ndarray:
        return np.where(self.weight > 0.5, self.later, self.earlier)

    def only(self, real: np.ndarray) -> "Picks":
        """Those of fewer places."""
        kept = real[self.is_real]
        return Picks(self.earlier[kept], self.later[kept], self.weight[kept], real)


def resampled(
    frames: CheckedFrames, tensors: Tensors, window: int, settings: Settings
) -> tuple[list[np.ndarray], np.ndarray | None, np.ndarray]:
    """Gives the tensors and their mask at the real places, and which places those are.

    The first frames may lie before the window.
    """
    arrays, lengths, mask = tensors
    times = [_item_times(frames, n, each, window, settings) for n, each in enumerate(lengths)]
    picks = [_pick(each, settings) for each in times]
    real = functools.reduce(np.logical_and, [each.is_real for each in picks]).copy()
    if len(picks) > 1:
        picks = [each.only(real) for each in picks]
    if mask is not None:  # It goes with the tensor that has the most items.
        most = max(range(len(times)), key=lambda tensor: len(times[tensor]))
        mask = _mask_at(mask, picks[most], settings.interpolation)
    return (
        [_tensor_at(*each, settings) for each in zip(arrays, times, picks, strict=True)],
        mask,
        real,
    )


def _item_times(
    frames: CheckedFrames, tensor: int, lengths: np.ndarray, window: int, settings: Settings
) -> np.ndarray:
    """In microseconds from the window's start. Items share the span of their whole frame."""
    if settings.batch_dim == STACK:
        return (np.asarray(frames.starts) - window).astype(float)
    starts, ends, counts = np.array(frames.starts), np.array(frames.ends), lengths.copy()
    firsts = lengths.cumsum() - lengths
    for at, payload in enumerate(frames.payloads):
        if origin := payload.origin:
            starts[at], ends[at], counts[at] = origin.start, origin.end, origin.counts[tensor]
            firsts[at] -= origin.before[tensor]
    within = np.arange(lengths.sum(), dtype=float) - firsts.repeat(lengths)
    passed = within * (ends - starts).repeat(lengths) / counts.repeat(lengths)
    return (starts - window).repeat(lengths) + passed


# Which items each place takes.


def _pick(times: np.ndarray, settings: Settings) -> Picks:
    shape = settings.time_window * MS, settings.resample_to
    limits = settings.reach * MS, (settings.fill_gaps or 0) * MS
    return _cached_pick(times.tobytes(), *shape, *limits, settings.interpolation == "previous")


@functools.lru_cache(maxsize=4)
def _cached_pick(
    encoded: bytes, length: int, count: int, reach: int, fill: int, looks_back: bool
) -> Picks:
    """With an even clock, window after window has the same picks."""
    times, spacing = np.frombuffer(encoded), length / count
    order = times.argsort(kind="stable")  # Frames may overlap.
    times = times[order]
    own = int(times.searchsorted(-SLACK))
    times[own:], step = _spread(times[own:], spacing)
    first = own - 1 if own and times[own - 1] > SLACK - reach else own
    times, order = times[first:], order[first:]
    if not len(times):
        return Picks(order, order, times, np.zeros(count, bool))

    places = np.arange(count, dtype=float) * spacing
    after = times.searchsorted(places + SLACK / 2, "right")
    # Where a side has no item, it has an infinite distance to the first or last.
    bounded = np.concatenate((_NONE_BEFORE, times, _NONE_AFTER))
    since, until = places - bounded[after], bounded[1:][after] - places
    is_real = np.minimum(since, until) <= max(step, spacing) + SLACK / 2
    if fill:
        is_real |= since < fill - SLACK
    if looks_back:
        is_real &= after > 0
    between = (since > SLACK / 2) & (after > 0)
    weight = np.divide(since, since + until, out=np.zeros(count), where=between)
    after = after[is_real]
    earlier, later = order.take(after - 1, mode="clip"), order.take(after, mode="clip")
    return Picks(earlier, later, weight[is_real], is_real)


def _spread(times: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """Gives the items of one time a time each. Also returns the step between distinct times."""
    distances = times[1:] - times[:-1]
    distinct = distances[distances > 0]
    distinct.sort()
    count = len(distinct)
    step = (distinct[(count - 1) // 2] + distinct[count // 2]) / 2 if count else spacing
    if count < len(distances):
        values, firsts, sizes = np.unique(times, return_index=True, return_counts=True)
        apart = np.minimum(np.diff(values, append=np.inf), step) / sizes
        times = times + (np.arange(len(times)) - firsts.repeat(sizes)) * apart.repeat(sizes)
    return times, step


# The values.


def _tensor_at(
    array: np.ndarray, times: np.ndarray, picks: Picks, settings: Settings
) -> np.ndarray:
    """A column that has NaN is resampled from its own values."""
    axis, how = max(settings.batch_dim, 0), settings.interpolation
    result = _values_at(array, axis, picks, how)
    if not has_nan(array):
        return result
    columns, filled = columns_of(array, axis), columns_of(result, axis).copy()
    is_value = ~np.isnan(columns)
    alike = defaultdict(list)
    for column in np.flatnonzero(~is_value.all(axis=0)):
        alike[is_value[:, column].tobytes()].append(column)
    for same in alike.values():
        rows = is_value[:, same[0]]
        own = _pick(times[rows], settings)
        values = np.full((len(own.is_real), len(same)), np.nan, array.dtype)
        values[own.is_real] = _values_at(columns[np.ix_(rows, same)], 0, own, how)
        filled[:, same] = values[picks.is_real]
    items = np.moveaxis(result, axis, 0)
    items[...] = filled.reshape(items.shape)
    return result


def _values_at(array: np.ndarray, axis: int, picks: Picks, interpolation: str) -> np.ndarray:
    if interpolation == "previous" or not np.count_nonzero(picks.weight):
        return array.take(picks.earlier, axis)
    if interpolation == "nearest" or array.dtype.kind not in "fc":
        return array.take(picks.nearest(), axis)
    earlier, later = array.take(picks.earlier, axis), array.take(picks.later, axis)
    weight = picks.weight.reshape(-1, *[1] * (array.ndim - axis - 1))
    # A place that is on an item takes nothing from the next, which may be infinite.
    with np.errstate(invalid="ignore"):
        np.copyto(earlier, earlier * (1 - weight) + later * weight, where=weight > 0)
    return earlier


def _mask_at(mask: np.ndarray, picks: Picks, interpolation: str) -> np.ndarray:
    """False wherever a place's value may come from earlier padding."""
    if interpolation != "linear":
        return _values_at(mask, 0, picks, interpolation)
    return mask[picks.earlier] & mask[np.where(picks.weight > 0, picks.later, picks.earlier)]
