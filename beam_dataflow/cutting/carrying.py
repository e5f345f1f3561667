"""``hop``: which frames of a closed batch open the next one."""

from bisect import bisect_left

from beam_dataflow.cutting.rows import Row, start_of
from beam_dataflow.cutting.splitting import filled, split_at
from beam_dataflow.times import SLACK


def carried_over(rows: list[Row], since: int, split: bool) -> list[Row]:
    """The frames, or with ``split`` the items, that start at ``since`` or later."""
    first = bisect_left(rows, since - SLACK, key=start_of)
    carried = rows[first:]
    if split and first:
        _, rest = split_at(rows[first - 1], since)
        if rest is not None:
            carried.insert(0, filled(rest, rows[first - 1]))
    return carried
