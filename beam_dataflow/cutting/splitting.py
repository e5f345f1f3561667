"""Cuts one frame in two along its batch axis.

A split first gives *outlines*: rows with the pieces' times and shapes, but no data. ``filled``
then copies a piece's items out of the frame, so a frame that is cut often is copied once. Times
come from the whole frame, never from the piece before, so rounding does not add up.
"""

from collections.abc import Sequence
from operator import add, sub

import numpy as np

from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.cutting.rows import Origin, Row
from beam_dataflow.times import SLACK


def split_at(row: Row, time: int) -> tuple[Row, Row | None]:
    """Returns the items that start before ``time``, and the others if there are any."""
    if row.end <= time:
        return row, None
    start, end, counts, before = _origin(row)
    span = end - start
    # An item starts on `time` if it is within SLACK of it, and nearer to it than the next item.
    early = [min(2 * SLACK * count, span) for count in counts]
    heads = [
        -((slack - 2 * (time - start) * count) // (2 * span)) - skipped
        for count, skipped, slack in zip(counts, before, early, strict=True)
    ]
    return _split(row, heads)


def split_after(row: Row, items: int) -> tuple[Row, Row | None]:
    """Returns the first ``items`` items, and the others if there are any."""
    return _split(row, [items] * len(_origin(row).counts))


def filled(piece: Row, whole: Row) -> Row:
    """Gives a piece its data, from the row that it was split from."""
    if piece is whole:
        return piece
    assert piece.layout is not None and whole.layout is not None
    axes = (slice(None),) * whole.layout.axis
    firsts = list(map(sub, _origin(piece).before, _origin(whole).before))
    tensors = zip(whole.layout.arrays(whole.data), firsts, piece.layout.counts, strict=True)
    parts = [array[(*axes, slice(first, first + n))].tobytes() for array, first, n in tensors]
    mask = whole.mask
    if mask is not None:
        # It goes with the tensor that has the most items.
        first = firsts[whole.layout.counts.index(whole.layout.items)]
        mask = mask[min(first, len(mask) - piece.layout.items) :][: piece.layout.items]
    return piece._replace(data=b"".join(parts), mask=mask)


def rejoined(rows: list[Row]) -> list[Row]:
    """Makes one row of neighbours that are pieces of one frame."""
    result = rows[:1]
    for row in rows[1:]:
        if row.origin and _same_frame(result[-1], row):
            result[-1] = _rejoined(result[-1], row)
        else:
            result.append(row)
    return result


def _rejoined(head: Row, rest: Row) -> Row:
    first, second = head.layout, rest.layout
    assert first is not None and second is not None
    tensors = zip(first.arrays(head.data), second.arrays(rest.data), strict=True)
    arrays = [np.concatenate(two, first.axis, dtype=two[0].dtype) for two in tensors]
    layout = first.resized(map(add, first.counts, second.counts))
    mask = joined_masks([head.mask, rest.mask], [first, second])
    return head._replace(
        end=rest.end,
        rank=rest.rank,
        layout=layout,
        data=b"".join([array.tobytes() for array in arrays]),
        mask=None if mask is None else mask[: layout.items],
    )


def _same_frame(row: Row, other: Row) -> bool:
    if row.origin is None or other.origin is None:
        return False
    return row.seq == other.seq and row.origin._replace(before=other.origin.before) == other.origin


def _origin(row: Row) -> Origin:
    assert row.layout is not None
    counts = row.layout.counts
    return row.origin or Origin(row.start, row.end, counts, (0,) * len(counts))


def _split(row: Row, wanted: Sequence[int]) -> tuple[Row, Row | None]:
    layout = row.layout
    assert layout is not None
    heads = tuple(max(0, min(n, count)) for n, count in zip(wanted, layout.counts, strict=True))
    if heads == layout.counts:
        return row, None
    start, end, counts, before = origin = _origin(row)
    skipped = tuple(map(add, before, heads))
    # Tensors may differ in rate. The rest starts with the earliest of their next items.
    time = min(
        start + (2 * index * (end - start) + count) // (2 * count)
        for index, count in zip(skipped, counts, strict=True)
        if index < count
    )
    head = row._replace(end=time, rank=0, layout=layout.resized(heads), data=b"", origin=origin)
    rest = row._replace(
        start=time,
        layout=layout.resized(map(sub, layout.counts, heads)),
        data=b"",
        origin=Origin(start, end, counts, skipped),
    )
    return head, rest
