"""Frames that are valid by themselves, but do not fit the frames before them."""

from beam_dataflow.cutting.checked import CheckedFrame, Position
from beam_dataflow.cutting.outcomes import Rejection
from beam_dataflow.cutting.rule import OpenBatch, Rule
from beam_dataflow.errors import MismatchError, OverlapError
from beam_dataflow.settings import STACK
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
    first = batch.frames.payloads[0].layout if batch.frames else frame.layout
    if first.kind == frame.layout.kind or _opens_a_batch(rule, batch, frame):
        return None
    axis = rule.settings.batch_dim
    free = "" if axis == STACK else f" (apart from axis {axis})"
    hint = (
        "" if first.dtypes == frame.layout.dtypes else " ToFrames and ReadTable take dtype=float."
    )
    return Rejection(
        frame,
        MismatchError,
        f"has {frame.layout}, but the first frame of its batch has {first}. Give a stream's "
        f"frames one dtype, shape{free} and set of tensor names, or put SEG before the change."
        + hint,
    )


def _overlap(rule: Rule, previous: Position, frame: CheckedFrame) -> str | None:
    """Says how the frame overlaps the one before it by more than is allowed, if it does."""
    start, end = previous[:2]
    too_early = frame.start < end - rule.overlap - SLACK
    if not (too_early or frame.end < end - SLACK) or rule.may_overlap(previous, frame):
        return None
    if not too_early:
        return (
            f"ends before the frame before it does ({span_text(start, end)}), which "
            "max_overlap does not allow. Give each source its own key."
        )
    early = end - frame.start
    remedy = f"set max_overlap={-(-early // MS)} if these frames overlap by design"
    if rule.settings.splits:
        remedy = "use CountBatch, which goes by order alone, if their times only wobble"
    return (
        f"starts {to_millis(early)} ms before the frame before it ends "
        f"({span_text(start, end)}). Give each source its own key, or {remedy}."
    )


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
