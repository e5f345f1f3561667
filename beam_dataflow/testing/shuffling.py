"""Plans a seeded, out-of-order delivery of frames under a true watermark."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import key_and_frame
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.times import BEGINNING_OF_TIME, END_OF_TIME, MS, SLACK, is_int, to_micros


class Delivery(NamedTuple):
    """One bundle, and the watermark after it. Times are microseconds, on whole milliseconds."""

    #: Each element with its timestamp.
    elements: list[tuple[Any, int]]
    #: None after the last bundle.
    watermark: int | None


class _Entry(NamedTuple):
    end: int
    start: int
    seq: int
    is_marker: bool
    #: 0 for no flag, then SEG before EOS.
    flag_order: int
    stream: str


def deliveries(
    elements: Iterable[Any], seed: int, disorder: float, bundle_size: int
) -> Iterator[Delivery]:
    """Delays each frame by up to ``disorder`` ms, and deals them into bundles of random sizes."""
    elements = list(elements)
    rng = random.Random(seed)
    read = list(map(_entry, elements))
    first = min((entry.start for entry in read if entry), default=0)
    entries = [entry or _Entry(first, first, 0, False, 0, "") for entry in read]
    arrivals = [entry.start + rng.random() * disorder * MS for entry in entries]
    parties = _send_points_early(entries, arrivals)

    order = sorted(range(len(entries)), key=lambda n: (arrivals[n], parties[n], entries[n][:5]))
    stamps = [entries[n].start // MS * MS for n in order]
    earliest_left = list(itertools.accumulate(reversed(stamps), min))[::-1]
    at = 0
    while at < len(order):
        stop = at + rng.randint(1, bundle_size)
        while stop < len(order) and parties[order[stop]] == parties[order[stop - 1]]:
            stop += 1
        bundle = [(elements[n], t) for n, t in zip(order[at:stop], stamps[at:stop], strict=True)]
        rng.shuffle(bundle)
        # Prism counts a time as passed once the watermark has reached it.
        yield Delivery(bundle, earliest_left[stop] - MS if stop < len(order) else None)
        at = stop


def _entry(element: Any) -> _Entry | None:
    try:
        key, frame = key_and_frame(element)
    except InvalidFrameError:
        return None
    if isinstance(frame, FrameBlock):
        entries = [entry for each in frame if (entry := _entry((key, each)))]
        return max(entries)._replace(start=min(each.start for each in entries)) if entries else None
    start, end = to_micros(frame.start_time), to_micros(frame.end_time)
    if start is None or end is None or not BEGINNING_OF_TIME + MS < start <= end < END_OF_TIME:
        return None
    seq, flags = (int(value) if is_int(value) else 0 for value in (frame.seq, frame.flags))
    is_marker = frame.is_marker
    return _Entry(
        end, end if is_marker else start, seq, is_marker, (0, 2, 1, 3)[flags & 3], repr(key)
    )


def _send_points_early(entries: list[_Entry], arrivals: list[float]) -> list[int]:
    """Makes markers and instants arrive before the frames that could release a batch over them.

    An unbroken stretch leaves without waiting, and nothing shows that one of these is missing.
    Prism reorders bundles by timestamp, so each must also share a bundle with the frame that it
    touches. Returns a number for each entry, which is equal for those that must share one.
    """
    parties = list(range(len(entries)))
    earliest_span: dict[str, float] = {}
    leaders: dict[str, int] = {}
    for n in sorted(parties, key=entries.__getitem__, reverse=True):
        entry = entries[n]
        leader = leaders.get(entry.stream, n)
        if entry.end > entry.start or entries[leader].start > entry.end + SLACK:
            leader = n
        parties[n] = leaders[entry.stream] = leader
        earliest = min(arrivals[n], earliest_span.get(entry.stream, math.inf))
        if entry.end == entry.start:
            arrivals[leader] = earliest = min(arrivals[leader], earliest)
        if entries[leader].end > entries[leader].start:
            earliest_span[entry.stream] = earliest
    arrivals[:] = [arrivals[leader] for leader in parties]
    return parties
