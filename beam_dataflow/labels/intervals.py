"""Reads labelled intervals, and finds those of a stream that lie around a time. Times are µs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import identity, plain_key, type_text, unkeyed
from beam_dataflow.frames import Frame
from beam_dataflow.times import SLACK, to_micros, to_millis

_START = attrgetter("start")


class Interval(NamedTuple):
    start: int
    end: int
    #: Its own stream's: ``(key, start, end, label)``, in milliseconds.
    key: tuple[Any, ...]


class StreamIntervals:
    """The intervals of one stream.

    Those of about one length share a list. A search must look back by a list's longest, so one
    interval that covers everything does not slow down the search for all the others.
    """

    def __init__(self, intervals: Iterable[Interval]) -> None:
        lists = defaultdict(list)
        for interval in sorted(intervals, key=_START):
            lists[1 << (interval.end - interval.start).bit_length()].append(interval)
        self._lists = dict(lists)

    def around(self, start: int, end: int) -> list[Interval]:
        """Those that have some time from ``start`` to ``end``, both included."""
        found = []
        for longest, intervals in self._lists.items():
            first = bisect_left(intervals, start - longest, key=_START)
            stop = bisect_right(intervals, end + SLACK, key=_START)
            found += [each for each in intervals[first:stop] if start < each.end - SLACK]
        return found


class Intervals:
    """An interval that is given twice counts once."""

    def __init__(self, elements: Iterable[Any]) -> None:
        streams: dict[Hashable, dict[Hashable, Interval]] = defaultdict(dict)
        #: Of some of the streams, for messages.
        self.some_keys: list[Any] = []
        self.key_types: set[str] = set()
        for element in elements:
            for interval in map(_checked, _fields(element)):
                own = streams[identity(interval.key[0])]
                if not own:
                    self.some_keys = [*self.some_keys, interval.key[0]][:3]
                    self.key_types.add(type_text(interval.key[0]))
                own[identity(interval.key)] = interval
        self._timelines = {key: StreamIntervals(own.values()) for key, own in streams.items()}

    def of(self, key: Any) -> StreamIntervals | None:
        return self._timelines.get(identity(key))


def _fields(element: Any) -> Iterator[Any]:
    key, rows = unkeyed(element)
    if not isinstance(rows, Frame | FrameBlock):
        yield element
        return
    if isinstance(rows, FrameBlock) and rows.end_times is rows.start_times:
        raise ValueError(f"The intervals of {key!r} have no end. Read their table with end_time.")
    for row in [rows] if isinstance(rows, Frame) else rows:
        tensors = row.data.values() if isinstance(row.data, Mapping) else [row.data]
        values = tuple(value for tensor in tensors for value in np.ravel(tensor).tolist())
        yield key, row.start_time, row.end_time, values[0] if len(values) == 1 else values


def _checked(fields: Any) -> Interval:
    if not isinstance(fields, tuple | list) or len(fields) != 4:
        raise TypeError(f"An interval is (key, start, end, label), not {fields!r:.100}.")
    key, start, end, label = fields[0], to_micros(fields[1]), to_micros(fields[2]), fields[3]
    if start is None or end is None:
        raise ValueError(
            f"The interval {fields!r} has a time that is not a finite number. Give milliseconds or "
            "a datetime."
        )
    if start > end:
        raise ValueError(
            f"The interval {fields!r} starts after it ends. Give its start, then its end (not a "
            "duration)."
        )
    return Interval(
        start, end, (plain_key(key), to_millis(start), to_millis(end), plain_key(label))
    )
