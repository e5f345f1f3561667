"""Cuts one frame in two along its batch axis.

A piece's times come from its whole frame, never from the piece before it, so rounding does not
add up however often a frame is cut.
"""

from collections.abc import Sequence

from beam_dataflow.cutting.layouts import layout_of
from beam_dataflow.cutting.rows import Row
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
    return _split(row, [items] * len(_origin(row)[2]))


def with_own_bytes(row: Row) -> Row:
    """Copies the items of a piece that still looks into its frame's data."""
    if not isinstance(row.data, tuple):
        return row
    return row._replace(data=b"".join(array.tobytes() for array in row.data))


def same_frame(row: Row, other: Row) -> bool:
    """Whether two rows are pieces of one frame."""
    if row.origin is None or other.origin is None:
        return False
    return row.origin[:3] == other.origin[:3] and row.seq == other.seq


def _origin(row: Row) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    assert row.layout is not None
    counts = row.layout.counts
    return row.origin or (row.start, row.end, counts, (0,) * len(counts))


def _split(row: Row, wanted: Sequence[int]) -> tuple[Row, Row | None]:
    layout = row.layout
    assert layout is not None
    heads = [max(0, min(n, count)) for n, count in zip(wanted, layout.counts, strict=True)]
    if tuple(heads) == layout.counts:
        return row, None
    start, end, counts, before = origin = _origin(row)
    skipped = tuple(map(sum, zip(before, heads, strict=True)))
    # Tensors may differ in rate. The rest starts with the earliest of their next items.
    time = min(
        start + (2 * index * (end - start) + count) // (2 * count)
        for index, count in zip(skipped, counts, strict=True)
        if index < count
    )
    head = _part(row, [slice(n) for n in heads])._replace(end=time, rank=0, origin=origin)
    rest = _part(row, [slice(n, None) for n in heads])
    return with_own_bytes(head), rest._replace(start=time, origin=(start, end, counts, skipped))


def _part(row: Row, slices: list[slice]) -> Row:
    layout = row.layout
    assert layout is not None
    whole = (slice(None),) * layout.axis
    arrays = layout.arrays(row.data)
    views = tuple(array[(*whole, part)] for array, part in zip(arrays, slices, strict=True))
    shapes = tuple(view.shape for view in views)
    return row._replace(
        layout=layout_of(layout.names, layout.dtypes, shapes, layout.axis), data=views
    )
