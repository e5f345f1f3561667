"""``resample_to``: a batch's items, at evenly spaced times. Nothing is filtered."""

import functools
from typing import NamedTuple

import numpy as np

from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK


class Picks(NamedTuple):
    """For each place: the items on either side of it, and the weight of the later one."""

    earlier: np.ndarray
    later: np.ndarray
    weight: np.ndarray
    #: Whether the place has an item close enough to take its value from.
    is_real: np.ndarray
    #: Whether any place lies between two items.
    blends: bool

    def nearest(self) -> np.ndarray:
        return np.where(self.weight > 0.5, self.later, self.earlier)


def pick(starts: np.ndarray, ends: np.ndarray, counts: np.ndarray, settings: Settings) -> Picks:
    """Takes each frame's times, in microseconds from its window's start, and its item count."""
    frames = starts.tobytes() + ends.tobytes() + counts.tobytes()
    return _pick(frames, settings.time_window, settings.resample_to)


@functools.lru_cache(maxsize=4)
def _pick(frames: bytes, time_window: int, place_count: int) -> Picks:
    """With an even clock, window after window has the same picks."""
    starts, ends, counts = np.frombuffer(frames, np.int64).reshape(3, -1)
    spacing = time_window * MS / place_count
    times, order = starts.astype(float), None
    if counts.max() > 1:
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        times = np.repeat(times, counts) + within * np.repeat(ends - starts, counts) / np.repeat(
            counts, counts
        )
        order = np.argsort(times, kind="stable")  # Frames may overlap.
        times = times[order]
    times, step = _spread(times, spacing)

    places = np.arange(place_count) * spacing
    after = times.searchsorted(places + SLACK / 2, "right")
    earlier, later = np.maximum(after - 1, 0), np.minimum(after, len(times) - 1)
    since, until = places - times[earlier], times[later] - places
    weight = since / np.where(later > earlier, since + until, np.inf)
    weight[since <= SLACK / 2] = 0
    is_real = np.minimum(abs(since), abs(until)) <= max(step, spacing) + SLACK / 2
    if order is not None:
        earlier, later = order[earlier], order[later]
    return Picks(earlier, later, weight, is_real, bool(weight.any()))


def _spread(times: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """Gives the items of one time a time each. Also returns the step between distinct times."""
    distances = times[1:] - times[:-1]
    distinct = np.sort(distances[distances > 0])
    count = len(distinct)
    step = (distinct[(count - 1) // 2] + distinct[count // 2]) / 2 if count else spacing
    if count < len(distances):
        values, firsts, sizes = np.unique(times, return_index=True, return_counts=True)
        apart = np.minimum(np.diff(values, append=np.inf), step) / sizes
        times = times + (np.arange(len(times)) - firsts.repeat(sizes)) * apart.repeat(sizes)
    return times, step


def resampled(array: np.ndarray, axis: int, picks: Picks, interpolation: str) -> np.ndarray:
    """The array's value at each place, real or not, in its own dtype."""
    if interpolation == "previous" or not picks.blends:
        return array.take(picks.earlier, axis)
    if interpolation == "nearest" or array.dtype.kind not in "fc":
        return array.take(picks.nearest(), axis)
    earlier, later = array.take(picks.earlier, axis), array.take(picks.later, axis)
    weight = picks.weight.reshape(-1, *[1] * (array.ndim - axis - 1))
    # A place that is on an item takes nothing from the next, which may be NaN.
    with np.errstate(invalid="ignore"):
        np.copyto(earlier, earlier * (1 - weight) + later * weight, where=weight > 0)
    return earlier


def resampled_mask(mask: np.ndarray, picks: Picks, interpolation: str) -> np.ndarray:
    """False wherever a place's value may come from earlier padding."""
    if interpolation != "linear":
        return resampled(mask, 0, picks, interpolation)
    return mask[picks.earlier] & mask[np.where(picks.weight > 0, picks.later, picks.earlier)]
