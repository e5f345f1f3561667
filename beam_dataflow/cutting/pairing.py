"""Which batches of a node's inputs meet in one call of its function.

Batches of one stream share a *slot* if they have the same clock window or, where the inputs are
not all cut by the clock, the same start. Within a slot they pair in order.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from beam_dataflow.cutting.joining import join, output_stamp
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.rows import Place, Row, size_of
from beam_dataflow.frames import Frame
from beam_dataflow.settings import SEGMENTS, Settings
from beam_dataflow.times import NEVER, SLACK

#: The parameters of each input's ``TimeBatch``, or None where its frames come as they are.
Inputs = Sequence[Settings | None]
#: Checks the frames of an input that has no ``TimeBatch``.
UNBATCHED = Settings(SEGMENTS, max_batch_bytes=NEVER)


@dataclasses.dataclass(slots=True)
class Item:
    """A batch or marker on one input. Times are microseconds."""

    input: int
    slot: int
    place: Place
    #: The earliest Beam timestamp that its result may have.
    stamp: int
    is_marker: bool
    #: False if an earlier one of its slot may be still to come.
    is_next: bool
    #: Gives the frame. Its bytes are joined, or read from state, only when they are needed.
    load: Callable[[], Frame]
    #: That of the rows which it keeps in memory.
    size: int = 0


@dataclasses.dataclass(slots=True)
class Settlement:
    #: One item for each input.
    pairs: list[tuple[Item, ...]] = dataclasses.field(default_factory=list)
    markers: list[Item] = dataclasses.field(default_factory=list)
    unpaired: list[Item] = dataclasses.field(default_factory=list)
    #: Batches that may yet get a partner, and markers that have left and may come again.
    waiting: list[Item] = dataclasses.field(default_factory=list)


def shared_clock(inputs: Inputs) -> Settings | None:
    """If every input is cut by the clock, parameters that have their windows and most lateness."""
    clocks = [each for each in inputs if each and each.by_clock]
    if len(clocks) < len(inputs):
        return None
    windows = {(each.time_window, each.hop or each.time_window) for each in clocks}
    if len(windows) > 1:
        raise ValueError(
            f"The inputs are paired by window, but their (time_window, hop) differ: "
            f'{sorted(windows)}. Give each input the same, or pair by start with align="stream".'
        )
    return max(clocks, key=lambda each: each.max_delay + each.allowed_lateness)


def shared_shards(inputs: Inputs) -> int | None:
    """The ``num_shards`` of the inputs that have one."""
    numbers = {each.num_shards for each in inputs if each and each.num_shards}
    if len(numbers) > 1:
        raise ValueError(
            f"A node keeps all its inputs in the same shards, but their num_shards differ: "
            f"{sorted(numbers)}. Give it for one input, or the same for each."
        )
    return next(iter(numbers), None)


def batch_items(
    input: int, cuts: list[Cut], times: Iterable[int], settings: Settings, by_window: bool
) -> Iterator[Item]:
    """The items of an input's cuts. ``times`` has the Beam time that released each."""
    for cut, released in zip(cuts, times, strict=False):
        first = cut.rows[0]
        if by_window or (settings.slots and not cut.is_marker):
            slot = cut.window
        else:
            slot = first.end if cut.is_marker else first.start
        stamp = output_stamp(cut, settings, released)
        if not by_window:
            stamp = max(stamp, released)
        load = functools.partial(join, cut, settings)
        yield Item(input, slot, first.place, stamp, cut.is_marker, True, load, size_of(cut.rows))


def frame_items(input: int, rows: list[Row]) -> Iterator[Item]:
    """The items of an input that has no ``TimeBatch``."""
    for row in rows:
        if row.layout is None:
            row = row._replace(start=row.end)
        lasts = row.end > row.start
        stamp = max(row.end - lasts, row.stamp)
        is_marker, size = row.layout is None, size_of([row])
        yield Item(input, row.start, row.place, stamp, is_marker, lasts, row.to_frame, size)


def settle(
    inputs: int, waiting: list[Item], new: list[Item], is_over: Callable[[Item], bool]
) -> Settlement:
    """Pairs what can be paired. ``is_over`` tells whether an item has waited long enough."""
    settlement = Settlement()
    sent = [item for item in waiting if item.is_marker]
    settlement.markers = _first_of_their_kind([item for item in new if item.is_marker], sent)
    settlement.waiting = [item for item in sent + settlement.markers if not is_over(item)]
    for queues in _slots(inputs, [item for item in waiting + new if not item.is_marker]):
        _settle_slot(queues, is_over, settlement)
    return settlement


def _first_of_their_kind(markers: list[Item], sent: list[Item]) -> list[Item]:
    """Equal markers from several inputs leave once."""
    seen: dict[int, list[Item]] = defaultdict(list)
    for marker in sent:
        seen[marker.slot].append(marker)
    firsts = []
    for marker in markers:
        if all(marker.load() != other.load() for other in seen[marker.slot]):
            seen[marker.slot].append(marker)
            firsts.append(marker)
    return firsts


def _settle_slot(
    queues: list[list[Item]], is_over: Callable[[Item], bool], settlement: Settlement
) -> None:
    """Each input's first batches pair, then its second ones, and so on."""

    def is_certain(pair: tuple[Item, ...]) -> bool:
        return all(item.is_next or is_over(item) for item in pair)

    pairs = list(zip(*queues, strict=False))
    certain = list(itertools.takewhile(is_certain, pairs))
    settlement.pairs += certain
    for queue in queues:
        settlement.waiting += queue[len(certain) : len(pairs)]
        for item in queue[len(pairs) :]:
            (settlement.unpaired if is_over(item) else settlement.waiting).append(item)


def _slots(inputs: int, items: list[Item]) -> Iterator[list[list[Item]]]:
    """For each slot, each input's items in order."""
    items.sort(key=attrgetter("slot", "place"))
    at = 0
    while at < len(items):
        queues: list[list[Item]] = [[] for _ in range(inputs)]
        last = items[at].slot + SLACK
        while at < len(items) and items[at].slot <= last:
            queues[items[at].input].append(items[at])
            at += 1
        yield queues
