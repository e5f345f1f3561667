"""Where the padding goes in a short batch, and which frames can be padded."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from operator import sub
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Layout, is_text
from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK


def real_items(
    starts: Sequence[int],
    ends: Sequence[int],
    lengths: Sequence[int],
    window: int,
    settings: Settings,
) -> np.ndarray:
    """The mask of a batch whose frames have these times and item counts: true for their items."""
    places = settings.pad_to
    assert places is not None
    if not starts:
        return np.zeros(places, bool)
    gaps = [start - end for start, end in zip(starts[1:], ends, strict=False)]
    durations = list(map(sub, ends, starts))
    if settings.batch_dim != STACK and any(durations):
        rate = sum(itertools.compress(lengths, durations)), sum(durations)
        wanted = _by_rate(starts[0] - window, gaps, *rate)
    else:
        length = settings.time_window * MS
        wanted = _by_place(
            [(start - window + SLACK) * places // length for start in starts], gaps, lengths
        )
    mask = np.zeros(places, bool)
    spare, items = places - sum(lengths), np.arange(sum(lengths))
    mask[items + np.repeat([min(padding, spare) for padding in wanted], lengths)] = True
    return mask


def _by_rate(lead: int, gaps: list[int], items: int, duration: int) -> Iterable[int]:
    """For each frame, all the padding before it: a gap gets as many items as it lasts."""
    holes = [(2 * gap * items + duration) // (2 * duration) if gap > SLACK else 0 for gap in gaps]
    return itertools.accumulate(holes, initial=max(0, (lead + SLACK) * items // duration))


def _by_place(places: list[int], gaps: list[int], lengths: Sequence[int]) -> Iterable[int]:
    """The same, where a frame goes to its place, unless it touches the frame before it."""
    paddings = map(sub, places[1:], itertools.accumulate(lengths))
    apart = [
        padding if abs(gap) > SLACK else 0 for padding, gap in zip(paddings, gaps, strict=True)
    ]
    return itertools.accumulate(apart, max, initial=max(0, places[0]))


def pad_values(layout: Layout, settings: Settings) -> list[Any]:
    """The value for each tensor, or None where ``pad_value`` is a dict that lacks one."""
    value = settings.pad_value
    return [
        value.get(name) if isinstance(value, dict) else value for name in layout.names or [None]
    ]


def padded(array: np.ndarray, axis: int, mask: np.ndarray, value: Any) -> np.ndarray:
    """Spreads an array's items over the true places of the mask, with ``value`` in the others."""
    if array.shape[axis] == len(mask):
        return array
    shape = (*array.shape[:axis], len(mask), *array.shape[axis + 1 :])
    filler = np.array(value)
    dtype = np.promote_types(array.dtype, filler.dtype) if is_text(array.dtype) else array.dtype
    result = np.full(shape, filler.astype(dtype), dtype)
    np.moveaxis(result, axis, 0)[mask] = np.moveaxis(array, axis, 0)
    return result


def padding_fault(layout: Layout, settings: Settings) -> str | None:
    """Says why frames of this layout cannot be counted or padded, if they cannot."""
    if len(set(layout.counts)) > 1 and not settings.resample_to:
        return (
            f"has tensors of {layout.counts} items along batch_dim={layout.axis}, but "
            f"{'pad_to' if settings.pad_to else 'batch_size'} needs one count for all. Give each "
            "rate its own stream."
        )
    if not (places := settings.fixed_items or settings.batch_size * settings.padding):
        return None
    for dtype, value in zip(layout.dtypes, pad_values(layout, settings), strict=True):
        if value is None:
            return (
                f"has {layout}, but pad_value={settings.pad_value!r}. Give pad_value an entry for "
                "each tensor's name, or one value for all."
            )
        if not can_hold(dtype, value):
            return (
                f"has dtype {dtype}, which cannot hold pad_value={value!r}. Choose another "
                "pad_value (a dict has one for each tensor), or convert the data."
            )
    if not all(layout.counts):
        return "has a tensor without items. Give each rate its own stream."
    needed = (
        layout.resized([places] * len(layout.counts)).nbytes
        if layout.axis != STACK
        else layout.nbytes * places
    )
    if needed > settings.max_batch_bytes:
        return (
            f"would take {needed} bytes when padded to {places} items. "
            f"Raise max_batch_bytes ({settings.max_batch_bytes}), or ask for fewer items."
        )
    return None


def can_hold(dtype: np.dtype, value: Any) -> bool:
    if isinstance(value, str | bytes) or is_text(dtype):
        return dtype.kind == np.array(value).dtype.kind
    try:
        with warnings.catch_warnings(action="ignore"):
            held = np.array(value).astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return False
    if dtype.kind in "fc":
        # Rounding is fine. Overflowing, or losing an imaginary part, is not.
        real_enough = dtype.kind == "c" or not value.imag
        return real_enough and bool(np.isfinite(held) == np.isfinite(complex(value)))
    return dtype.kind in "mMV" or held.item() == value
