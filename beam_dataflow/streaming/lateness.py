"""Frames whose times do not fit their stream's: how strays are found, and what users are told."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import numpy as np

from beam_dataflow.cutting.frame_columns import CheckedFrame, CheckedFrames, Position, just_after
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, LEAP, MS, NEVER, span_text, to_millis

_AN_HOUR = 3_600_000
_LEAP = LEAP // MS


class Stamped(Protocol):
    @property
    def position(self) -> Position: ...

    @property
    def stamp(self) -> int: ...


@dataclasses.dataclass(slots=True)
class Furthest:
    """The furthest frame of a stream. It is a *stray* if its time is wrong.

    A stray would make every batch before it look final, and once it had left, every frame late.
    Frames need not be on Beam's clock, so only other frames can show that it is one:

    - Any frame has *strayed* if its stream has gone on behind it for a long time.
    - A frame's *lead* is its start less its Beam timestamp, in milliseconds. A lead is trusted when
      two frames in a row agree on it. A lone frame that leaps ahead is *doubted*: its caller lets
      it release nothing for a while. If the next frame comes far behind it, it is *refuted*.
    """

    position: Position = ()
    #: Its Beam timestamp or, once a frame has come behind it, that frame's if that is later.
    since: int = BEGINNING_OF_TIME
    is_ahead: bool = False
    stamp: int = BEGINNING_OF_TIME
    #: Until frames show otherwise, they are taken to be on Beam's clock.
    trusted_lead: int = 0

    def plain(self) -> tuple[object, ...]:
        return self.position, self.since, self.is_ahead, self.stamp, self.trusted_lead

    @property
    def lead(self) -> int:
        return _lead(self) if self.position else self.trusted_lead

    def trusts(self, frame: Stamped) -> bool:
        return abs(_lead(frame) - self.trusted_lead) <= _LEAP

    def doubts(self, frame: Stamped) -> bool:
        """Ask before it is moved to. A copy of a lone frame confirms nothing."""
        if frame.position < self.position or self.trusts(frame):
            return False
        return frame.position == self.position or _lead(frame) - self.lead > _LEAP

    def is_refuted_by(self, frame: Stamped) -> bool:
        if frame.position >= self.position or frame.stamp <= self.stamp:
            return False
        return self.lead - _lead(frame) > _LEAP and not self.trusts(self)

    def move_to(self, frame: Stamped) -> None:
        lead = _lead(frame)
        if abs(lead - self.trusted_lead) <= _LEAP or abs(lead - self.lead) <= _LEAP:
            self.trusted_lead = lead
        self.position, self.is_ahead = frame.position, False
        self.since = self.stamp = frame.stamp

    def has_strayed(self, frame: CheckedFrame, is_late: bool, patience: int) -> bool:
        """Takes note of the furthest of some new frames."""
        if frame.position > self.position and not is_late:
            self.move_to(frame)
        elif not self.is_ahead:
            self.since, self.is_ahead = max(self.since, frame.stamp), True
        else:
            return frame.stamp - self.since >= max(patience, 1)
        return False

    def pull_back(
        self, stored: CheckedFrames, arrival: CheckedFrame, is_right: Callable[[CheckedFrame], bool]
    ) -> tuple[CheckedFrames, CheckedFrames]:
        """Parts ordered frames into those up to the furthest that is right, and the strays."""
        self.move_to(max([arrival, *filter(is_right, stored)], key=lambda frame: frame.position))
        count = stored.count_before(just_after(self.position))
        return stored.slice(0, count), stored.slice(count)


def _lead(frame: Stamped) -> int:
    return (frame.position[0] - frame.stamp) // MS


def furthest_of(frames: CheckedFrames) -> CheckedFrame:
    """The last in the stream's order, of frames in any order."""
    latest = max(frames.starts)
    if frames.starts.count(latest) == 1:
        return frames[frames.starts.index(latest)]
    return frames[max(range(len(frames)), key=frames.position)]


def disorder_of(frames: CheckedFrames, furthest: Furthest) -> list[int]:
    """For each of the new frames that starts before one that came earlier: by how much."""
    latest, behind = furthest.position[0] if furthest.position else -NEVER, []
    for start in frames.starts:
        if start < latest:
            behind.append(latest - start)
        else:
            latest = start
    return behind


def stamped_start(starts: np.ndarray, stamp: int) -> int:
    """The start that a block's Beam timestamp stands for: its earliest, unless that is wrong."""
    earliest = int(starts.min())
    if abs(earliest - stamp) <= LEAP or int(starts.max()) - earliest <= LEAP:
        return earliest
    # Most rows are right, so go back from the middle one up to the first leap.
    early = np.sort(starts)[: len(starts) // 2 + 1]
    leaps = np.flatnonzero(np.diff(early.astype(float)) > LEAP)
    return int(early[leaps[-1] + 1]) if len(leaps) else earliest


def behind_batch(last: tuple[int, int] | None, settings: Settings) -> str:
    batch = f"the batch {span_text(*last)}, which" if last else "a batch that"
    return (
        f"is late: it belongs in or before {batch} has left. Hold the source's watermark back, or "
        f"raise max_delay ({settings.max_delay} ms). Flags are safest on data frames. If that "
        "batch's times are wrong, or the producer has started again, the stream recovers after "
        f"idle_time ({settings.idle_time} ms), or at once under a new key."
    )


def ahead_of_stream(arrival: Stamped) -> str:
    return (
        f"is a stray: its stream has gone on behind it, lately {span_text(*arrival.position[:2])}. "
        "Check the producer's clock, and give a recording that starts again a new key."
    )


def clocks_differ(late: CheckedFrame, furthest: Furthest, settings: Settings) -> str | None:
    """Explains a late frame if its whole stream, and not it alone, is far behind Beam's clock."""
    if not settings.by_clock or max(_lead(late), furthest.lead) >= -_AN_HOUR - settings.max_delay:
        return None
    return (
        f"is late, and its Beam timestamp ({to_millis(late.stamp)} ms) is over an hour after its "
        "own time. The watermark follows another clock, so nearly every frame would be dropped. "
        'Give frames times on the watermark\'s clock, use align="stream", or raise max_delay to '
        "cover the difference. with_exception_handling() collects late frames instead."
    )
