"""The times for which streams set timers."""

from collections.abc import Sequence

from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS


def timer_after(time: int, max_delay: int) -> int:
    """The timer that fires when the watermark has passed this time by ``max_delay``."""
    # Java runners keep milliseconds, so timers are set on whole ones.
    timer = time - time % MS + max_delay * MS
    # Prism would fire a timer at the beginning of time before any input has come.
    return min(max(timer, BEGINNING_OF_TIME + MS), LAST_ALARM)


def watermark_times(event_times: Sequence[int], settings: Settings) -> list[int]:
    """When to look at the watermark for frames that queue up behind the next batch.

    Python cannot read the watermark, and Flink fires a timer that a timer has set only in the next
    bundle. A backlog would thus leave at one batch a bundle. So frames set extra timers, one at
    the end of each hop or second that has any, and these show how far the watermark has got.
    """
    interval = (
        (settings.hop or settings.time_window) * MS if settings.time_window > 0 else 1000 * MS
    )
    return [(n + 1) * interval - MS for n in sorted({time // interval for time in event_times})]
