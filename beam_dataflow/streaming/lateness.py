"""Frames whose times do not fit their stream's: how strays are found, and what users are told."""

import dataclasses

from beam_dataflow.cutting.checked import CheckedFrame, CheckedFrames, Position, just_after
from beam_dataflow.cutting.outcomes import Rejection
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, span_text, to_millis


@dataclasses.dataclass(slots=True)
class Furthest:
    """The furthest frame of a stream. It is a *stray* if the stream goes on behind it for long.

    A stray would otherwise stay buffered, and make every batch before it look final.
    """

    position: Position = ()
    #: Its Beam timestamp or, once a frame has come behind it, that frame's if that is later.
    since: int = BEGINNING_OF_TIME
    is_ahead: bool = False

    def has_strayed(self, frame: CheckedFrame, is_late: bool, patience: int) -> bool:
        """Takes note of the furthest of some new frames."""
        if frame.position > self.position and not is_late:
            self.position, self.since, self.is_ahead = frame.position, frame.stamp, False
        elif not self.is_ahead:
            self.since, self.is_ahead = max(self.since, frame.stamp), True
        else:
            return frame.stamp - self.since >= max(patience, 1)
        return False

    def pull_back(
        self, stored: CheckedFrames, arrival: CheckedFrame, expired: int
    ) -> tuple[CheckedFrames, CheckedFrames]:
        """Parts ordered frames into those up to the furthest recent one, and the strays beyond."""
        recent = [arrival, *(frame for frame in stored if frame.stamp > expired)]
        last = max(recent, key=lambda frame: frame.position)
        self.position, self.since, self.is_ahead = last.position, last.stamp, False
        count = stored.count_before(just_after(last.position))
        return stored.slice(0, count), stored.slice(count)


def furthest_of(frames: CheckedFrames) -> CheckedFrame:
    """The last in the stream's order, of frames in any order."""
    latest = max(frames.starts)
    if frames.starts.count(latest) == 1:
        return frames[frames.starts.index(latest)]
    return frames[max(range(len(frames)), key=frames.position)]


def behind_batch(last: tuple[int, int] | None, settings: Settings) -> str:
    batch = f"the batch {span_text(*last)}, which" if last else "a batch that"
    return (
        f"is late: it belongs in or before {batch} has left. Hold the source's watermark back, or "
        f"raise max_delay ({settings.max_delay} ms). Flags are safest on data frames. If that "
        "batch's times are wrong, or the producer has started again, the stream recovers after "
        f"idle_time ({settings.idle_time} ms), or at once under a new key."
    )


def ahead_of_stream(arrival: CheckedFrame, settings: Settings) -> str:
    return (
        f"is a stray: for idle_time ({settings.idle_time} ms) its stream has gone on behind it, "
        f"lately {span_text(arrival.start, arrival.end)}. Check the producer's clock, and give a "
        "recording that starts again a new key."
    )


def clocks_differ(rejection: Rejection, settings: Settings) -> str | None:
    """Explains a late frame that shows frame time and Beam time to be different clocks."""
    frame = rejection.frame
    if not settings.by_clock or frame.stamp - frame.start <= 3_600_000 * MS:
        return None
    return (
        f"is late, and its Beam timestamp ({to_millis(frame.stamp)} ms) is over an hour after its "
        "own time. The watermark follows another clock, so nearly every frame would be dropped. "
        'Give frames times on the watermark\'s clock, use align="stream", or raise max_delay to '
        "cover the difference. with_exception_handling() collects late frames instead."
    )
