"""Checks each frame alone, and puts a stream in order."""

import math
from dataclasses import replace

import beam_dataflow as df
from tests.reference.items import item_count, split_at
from tests.reference.terms import EOS, SEG, SLACK, Piece, before, micros, tensors_of


def read(frames, rules):
    """The stream in order and without copies, and the invalid frames."""
    pieces, invalid = [], []
    for frame in frames:
        if not has_usable_times(frame):
            invalid.append(frame)
            continue
        whole = piece_of(frame)
        if not is_well_formed(frame, whole, rules):
            invalid.append(frame)
            pieces.append(just_flags(whole))
        elif whole.is_marker:
            pieces.append(whole)
        else:
            for piece in judged_alone(whole, rules):
                if is_within_limits(piece, rules):
                    pieces.append(piece)
                else:
                    invalid.append(piece.as_frame())
                    pieces.append(just_flags(piece))
    pieces = [piece for piece in pieces if piece.tensors or piece.flags]
    rejected = [(frame, df.InvalidFrameError) for frame in invalid]
    return without_copies(sorted(sorted(pieces, key=contents), key=order)), rejected


def has_usable_times(frame):
    start, end = frame.start_time, frame.end_time
    return math.isfinite(start) and math.isfinite(end) and micros(start) <= micros(end)


def piece_of(frame):
    piece = Piece(
        micros(frame.start_time),
        micros(frame.end_time),
        int(frame.flags) & (SEG | EOS),
        frame.seq,
        frame.meta,
        tensors_of(frame.data),
        getattr(frame, "mask", None),
    )
    return replace(piece.as_marker(), is_sent_as_marker=True) if piece.is_marker else piece


def just_flags(piece):
    """A bad frame's flags act where the frame would have stood, which is at its start."""
    return replace(piece, tensors={}, mask=None)


def is_well_formed(frame, piece, rules):
    has_unknown_flags = frame.flags != piece.flags
    if has_unknown_flags or (frame.data is None and not frame.flags):
        return False
    tensors = piece.tensors.values()
    if any(tensor.dtype == object or tensor.ndim <= rules.batch_dim for tensor in tensors):
        return False
    if piece.is_marker:
        return True
    counts_items = (rules.pad_to or rules.batch_size) and not rules.stacks
    if counts_items and len({tensor.shape[rules.batch_dim] for tensor in tensors}) > 1:
        return False
    item_size = piece.size // item_count(piece, rules)
    return item_size * (rules.padded_size or rules.resample_to) <= rules.max_batch_bytes


def judged_alone(piece, rules):
    """On the clock with split and no hop, a frame is as good as one frame for each window."""
    if not (rules.on_clock and rules.splits and not rules.hop):
        return [piece]
    parts = []
    while piece:
        window = (piece.start + SLACK - rules.offset) // rules.time_window
        head, piece = split_at(piece, (window + 1) * rules.time_window + rules.offset, rules)
        parts.append(replace(head, whole=None, first_item=0))
    return parts


def is_within_limits(piece, rules):
    if rules.max_duration and before(rules.max_duration, piece.end - piece.start):
        return False
    return piece.size <= rules.max_batch_bytes


def order(piece):
    flag_order = [0, SEG, EOS, SEG | EOS].index(piece.flags)
    return piece.start, piece.end, piece.seq, piece.is_marker, flag_order


def contents(piece):
    """The manual says only that contents decide among the frames of one place. This is how."""
    tensors = [piece.tensors[name] for name in sorted(piece.tensors, key=repr)]
    kinds = [f"{tensor.dtype} {tensor.shape}" for tensor in tensors]
    is_rest_of_a_bad_frame = piece.is_marker and not piece.is_sent_as_marker
    return is_rest_of_a_bad_frame, kinds, [each.tobytes() for each in tensors], repr(piece.meta)


def without_copies(pieces):
    kept = []
    for piece in pieces:
        equals = []
        for earlier in reversed(kept):
            if order(earlier) != order(piece):
                break
            equals.append(earlier.as_frame())
        if not equals or piece.as_frame() not in equals:
            kept.append(piece)
    return kept
