"""Frames that are valid by themselves, but do not fit the frames before them."""

from beam_dataflow.cutting.frame_columns import CheckedFrame, Position
from beam_dataflow.cutting.layouts import Layout, layout_of
from beam_dataflow.cutting.outcomes import Rejection
from beam_dataflow.cutting.rule import OpenBatch, Rule
from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.errors import InvalidFrameError, MismatchError, OverlapError
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK, span_text, to_millis


def find_conflict(
    rule: Rule, batch: OpenBatch, previous: Position | None, frame: CheckedFrame
) -> Rejection | None:
    """``previous`` is the last frame that was accepted, in this batch or an earlier one."""
    if frame.position == previous:
        return Rejection(
            frame,
            OverlapError,
            "differs from another frame with the same times and seq. Give each source its own "
            "key, or number such frames with seq.",
        )
    reason = _overlap(rule, previous, frame) if previous else None
    if previous and reason and not _is_excused(rule, batch, previous, frame):
        return Rejection(frame, OverlapError, reason)
    first = next((p.layout for p in batch.frames.payloads if p.layout.nbytes), frame.layout)
    if first.kind == frame.layout.kind or _opens_a_batch(rule, batch, frame):
        return None
    return Rejection(
        frame,
        MismatchError,
        f"has {frame.layout}, but the first frame of its batch has {first}. "
        + _way_to_match(first, frame.layout),
    )


def overflow(settings: Settings, batch: OpenBatch, frame: CheckedFrame) -> Rejection | None:
    """Rejects a frame that is too much for a batch which has not closed before it."""
    if not batch.nbytes or batch.nbytes + frame.layout.nbytes <= settings.max_batch_bytes:
        return None
    fewer = "batch_size" if settings.batch_size else "time_window"
    return Rejection(
        frame,
        InvalidFrameError,
        f"does not fit into its batch, whose frames have {batch.nbytes} bytes already. Raise "
        f"max_batch_bytes ({settings.max_batch_bytes}), or lower {fewer}.",
    )


def _way_to_match(first: Layout, other: Layout) -> str:
    if first.axis == STACK:
        for axis in range(min(map(len, (*first.shapes, *other.shapes)))):
            one, two = (layout_of(e.names, e.dtypes, e.shapes, axis) for e in (first, other))
            if one.kind == two.kind:
                return (
                    "Frames are stacked, which needs one shape. To join frames of different "
                    f"lengths, give batch_dim={axis}."
                )
    free = "" if first.axis == STACK else f" (apart from axis {first.axis})"
    remedy = (
        f"Give a stream's frames one dtype, shape{free} and set of tensor names, or put SEG before "
        "the change."
    )
    if first.dtypes != other.dtypes:
        remedy += " ToFrames and ReadTable take dtype=float, and the command --dtype float."
    return remedy


def _overlap(rule: Rule, previous: Position, frame: CheckedFrame) -> str | None:
    """Says how the frame overlaps the one before it by more than is allowed, if it does."""
    start, end = previous[:2]
    too_early = frame.start < end - rule.overlap - SLACK
    if not (too_early or frame.end < end - SLACK) or rule.may_overlap(previous, frame):
        return None
    settings, early, remedies = rule.settings, end - frame.start, []
    if not settings.by_segment:
        remedies.append("If their times only wobble, use CountBatch, which goes by order alone.")
    if too_early and not settings.splits:
        why = "wobble or overlap" if settings.by_segment else "overlap by design"
        remedies.append(f"If they {why}, set max_overlap={-(-early // MS)}.")
    remedies.append("If they have several sources, give each its own key.")
    how = "lies inside the frame before it"
    if too_early:
        how = f"starts {to_millis(early)} ms before the frame before it ends"
    return f"{how} ({span_text(start, end)}). {' '.join(remedies)}"


def _is_excused(rule: Rule, batch: OpenBatch, previous: Position, frame: CheckedFrame) -> bool:
    """A frame may lie inside one of an earlier batch, or one wrong end would spoil all the rest."""
    if frame.end > previous[1] + SLACK:
        return False
    if not batch.has_new_frames:
        return True
    closing = rule.closing_before(batch, frame)
    return closing is not None and not closing.carries


def _opens_a_batch(rule: Rule, batch: OpenBatch, frame: CheckedFrame) -> bool:
    """Whether the frame will be the first of its batch, and so may have any layout."""
    while batch.frames:
        closing = rule.closing_before(batch, frame)
        if closing is None or closing.by_size:  # Being too large must not excuse a wrong frame.
            return False
        batch = rule.next_batch(batch, closing)
    return True
