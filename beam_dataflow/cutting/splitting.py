"""Cuts one frame in two along its batch axis.

A split first gives *outlines*: pieces with their times and shapes, but no data. ``filled`` then
copies a piece's items out of the frame, so a frame that is cut often is copied once. Times come
from the whole frame, never from the piece before, so rounding does not add up.
"""

from bisect import bisect_left
from collections.abc import Sequence
from operator import add, sub

import numpy as np

from beam_dataflow.cutting.frame_columns import (
    CheckedFrame,
    CheckedFrames,
    Origin,
    Payload,
    Position,
)
from beam_dataflow.cutting.layouts import layout_of
from beam_dataflow.cutting.masks import joined_masks
from beam_dataflow.times import SLACK

#: The first items of a frame, and the rest if there is any.
Pieces = tuple[CheckedFrame, CheckedFrame | None]


def split_at(frame: CheckedFrame, time: int) -> Pieces:
    """The first piece has the items that start before ``time``."""
    if frame.end <= time:
        return frame, None
    start, end, counts, before = origin_of(frame)
    span = end - start
    # An item starts on `time` if it is within SLACK of it, and nearer to it than the next item.
    early = [min(2 * SLACK * count, span) for count in counts]
    heads = [
        -((slack - 2 * (time - start) * count) // (2 * span)) - skipped
        for count, skipped, slack in zip(counts, before, early, strict=True)
    ]
    return _split(frame, heads)


def split_after(frame: CheckedFrame, items: int) -> Pieces:
    return _split(frame, [items] * len(frame.layout.counts))


def rest_from(frame: CheckedFrame, time: int) -> CheckedFrame | None:
    """The items that start at this time or later, if there are any."""
    return frame if frame.start >= time - SLACK else split_at(frame, time)[1]


def items_between(frames: CheckedFrames, since: int, until: int) -> CheckedFrames:
    """The frames and pieces, with their data, of the items that start in this span."""
    pieces = []
    for frame in frames.slice(0, bisect_left(frames.starts, until - SLACK)):
        if (rest := rest_from(frame, since)) and (piece := split_at(rest, until)[0]).layout.items:
            pieces.append(filled(piece, frame))
    return CheckedFrames.of(pieces)


def items_from(frames: CheckedFrames, time: int) -> CheckedFrames:
    """The frames and pieces, with their data, of the items that start at this time or later."""
    first = bisect_left(frames.ends, time - 2 * SLACK)
    # Several frames may lie across that time, and the pieces of those need not be in order.
    early = np.flatnonzero(np.asarray(frames.starts)[first:] < time - SLACK)
    stop = first + int(early[-1]) + 1 if len(early) else first
    rests = [filled(rest, f) for f in frames.slice(first, stop) if (rest := rest_from(f, time))]
    return CheckedFrames.of(rests) + frames.slice(stop)


def filled(piece: CheckedFrame, whole: CheckedFrame) -> CheckedFrame:
    """Gives a piece its data, from the frame that it was split from."""
    if piece is whole:
        return piece
    layout, mask = whole.layout, whole.payload.mask
    axes = (slice(None),) * layout.axis
    firsts = list(map(sub, origin_of(piece).before, origin_of(whole).before))
    arrays = layout.arrays(whole.payload.data, whole.number)
    tensors = zip(arrays, firsts, piece.layout.counts, strict=True)
    parts = [array[(*axes, slice(first, first + n))].tobytes() for array, first, n in tensors]
    if mask is not None:
        # It goes with the tensor that has the most items.
        first = firsts[layout.counts.index(layout.items)]
        mask = mask[min(first, len(mask) - piece.layout.items) :][: piece.layout.items]
    payload = Payload(piece.layout, b"".join(parts), whole.payload.meta, origin_of(piece), mask)
    return piece._replace(payload=payload)


def rejoined(frames: CheckedFrames, at: int) -> CheckedFrames:
    """If the frames at ``at`` and before it are pieces of one frame, it makes them one."""
    if not (0 < at < len(frames.payloads) and frames.payloads[at].origin):
        return frames
    head, rest = frames[at - 1], frames[at]
    if not _continues(head, rest):
        return frames
    first, second = head.layout, rest.layout
    tensors = zip(first.arrays(head.data), second.arrays(rest.data), strict=True)
    arrays = [np.concatenate(two, first.axis, dtype=two[0].dtype) for two in tensors]
    layout = first.resized(map(add, first.counts, second.counts))
    mask = joined_masks([head.payload, rest.payload])
    payload = Payload(
        layout,
        b"".join([array.tobytes() for array in arrays]),
        head.payload.meta,
        head.payload.origin,
        None if mask is None else mask[: layout.items],
    )
    result = frames.slice(0, at - 1)
    result.append(head._replace(end=rest.end, rank=rest.rank, number=0, payload=payload))
    result.extend(frames, at + 1)
    return result


def hollow(frame: CheckedFrame) -> CheckedFrame:
    """The frame without its bytes. It keeps its times, its flags and its numbers of items."""
    counts, origin = frame.layout.counts, frame.payload.origin
    shapes = tuple((count, 0) for count in counts)
    layout = layout_of(None, (np.dtype(np.uint8),) * len(counts), shapes, 0)
    meta = frame.payload.meta if frame.rank else None  # A marker may take its place.
    return frame._replace(number=0, payload=Payload(layout, b"", meta, origin))


def origin_of(frame: CheckedFrame) -> Origin:
    """A whole frame is its own origin."""
    counts = frame.layout.counts
    return frame.payload.origin or Origin(frame.start, frame.end, counts, (0,) * len(counts))


def position_of_piece(piece: CheckedFrame) -> Position:
    """Orders pieces by their frames. Where frames overlap, their own positions would not."""
    origin = origin_of(piece)
    return origin.start, origin.end, piece.seq, piece.rank, *origin.before


def _continues(head: CheckedFrame, rest: CheckedFrame) -> bool:
    """Whether the second piece has the items that follow those of the first."""
    if not (origin := head.payload.origin) or head.seq != rest.seq:
        return False
    if head.layout.kind != rest.layout.kind:
        return False  # One is hollow.
    following = tuple(map(add, origin.before, head.layout.counts))
    return origin._replace(before=following) == rest.payload.origin


def _split(frame: CheckedFrame, wanted: Sequence[int]) -> Pieces:
    layout, meta = frame.layout, frame.payload.meta
    heads = tuple(max(0, min(n, count)) for n, count in zip(wanted, layout.counts, strict=True))
    if heads == layout.counts:
        return frame, None
    start, end, counts, before = origin = origin_of(frame)
    skipped = tuple(map(add, before, heads))
    # Tensors may differ in rate. The rest starts with the earliest of their next items.
    time = min(
        start + (2 * index * (end - start) + count) // (2 * count)
        for index, count in zip(skipped, counts, strict=True)
        if index < count
    )
    head = Payload(layout.resized(heads), b"", meta, origin)
    others = layout.resized(map(sub, layout.counts, heads))
    rest = Payload(others, b"", meta, origin._replace(before=skipped))
    return (
        frame._replace(end=time, rank=0, number=0, payload=head),
        frame._replace(start=time, number=0, payload=rest),
    )
