"""A step's timers, each of which holds the watermark for what it may release."""

from typing import Any

from beam_dataflow.model_state.ready import Wait
from beam_dataflow.streaming.timers import SharedTimers
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, LAST_STAMP, MS
from beam_dataflow.transforms.state.holds import set_with_hold

#: The tag of the timer that ends a model's wait when the input ends. Flink's clock stops there.
END_OF_WAIT = "end"


class Timers:
    """Those of one key. Times are whole milliseconds, in µs.

    Args:
        timer: Beam's, in event time.
        clock: Beam's on the wall clock. Only a model with ``max_wait`` has one.
    """

    __slots__ = ("_clock", "_timer", "max_delay")

    def __init__(self, timer: Any, max_delay: int, clock: Any = None) -> None:
        self._timer, self.max_delay, self._clock = timer, max_delay * MS, clock

    def set(self, time: int, tag: str, hold: int | None = None) -> None:
        """By default it holds just before the moment at which its batches fall due."""
        if hold is None:
            # On Prism, a later step's timer fires when the watermark has only reached it.
            hold = max(self.due_at(time) - MS, BEGINNING_OF_TIME)
        # BundleBasedDirectRunner fires when the watermark reaches a timer, though a frame may still
        # come at that very time. It keeps microseconds, which all other engines drop.
        set_with_hold(self._timer, time if time == LAST_ALARM else time + MS - 1, hold, tag)

    def clear(self, tag: str) -> None:
        self._timer.clear(dynamic_timer_tag=tag)

    def due_at(self, time: int) -> int:
        """A Beam timestamp that is on time for whatever the timer of this time gives."""
        return min(max(time - self.max_delay, BEGINNING_OF_TIME), LAST_STAMP)

    def set_changed(self, shared: SharedTimers) -> None:
        while shared.changed:
            if (time := shared.changed.pop()) in shared.streams:
                self.set(time, f"due {time}")
            else:
                self.clear(f"due {time}")

    def set_wait(self, wait: Wait | None) -> None:
        """Sets the timers that end a model's wait for a full call, or with None clears them."""
        if self._clock is None:
            return
        if wait:
            hold = max(min(wait.stamp, LAST_STAMP) - MS, BEGINNING_OF_TIME)
            set_with_hold(self._clock, wait.until, hold)
            self.set(LAST_ALARM, END_OF_WAIT)
        else:
            self._clock.clear()
            self.clear(END_OF_WAIT)
