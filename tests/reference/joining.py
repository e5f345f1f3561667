"""Makes a batch from its pieces: its data, times, spans, padding and mask."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.reference.items import item_count, split_items_at
from tests.reference.terms import SLACK, data_of, nearest


class Output(NamedTuple):
    """A batch or a marker in plain values, so that two compare with ``==``. Times are in µs."""

    start: int
    end: int
    flags: int
    seq: int
    #: This and ``metas`` are a ``repr``, since a meta's own ``==`` need not give a bool.
    meta: str
    data: object = None
    spans: object = None
    lengths: object = None
    metas: object = None
    mask: object = None


def plain(data):
    """An array as its dtype and values, also within a dict."""
    if isinstance(data, dict):
        return {name: plain(tensor) for name, tensor in data.items()}
    return data.dtype.name, data.tolist()


def join(cut, rules):
    pieces, first, last = cut.pieces, cut.pieces[0], cut.pieces[-1]
    if first.is_marker:
        return Output(first.start, first.end, cut.flags, first.seq, repr(first.meta))
    pieces = [each for each in pieces if not each.is_set_aside]
    if rules.overhangs and not cut.is_empty:
        pieces = in_window(pieces, cut.window_start, rules)
    if cut.is_empty or not pieces:
        return empty_batch(cut.window_start, last, rules)._replace(flags=cut.flags)
    first = pieces[0]
    start, end = first.start, pieces[-1].end
    if rules.pad_to or rules.resample_to:
        start, end = cut.window_start, cut.window_start + rules.time_window
    batch = Output(
        start,
        end,
        cut.flags,
        first.seq,
        repr(first.meta),
        spans=[[each.start, each.end] for each in pieces],
        lengths=lengths_of(pieces, rules),
        metas=repr([each.meta for each in pieces]),
    )
    if rules.resample_to:
        return batch
    places = places_of(cut._replace(pieces=pieces), rules)
    tensors = {}
    for name in first.tensors:
        items = [item for each in pieces for item in items_of(each.tensors[name], rules.batch_dim)]
        items = padded(items, places, rules.pad_value, rules)
        tensors[name] = np.stack(items, max(rules.batch_dim, 0))
    return batch._replace(data=plain(data_of(tensors)), mask=mask_of(pieces, places, rules))


def in_window(pieces, start, rules):
    tails = [split_items_at(each, start, rules)[1] for each in pieces]
    heads = [split_items_at(tail, start + rules.time_window, rules)[0] for tail in tails if tail]
    return [head for head in heads if head]


def empty_batch(start, last, rules):
    meta = last.meta_before if last.is_set_aside else last.meta
    batch = Output(start, start + rules.time_window, 0, 0, repr(meta), None, [], [], "[]")
    if rules.resample_to:
        return batch
    tensors = {}
    for name, tensor in last.tensors.items():
        padding = np.full_like(items_of(tensor, rules.batch_dim)[0], rules.pad_value)
        axis = max(rules.batch_dim, 0)
        tensors[name] = np.expand_dims(padding, axis).repeat(rules.pad_to, axis)
    return batch._replace(data=plain(data_of(tensors)), mask=[False] * rules.pad_to or None)


def items_of(tensor, axis):
    if axis == -1:
        return [tensor]
    return [tensor.take(index, axis) for index in range(tensor.shape[axis])]


def lengths_of(pieces, rules):
    by_name = {
        name: [len(items_of(each.tensors[name], rules.batch_dim)) for each in pieces]
        for name in pieces[0].tensors
    }
    first, *others = by_name.values()
    return first if all(other == first for other in others) else by_name


def mask_of(pieces, places, rules):
    masks = [each.mask for each in pieces if each.mask is not None]
    if not masks and not rules.padded_size:
        return None
    all_real = np.ones(masks[0].shape if masks and rules.stacks else (), bool)
    items = []
    for each in pieces:
        if each.mask is None:
            items += [all_real] * item_count(each, rules)
        else:
            items += items_of(each.mask, min(rules.batch_dim, 0))
    return np.stack(padded(items, places, False, rules)).tolist()


def padded(items, places, value, rules):
    if not rules.padded_size:
        return items
    slots = [np.full_like(items[0], value)] * rules.padded_size
    for place, item in zip(places, items, strict=True):
        slots[place] = item
    return slots


def mean_item_length(pieces, rules):
    """Instants do not count, and a batch of only instants gives None."""
    lasting = [each for each in pieces if each.end > each.start]
    if not lasting:
        return None
    length = sum(each.end - each.start for each in lasting)
    return Fraction(length, sum(item_count(each, rules) for each in lasting))


def places_of(cut, rules):
    """Where each real item lies among those of a padded batch."""
    counts = [item_count(each, rules) for each in cut.pieces]
    if not rules.pad_to:
        return range(sum(counts))
    slot = Fraction(rules.time_window, rules.pad_to)
    item_length = mean_item_length(cut.pieces, rules)
    places, previous = [], None
    for piece, count in zip(cut.pieces, counts, strict=True):
        next_free = places[-1] + 1 if places else 0
        into_window = piece.start + SLACK - cut.window_start
        if previous and abs(piece.start - previous.end) <= SLACK:
            wanted = next_free
        elif rules.stacks or not item_length:
            wanted = into_window // slot
        elif previous:
            wanted = next_free + nearest((piece.start - previous.end) / item_length)
        else:
            wanted = into_window // item_length
        last_that_fits = rules.pad_to - (sum(counts) - len(places))
        place = min(max(wanted, next_free), last_that_fits)
        places += range(place, place + count)
        previous = piece
    return places
