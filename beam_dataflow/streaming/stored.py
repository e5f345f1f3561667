"""What a live stream remembers from one call to the next."""

import dataclasses
from typing import Protocol

from beam_dataflow.cutting.checked import CheckedFrames, Position
from beam_dataflow.cutting.cutter import Progress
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


class Store(Bags, Protocol):
    """Beside the bags it has an *inbox* for the newest frames, which is written with the header."""

    def read_header(self) -> Header | None: ...

    def inbox_can_take(self, frames: CheckedFrames) -> bool: ...

    def write(self, header: Header, frames: CheckedFrames) -> None:
        """Replaces the header, and adds frames to the inbox."""

    def take_inbox(self) -> CheckedFrames:
        """Removes the header and the inbox. Returns the inbox's frames, in no order."""
