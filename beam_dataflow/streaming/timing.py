"""What a live step tells later steps about the time of its outputs, and what they make of it.

A step holds the watermark for all that it has yet to give, so no output is ever behind it. But a
batch is stamped later than it starts. A later step that reasons from the watermark about the
*starts* of frames still to come must allow for that *lag*. It does so on the clock, and wherever it
takes silence for a pause. Lags are milliseconds, and hold for a source that stamps each frame with
its start.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from beam_dataflow.cutting.joining import output_stamp
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.splitting import origin_of
from beam_dataflow.parameters import LONGEST
from beam_dataflow.settings import Settings
from beam_dataflow.times import LAST_STAMP, LEAP, MS


class Timing(NamedTuple):
    """The defaults are those of a source."""

    #: How much later than its start an output may be stamped. None if there is no bound.
    lag: int | None = 0
    #: If there is none: what would give one.
    remedy: str = ""
    #: Whether the outputs of a stream may overlap in time.
    overlaps: bool = False
    #: Whether several outputs that overlap may each have the flag that only the last should have.
    may_repeat_flags: bool = False

    def plus(self, lag: int) -> "Timing":
        return self if self.lag is None else self._replace(lag=min(self.lag + lag, LONGEST))

    def given(self, max_delay: int) -> "Timing":
        """Where there is no bound, the ``max_delay`` of the step that waits is taken as one."""
        return self._replace(lag=max_delay, remedy="") if self.lag is None and max_delay else self


def slowest(timings: Iterable[Timing]) -> Timing:
    """The timing of several collections together."""
    timings = list(timings)
    slow = max(timings, key=lambda each: (each.lag is None, each.lag), default=Timing())
    return slow._replace(
        overlaps=any(each.overlaps for each in timings),
        may_repeat_flags=any(each.may_repeat_flags for each in timings),
    )


def waiting_for(before: Timing, settings: Settings, is_bounded: bool) -> Settings:
    """The parameters of a cutter whose input has this timing."""
    if before.may_repeat_flags and settings.max_overlap:
        raise ValueError(
            "Live frames that overlap would end their interval several times. Give the earlier "
            f"SelectIntervals max_overlap={settings.max_overlap} too, or 0 if they do not overlap "
            "there."
        )
    lag = before.given(settings.max_delay).lag
    if not settings.by_clock:
        # Each of its timers waits for max_delay anyway.
        return dataclasses.replace(settings, lag=lag and max(lag - settings.max_delay, 0))
    if lag is None and not is_bounded:
        raise ValueError(
            "Windows on the clock cannot tell how long to wait for their input, since an earlier "
            f"step may hold a frame for any time. {before.remedy} Or give these windows a "
            "max_delay: the most that one of its batches may leave after its start."
        )
    wait = LONGEST if lag is None else lag
    return dataclasses.replace(settings, max_delay=max(settings.max_delay, wait))


def timing_of_cutter(before: Timing, settings: Settings) -> Timing:
    """Takes the parameters that ``waiting_for`` gave."""
    overlaps = bool(
        0 < (settings.hop or 0) < settings.time_window
        or 0 < settings.slide_stride < settings.batch_size
    )
    if settings.by_clock:
        return Timing(settings.time_window, overlaps=overlaps)
    before = before.given(settings.max_delay)._replace(overlaps=overlaps, may_repeat_flags=False)
    if before.lag is None:
        return before
    if (own := _longest_hold(settings, before.lag + (settings.lag or 0))) is None:
        arguments = "max_gap and max_duration" if settings.by_segment else "a timeout"
        name = "TimeBatch(-1)" if settings.by_segment else "CountBatch"
        return Timing(None, f"Give the earlier {name} {arguments}.", overlaps)
    return Timing(overlaps=overlaps).plus(own)


def _longest_hold(settings: Settings, waits: int) -> int | None:
    """From the start of a batch that is not on the clock to its last deadline.

    ``waits`` is the lag of the stamp that a deadline counts from, and that which it allows for.
    """
    max_gap, idle_time = settings.max_gap, settings.idle_time
    if settings.by_segment:
        return (
            settings.max_duration + max_gap + waits if settings.max_duration and max_gap else None
        )
    if not settings.batch_size:
        pause = min(max_gap + (settings.max_overlap or 0), idle_time) if max_gap else idle_time
        return settings.time_window + pause + waits
    if not settings.timeout:
        return None
    # It may carry items of so many earlier batches, each followed by a pause short of idleness.
    earlier = (settings.batch_size - 1) // (settings.slide_stride or settings.batch_size)
    one = settings.timeout + waits
    return one + earlier * (2 * one + idle_time)


def live_stamp(cut: Cut, settings: Settings, due: int) -> int:
    """The Beam timestamp of a live batch that fell due at this Beam time."""
    stamp = output_stamp(cut, settings)
    if settings.by_clock:
        return stamp
    # A frame of any length may end the batch, and its end may be wrong. Later steps would wait for
    # it. A batch that *starts* far ahead keeps its stamp there, where it is in nobody's way.
    start = cut.window if settings.fixed_items and not cut.is_marker else cut.frames.starts[0]
    last = origin_of((cut.frames or cut.before)[-1])
    if last.end - last.start > LEAP:
        stamp = start
    elif (hold := _longest_hold(settings, 0)) is not None:
        stamp = min(stamp, start + hold * MS)
    return min(max(stamp, due), LAST_STAMP)
