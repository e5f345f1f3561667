"""The items of a frame: how many there are, when each starts, and how a frame is split."""

from dataclasses import replace
from fractions import Fraction

from tests.reference.terms import before, nearest


def item_count(piece, rules):
    if rules.stacks:
        return 1
    return next(iter(piece.tensors.values())).shape[rules.batch_dim]


def item_start(piece, index, rules):
    """The items share their whole frame's span evenly, however often it has been split."""
    whole = piece.whole or piece
    share = Fraction(whole.end - whole.start, item_count(whole, rules))
    return whole.start + (piece.first_item + index) * share


def split_after(piece, count, rules):
    """The first items and the others. A side without items is None."""
    total = item_count(piece, rules)
    if count <= 0:
        return None, piece
    if count >= total:
        return piece, None
    return part(piece, 0, count, rules), part(piece, count, total, rules)


def split_at(piece, time, rules):
    """What starts before a time, and what does not. Without split, a frame stays whole."""
    if not rules.splits:
        return (piece, None) if before(piece.start, time) else (None, piece)
    return split_items_at(piece, time, rules)


def split_items_at(piece, time, rules):
    starts = [item_start(piece, index, rules) for index in range(item_count(piece, rules))]
    return split_after(piece, sum(before(start, time) for start in starts), rules)


def part(piece, first, stop, rules):
    """Items ``first`` to ``stop``, counted from the piece's first. The flags go with the last."""
    whole = piece.whole or piece
    indexes = range(piece.first_item + first, piece.first_item + stop)
    return replace(
        piece,
        start=nearest(item_start(piece, first, rules)),
        end=nearest(item_start(piece, stop, rules)),
        flags=whole.flags if indexes.stop == item_count(whole, rules) else 0,
        tensors={name: t.take(indexes, rules.batch_dim) for name, t in whole.tensors.items()},
        mask=None if whole.mask is None else whole.mask.take(indexes, 0),
        whole=whole,
        first_item=indexes.start,
    )


def rejoined(pieces, rules):
    """Parts of one frame that meet again in a batch count as one."""
    joined = []
    for piece in pieces:
        if (
            joined
            and piece.whole
            and piece.whole is joined[-1].whole
            and (piece.is_set_aside == joined[-1].is_set_aside)
        ):
            count = item_count(joined[-1], rules) + item_count(piece, rules)
            joined[-1] = part(joined[-1], 0, count, rules)
        else:
            joined.append(piece)
    return joined
