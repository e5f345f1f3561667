"""``hop`` and ``slide_stride``: which frames of a closed batch open the next one."""

from beam_dataflow.cutting.columns import Rows, Stretch, count_before
from beam_dataflow.cutting.splitting import filled, split_after, split_at
from beam_dataflow.times import SLACK


def carried_over(rows: Rows, since: int, split: bool) -> Rows:
    """The frames, or with ``split`` the items, that start at ``since`` or later."""
    first = count_before(rows, since - SLACK)
    if split and first and (rest := split_at(rows[first - 1], since)[1]):
        return [filled(rest, rows[first - 1]), *rows[first:]]
    return rows[first:]


def slid(rows: Rows, stride: int) -> Rows:
    """All but the first ``stride`` items."""
    first = 0
    if type(rows) is Stretch:
        first, stride = divmod(stride, rows.source.layout.items)
    while stride and (items := rows[first].layout.items) <= stride:
        first, stride = first + 1, stride - items
    if stride and (rest := split_after(rows[first], stride)[1]):
        return [filled(rest, rows[first]), *rows[first + 1 :]]
    return rows[first:]
