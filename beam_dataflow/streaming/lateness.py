"""Frames whose times do not fit their stream's: how strays are found, and what users are told."""

import dataclasses
from bisect import bisect_right

from beam_dataflow.cutting.outcomes import Rejection
from beam_dataflow.cutting.rows import Place, Row, place_of
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, span_text, to_millis


@dataclasses.dataclass(slots=True)
class Front:
    """The furthest frame of a stream. It is a *stray* if the stream goes on behind it for long.

    A stray would otherwise stay buffered, and make every batch before it look final.
    """

    place: Place = ()
    #: Its Beam timestamp or, once a frame has come behind it, that frame's if that is later.
    since: int = BEGINNING_OF_TIME
    is_ahead: bool = False

    def has_strayed(self, row: Row, is_late: bool, patience: int) -> bool:
        """Takes note of the furthest of some new rows."""
        if row.place > self.place and not is_late:
            self.place, self.since, self.is_ahead = row.place, row.stamp, False
        elif not self.is_ahead:
            self.since, self.is_ahead = max(self.since, row.stamp), True
        else:
            return row.stamp - self.since >= max(patience, 1)
        return False

    def pull_back(
        self, stored: list[Row], arrivals: list[Row], expired: int
    ) -> tuple[list[Row], list[Row]]:
        """Parts stored rows into those up to the furthest recent frame, and the strays beyond."""
        recent = [*arrivals, *(row for row in stored if row.stamp > expired)]
        last = max(recent, key=place_of)
        self.place, self.since, self.is_ahead = last.place, last.stamp, False
        count = bisect_right(stored, last.place, key=place_of)
        return stored[:count], stored[count:]


def behind_batch(left: tuple[int, int] | None, settings: Settings) -> str:
    batch = f"the batch {span_text(*left)}, which" if left else "a batch that"
    return (
        f"is late: it belongs in or before {batch} has left. Hold the source's watermark back, or "
        f"raise max_delay ({settings.max_delay} ms). Flags are safest on data frames. If that "
        "batch's times are wrong, or the producer has started again, the stream recovers after "
        f"idle_time ({settings.idle_time} ms), or at once under a new key."
    )


def ahead_of_stream(arrival: Row, settings: Settings) -> str:
    return (
        f"is a stray: for idle_time ({settings.idle_time} ms) its stream has gone on behind it, "
        f"lately {span_text(arrival.start, arrival.end)}. Check the producer's clock, and give a "
        "recording that starts again a new key."
    )


def clocks_differ(rejection: Rejection, settings: Settings) -> str | None:
    """Explains a late frame that shows frame time and Beam time to be different clocks."""
    row = rejection.row
    if not settings.by_clock or row.stamp - row.start <= 3_600_000 * MS:
        return None
    return (
        f"is late, and its Beam timestamp ({to_millis(row.stamp)} ms) is over an hour after its "
        "own time. The watermark follows another clock, so nearly every frame would be dropped. "
        'Give frames times on the watermark\'s clock, use align="stream", or raise max_delay to '
        "cover the difference. with_exception_handling() collects late frames instead."
    )
