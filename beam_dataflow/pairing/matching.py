"""Which batches of a node's inputs meet in one call of its function.

Batches of one stream pair if they have the same clock window or, where the inputs are not all cut
by the clock, the same start. If an input has several such batches, they pair in order.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from beam_dataflow.cutting.frame_columns import CheckedFrames, Position
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.joining import join
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.frames import Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, NEVER, SLACK

#: The parameters of each input's ``TimeBatch``, or None where its frames come as they are.
Inputs = Sequence[Settings | None]
#: Checks the frames of an input that has no ``TimeBatch``.
UNBATCHED = Settings(max_batch_bytes=NEVER)


@dataclasses.dataclass(slots=True)
class InputBatch:
    """A batch or marker on one input. Times are microseconds."""

    input: int
    #: The start of its window, or its own. Partners have the same.
    time: int
    position: Position
    #: The earliest Beam timestamp that its result may have.
    stamp: int
    is_marker: bool
    #: False if an earlier one of that time may be still to come.
    is_next: bool
    #: Gives the frame. Its bytes are joined, or read from state, only when they are needed.
    load: Callable[[], Frame]
    #: Live, that of a frame on an unbatched input, for as long as its copy may come.
    digest: bytes = b""

    def plain(self) -> tuple[Any, ...]:
        place = self.input, self.time, self.position, self.stamp
        return *place, self.is_marker, self.is_next, self.digest

    @staticmethod
    def of(plain: tuple[Any, ...], load: Callable[[], Frame]) -> "InputBatch":
        input, time, position, stamp, is_marker, is_next, digest = plain
        return InputBatch(input, time, position, stamp, is_marker, is_next, load, digest)


@dataclasses.dataclass(slots=True)
class Settlement:
    #: One batch for each input.
    pairs: list[tuple[InputBatch, ...]] = dataclasses.field(default_factory=list)
    markers: list[InputBatch] = dataclasses.field(default_factory=list)
    unpaired: list[InputBatch] = dataclasses.field(default_factory=list)
    #: Batches that may yet get a partner, and markers that have left and may come again.
    waiting: list[InputBatch] = dataclasses.field(default_factory=list)
    #: Times that have had a pair. An unpaired batch of one is a part that its pair lacks.
    paired: set[int] = dataclasses.field(default_factory=set)


def shared_clock(inputs: Inputs) -> Settings | None:
    """If every input is cut by the clock, parameters that have their windows and most lateness."""
    clocks = [each for each in inputs if each and each.by_clock]
    if len(clocks) < len(inputs):
        return None
    windows = {(grid.length // MS, grid.hop // MS, grid.offset // MS) for grid in map(Grid, clocks)}
    if len(windows) > 1:
        raise ValueError(
            f"The inputs are paired by window, but their (time_window, hop, offset) differ: "
            f'{sorted(windows)}. Give each input the same, or pair by start with align="stream".'
        )
    return max(clocks, key=lambda each: each.max_delay + each.allowed_lateness)


def longest_delay(inputs: Inputs) -> int:
    return max(each.max_delay if each else 0 for each in inputs)


def shared_shards(inputs: Inputs) -> int | None:
    """The ``num_shards`` of the inputs that have one."""
    numbers = {each.num_shards for each in inputs if each and each.num_shards}
    if len(numbers) > 1:
        raise ValueError(
            f"A node keeps all its inputs in the same shards, but their num_shards differ: "
            f"{sorted(numbers)}. Give it for one input, or the same for each."
        )
    return next(iter(numbers), None)


def batches_of_cuts(
    input: int, cuts: list[Cut], stamps: Iterable[int], settings: Settings, by_window: bool
) -> Iterator[InputBatch]:
    """The batches of an input's cuts, given their Beam timestamps."""
    for cut, stamp in zip(cuts, stamps, strict=True):
        position = cut.frames.position(0) if cut.frames else ()
        if by_window or not position or (settings.fixed_items and not cut.is_marker):
            time = cut.window
        else:
            time = cut.frames.ends[0] if cut.is_marker else cut.frames.starts[0]
        load = functools.partial(join, cut, settings)
        yield InputBatch(input, time, position, stamp, cut.is_marker, True, load)


def batches_of_frames(input: int, frames: CheckedFrames, is_live: bool) -> Iterator[InputBatch]:
    """The batches of an input that has no ``TimeBatch``."""
    for frame in frames:
        if not frame.has_data:
            frame = frame._replace(start=frame.end)
        # A live frame may be of any length, so later steps could not tell how long to wait for it.
        stamp = max(frame.start, frame.stamp if is_live else frame.end - 1)
        is_next = frame.end > frame.start  # An instant may have a lower seq still to come.
        yield InputBatch(
            input, frame.start, frame.position, stamp, not frame.has_data, is_next, frame.to_frame
        )


def settle(
    inputs: int,
    waiting: list[InputBatch],
    new: list[InputBatch],
    is_over: Callable[[InputBatch], bool],
    gives_up: Callable[[InputBatch], bool],
) -> Settlement:
    """Pairs what can be paired.

    Args:
        is_over: Whether all that comes before a batch on its own input has come.
        gives_up: Whether its partners would have come too.
    """
    settlement = Settlement()
    sent = [batch for batch in waiting if batch.is_marker]
    settlement.markers = _first_of_their_kind([batch for batch in new if batch.is_marker], sent)
    settlement.waiting = [batch for batch in sent + settlement.markers if not is_over(batch)]
    for queues in _queues_by_time(
        inputs, [batch for batch in waiting + new if not batch.is_marker]
    ):
        _settle_queues(queues, is_over, gives_up, settlement)
    return settlement


def _first_of_their_kind(markers: list[InputBatch], sent: list[InputBatch]) -> list[InputBatch]:
    """Equal markers from several inputs leave once."""
    seen: dict[int, list[InputBatch]] = defaultdict(list)
    for marker in sent:
        seen[marker.time].append(marker)
    firsts = []
    for marker in markers:
        if all(marker.load() != other.load() for other in seen[marker.time]):
            seen[marker.time].append(marker)
            firsts.append(marker)
    return firsts


def _settle_queues(
    queues: list[list[InputBatch]],
    is_over: Callable[[InputBatch], bool],
    gives_up: Callable[[InputBatch], bool],
    settlement: Settlement,
) -> None:
    """Each input's first batches pair, then its second ones, and so on."""

    def is_certain(pair: tuple[InputBatch, ...]) -> bool:
        return all(batch.is_next or is_over(batch) for batch in pair)

    pairs = list(zip(*queues, strict=False))
    certain = list(itertools.takewhile(is_certain, pairs))
    settlement.pairs += certain
    settlement.paired.update(pair[0].time for pair in certain)
    for queue in queues:
        settlement.waiting += queue[len(certain) : len(pairs)]
        for batch in queue[len(pairs) :]:
            (settlement.unpaired if gives_up(batch) else settlement.waiting).append(batch)


def _queues_by_time(inputs: int, batches: list[InputBatch]) -> Iterator[list[list[InputBatch]]]:
    """For each time, each input's batches in order."""
    batches.sort(key=attrgetter("time", "position"))
    at = 0
    while at < len(batches):
        queues: list[list[InputBatch]] = [[] for _ in range(inputs)]
        last = batches[at].time + SLACK
        while at < len(batches) and batches[at].time <= last:
            queues[batches[at].input].append(batches[at])
            at += 1
        yield queues
