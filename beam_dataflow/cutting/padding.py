"""``pad_to``: where the padding goes in a short batch, and which frames can be padded."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.rows import Row
from beam_dataflow.cutting.splitting import same_frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK


def real_items(
    rows: list[Row], lengths: Sequence[int], window: int, settings: Settings
) -> np.ndarray:
    """The mask of a batch: true where its real items go."""
    slots, length = settings.pad_to, settings.time_window * MS
    assert slots is not None
    holes = [(rows[0].start - window + SLACK) * slots // length]
    for (row, following), items in zip(itertools.pairwise(rows), lengths, strict=False):
        # From the start of this frame's last item to the next frame, times `items`: an integer.
        distance = (following.start - row.end) * items + row.end - row.start
        apart = (2 * distance * slots + length * items) // (2 * length * items)
        holes.append(0 if same_frame(row, following) else max(0, apart - 1))

    mask = np.zeros(slots, bool)
    spare, position = slots - sum(lengths), 0
    for hole, items in zip(holes, lengths, strict=True):
        hole = min(hole, spare)
        spare -= hole
        position += hole + items
        mask[position - items : position] = True
    return mask


def padded(array: np.ndarray, axis: int, mask: np.ndarray, value: Any) -> np.ndarray:
    """Spreads an array's items over the true places of the mask, with ``value`` in the others."""
    if array.shape[axis] == len(mask):
        return array
    shape = (*array.shape[:axis], len(mask), *array.shape[axis + 1 :])
    result = np.full(shape, np.array(value).astype(array.dtype), array.dtype)
    np.moveaxis(result, axis, 0)[mask] = np.moveaxis(array, axis, 0)
    return result


def padding_fault(layout: Layout, settings: Settings) -> str | None:
    """Says why frames of this layout cannot be padded, if they cannot."""
    assert settings.pad_to is not None
    for dtype in layout.dtypes:
        if not _can_hold(dtype, settings.pad_value):
            return (
                f"has dtype {dtype}, which cannot hold pad_value={settings.pad_value!r}. "
                "Choose another pad_value, or convert the data."
            )
    if len(set(layout.counts)) > 1:
        return (
            f"has tensors of {layout.counts} items along batch_dim={layout.axis}, but pad_to needs "
            "one count for all. Give each rate its own stream."
        )
    needed = layout.nbytes // layout.items * settings.pad_to
    if needed > settings.max_batch_bytes:
        return (
            f"would take {needed} bytes when padded to {settings.pad_to} items. "
            f"Raise max_batch_bytes ({settings.max_batch_bytes}), or lower pad_to."
        )
    return None


def _can_hold(dtype: np.dtype, value: Any) -> bool:
    if isinstance(value, str | bytes) != (dtype.kind in "SU"):
        return False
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
