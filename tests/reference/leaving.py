"""Which batches of a live stream have left, for frames that are stamped with their starts."""

from itertools import pairwise

from tests.reference.terms import SLACK


def cuts_that_left(cuts, pieces, watermark, rules):
    left = []
    for cut in cuts:
        is_passed = any(time + rules.max_delay < watermark for time in deadlines(cut, rules))
        if not is_passed and not (left and continues(left[-1], cut, pieces, rules)):
            break
        left.append(cut)
    return left


def deadlines(cut, rules):
    """The batch leaves once the watermark has passed any of these times."""
    if cut.closed_by:
        yield cut.closed_by.start
    if cut.pieces[0].is_marker:
        return
    if rules.on_clock:
        last_instant = cut.window_start + rules.time_window - 1
        yield last_instant
    if rules.max_gap:
        yield cut.pieces[-1].end + rules.max_gap
    if rules.timeout:
        yield cut.first_new_start + rules.timeout


def continues(earlier, cut, pieces, rules):
    """Whether no frame can be missing between an earlier batch and what closed this one."""
    if not cut.closed_by or cut.is_empty:
        return False
    so_far = pieces[: pieces.index(cut.closed_by) + 1]
    between = [each for each in so_far if each.end >= earlier.pieces[-1].end]
    if any(each.start == each.end for each in between):
        return False
    return all(
        other.start <= one.end - rules.max_overlap + SLACK for one, other in pairwise(between)
    )
