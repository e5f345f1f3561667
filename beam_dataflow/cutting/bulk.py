"""The fast path of bounded input: all the clock windows of a plain stretch are found at once.

In such a stretch every frame plainly continues the one before. A window's batch is then the frames
that start in it, if the window is *usual*: it has a frame in its first hop, one that the window
before lacks, and room for them all, and only its last frame reaches its end. At the first window
that is not, the cutter takes over again.
"""

import numpy as np

from beam_dataflow.cutting.clock import ClockWindows, SlidingWindows
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.rule import NO_FLAGS, Rule
from beam_dataflow.times import SLACK

#: Tests switch it off, and must then get the same results.
IS_ON = True
#: Fewer windows are not worth numpy's start.
FEWEST_WINDOWS = 4


def suits(rule: Rule) -> bool:
    settings = rule.settings
    is_whole = not (settings.splits or settings.fixed_items or settings.max_overlap)
    return IS_ON and is_whole and type(rule) in (ClockWindows, SlidingWindows)


def cut_in_bulk(
    frames: CheckedFrames, stretch: range, taken: int, window: int, rule: Rule, most: int
) -> tuple[list[Cut], int]:
    """Cuts up to ``most`` windows from this one on, which is open.

    Args:
        stretch: The indices of plain frames. The open batch has those before ``taken``.

    Returns:
        The cuts, and the index after the last one's frames. If there are none, the index before
        which it is no use to try again.
    """
    assert isinstance(rule, ClockWindows)
    length, hop, first = rule.grid.length, rule.grid.hop, stretch.start
    # A window counts only if a frame of the stretch starts after it.
    count = min((frames.starts[stretch[-1]] + SLACK - window - length) // hop + 1, most)
    if count < FEWEST_WINDOWS:
        return [], stretch.stop
    starts = np.frombuffer(frames.starts, np.int64)[first : stretch.stop]
    ends = np.frombuffer(frames.ends, np.int64)[first : stretch.stop]
    windows = window + hop * np.arange(count)
    edges = windows + length - SLACK
    firsts, stops = starts.searchsorted(windows - SLACK), starts.searchsorted(edges)
    room = rule.settings.max_batch_bytes // frames.payloads[first].layout.nbytes
    is_usual = (
        (starts[firsts] < windows + hop - SLACK)
        & (np.diff(stops, prepend=taken - first) > 0)
        & (stops - firsts <= min(room, len(stretch)))
        & ((stops - firsts < 2) | (ends[stops - 2] < edges))
    )
    count = count if is_usual.all() else int(is_usual.argmin())
    if count < FEWEST_WINDOWS or firsts[0]:
        return [], first + int(stops[-1])
    places = np.c_[firsts + first, stops + first, windows][:count].tolist()
    return [Cut(frames.slice(a, b), NO_FLAGS, start) for a, b, start in places], places[-1][1]
