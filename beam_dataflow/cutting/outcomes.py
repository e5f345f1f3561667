"""What the cutter decides: cuts, rejections, and the counts that account for every frame."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrame, CheckedFrames
from beam_dataflow.elements import stream_text
from beam_dataflow.errors import FrameError
from beam_dataflow.frames import FlowFlag
from beam_dataflow.times import span_text

# The names of Beam's counters. FRAMES_IN + EXTRA_PIECES equals the sum of the FATES.
FRAMES_IN = "frames_in"
EXTRA_PIECES = "extra_pieces"
BATCHED = "frames_batched"
DROPPED = "frames_dropped_as_remainder"
COPIES = "frames_duplicate"
EMPTY = "frames_empty"
MARKERS = "markers_in"
REJECTED = "frames_rejected"
LATE = "frames_late"
FATES = (BATCHED, DROPPED, COPIES, EMPTY, MARKERS, REJECTED, LATE)

BATCHES_OUT = "batches_out"
MARKERS_OUT = "markers_out"
CLOSED_BY_SIZE = "batches_closed_by_size"

SHARD_REPLAYS = "shard_replays"
SHARD_CATCH_UPS = "shard_catch_ups"

CALLS = "function_calls"
CALLS_FAILED = "function_calls_failed"
UNPAIRED = "batches_unpaired"


class Counts(dict[str, int]):
    """Counts by name."""

    def __missing__(self, name: str) -> int:
        return 0

    def add(self, other: "Counts") -> None:
        for name, count in other.items():
            self[name] += count


class Cut(NamedTuple):
    """A batch whose bytes have not been joined yet, or a marker that passes through."""

    #: For a marker, the one frame that gives it its time, seq and meta.
    frames: CheckedFrames
    flags: FlowFlag
    window: int
    is_marker: bool = False
    #: The earlier frames that it needs. An empty batch has only these.
    before: CheckedFrames = NO_FRAMES


class Rejection(NamedTuple):
    """A frame that was set aside, and why."""

    frame: CheckedFrame
    kind: type[FrameError]
    reason: str
    #: For a late frame: why it must fail the pipeline, unless a handler takes it.
    fatal_reason: str | None = None

    def error(self, key: Any) -> FrameError:
        what = "frame" if self.frame.has_data else "marker"
        span = span_text(self.frame.start, self.frame.end)
        return self.kind(f"{stream_text(key)}: {what} {span} {self.reason}")


@dataclasses.dataclass(slots=True)
class Outcome:
    """Everything that was decided about some frames."""

    cuts: list[Cut] = dataclasses.field(default_factory=list)
    rejections: list[Rejection] = dataclasses.field(default_factory=list)
    counts: Counts = dataclasses.field(default_factory=Counts)
    #: For each live frame that came behind a later one: by how much.
    disorder: Sequence[int] = ()

    def add(self, other: "Outcome") -> None:
        self.cuts += other.cuts
        self.rejections += other.rejections
        self.counts.add(other.counts)
