"""``--drop-remainder`` for tables: it drops what EOS closes early, and a table has no flags."""

from collections.abc import Iterable

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.settings import Settings
from beam_dataflow.tables.choice import Choice
from beam_dataflow.times import to_millis

#: The starts and ends of a stream's last rows, in microseconds and in order.
LastRows = list[tuple[int, int]]
_ROWS = 12


def needs_eos(settings: Settings, choice: Choice) -> bool:
    if not settings.drop_remainder or settings.time_window <= 0:
        return False
    if settings.by_clock or choice.end_time is not None:
        return True
    # Off the clock, a marker closes even a window that it lies beyond.
    raise CommandError(
        "--drop-remainder with --align stream needs the rows' ends, to tell whether the last "
        "window is full. Give --end-column or --align clock, or leave --drop-remainder out."
    )


def last_rows_of(block: FrameBlock) -> LastRows:
    starts, ends = block.start_times.view(np.int64), block.end_times.view(np.int64)
    _, rows = np.unique(starts, return_index=True)
    return list(zip(starts[rows[-_ROWS:]].tolist(), ends[rows[-_ROWS:]].tolist(), strict=True))


def merged(parts: Iterable[LastRows]) -> LastRows:
    return sorted({row for last_rows in parts for row in last_rows})[-_ROWS:]


def end_of(last_rows: LastRows) -> Frame:
    """EOS where the last row ends or, after instants, where the next row was due."""
    start, end = last_rows[-1]
    if start == end:
        steps = np.diff([start for start, _ in last_rows])
        # A little more, since times are rounded.
        end += 1 + round(1.01 * np.median(steps) if len(steps) else 0)
    return Frame(None, to_millis(end), flags=FlowFlag.EOS)
