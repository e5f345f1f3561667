"""What a live stream remembers from one call to the next."""

import dataclasses
from typing import Any, Protocol

from beam_dataflow.cutting.cutter import Progress
from beam_dataflow.cutting.frame_columns import CheckedFrames, Position
from beam_dataflow.cutting.rule import Limits
from beam_dataflow.streaming.lateness import Furthest
from beam_dataflow.streaming.next_batch import NextBatch
from beam_dataflow.streaming.pending import BAGS, Bags, BagSummary
from beam_dataflow.times import BEGINNING_OF_TIME


@dataclasses.dataclass(slots=True)
class Header:
    """All that is known about a stream without reading its frames."""

    #: The cutter's, after the last batch that left.
    progress: Progress = dataclasses.field(default_factory=Progress)
    late_before: Position = ()
    markers_late_before: Position = ()
    #: Where the next batch must start to be gapless. None if a missing frame would not show.
    gapless_from: int | None = None
    #: The start and end of the last batch that left, for messages.
    last_batch: tuple[int, int] | None = None
    #: The Beam time of the last frame that was on time, or batch. The idle time counts from here.
    last_active: int = BEGINNING_OF_TIME
    #: Whether nothing is stored that has not been in a batch.
    is_idle: bool = True
    timer: int | None = None
    last_watermark_timer: int | None = None
    furthest: Furthest = dataclasses.field(default_factory=Furthest)
    next_batch: NextBatch = dataclasses.field(default_factory=NextBatch)
    bags: list[BagSummary] = dataclasses.field(
        default_factory=lambda: [BagSummary() for _ in range(BAGS)]
    )

    def plain(self) -> tuple[Any, ...]:
        """As built-in values. Savepoints and pickled batchers have these, in this order."""
        batch, late = self.next_batch, (self.late_before, self.markers_late_before)
        return (
            tuple(self.progress),
            (*late, self.gapless_from, self.last_active, self.is_idle),
            (self.timer, self.last_watermark_timer),
            (batch.bound, batch.due, tuple(batch.limits), batch.missing),
            (batch.start, batch.end, batch.last_start, batch.timeout),
            [(bag.count, bag.bound, bag.earliest) for bag in self.bags],
            self.furthest.plain(),
            self.last_batch,
        )

    @staticmethod
    def of(plain: tuple[Any, ...]) -> "Header":
        progress, release, timers, batch, batch_times, bags, furthest, last_batch = plain
        late_before, markers_late_before, gapless_from, last_active, is_idle = release
        bound, due, limits, missing = batch
        return Header(
            progress=Progress(*progress),
            late_before=late_before,
            markers_late_before=markers_late_before,
            gapless_from=gapless_from,
            last_batch=last_batch,
            last_active=last_active,
            is_idle=is_idle,
            timer=timers[0],
            last_watermark_timer=timers[1],
            furthest=Furthest(*furthest),
            next_batch=NextBatch(bound, due, Limits(*limits), missing, *batch_times),
            bags=[BagSummary(*bag) for bag in bags],
        )


class Store(Bags, Protocol):
    """Beside the bags it has an *inbox* for the newest frames, which is written with the header."""

    def read_header(self) -> Header | None: ...

    def inbox_can_take(self, frames: CheckedFrames) -> bool: ...

    def write(self, header: Header, frames: CheckedFrames) -> None:
        """Replaces the header, and adds frames to the inbox."""

    def take_inbox(self) -> CheckedFrames:
        """Removes the header and the inbox. Returns the inbox's frames, in no order."""
