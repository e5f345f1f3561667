"""Streaming: when a batch may leave, which frames are late, and when to wake next.

Frames stay stored, uncut, until their batch leaves, so one that arrives out of order simply
sorts in. To release, the cutter runs from where the last batch left; its steps are kept up to the
first that the watermark has not made final, and the rest is stored again.
"""

import dataclasses
from bisect import bisect_left
from typing import Protocol

from beam_dataflow.cutting.cutter import Cutter, Position, Step
from beam_dataflow.cutting.outcomes import COPIES, Outcome, Rejection
from beam_dataflow.cutting.rows import Place, Row, just_after, place_of, put_in_order
from beam_dataflow.cutting.windows import Windows
from beam_dataflow.errors import LateFrameError
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.backlog import SHELVES, Backlog, Bags, Shelf
from beam_dataflow.streaming.outlook import NO_ROOM, Outlook, coverage, moments
from beam_dataflow.times import (
    BEGINNING_OF_TIME,
    END_OF_TIME,
    LAST_ALARM,
    MS,
    NEVER,
    SLACK,
    to_millis,
)

#: How long a stream with nothing stored is remembered, in event time.
IDLE_TIME = 10 * 60 * 1000 * MS
_PROBE_INTERVAL_FOR_SEGMENTS = 1000 * MS


@dataclasses.dataclass(slots=True)
class Header:
    """All that is known about a stream without reading its frames."""

    #: The cutter's, after the last batch that left.
    position: Position = dataclasses.field(default_factory=Position)
    #: Frames before ``floor`` are late, and so are markers before ``marker_floor``.
    floor: Place = ()
    marker_floor: Place = ()
    #: Where an unbroken stream goes on.
    reach: int | None = None
    #: The latest time that the stream has shown. Its idle time counts from here.
    latest: int = BEGINNING_OF_TIME
    #: Whether nothing is stored that a batch could still need.
    idle: bool = True
    timer: int | None = None
    last_probe: int | None = None
    outlook: Outlook = dataclasses.field(default_factory=Outlook)
    shelves: list[Shelf] = dataclasses.field(
        default_factory=lambda: [Shelf() for _ in range(SHELVES)]
    )


class Store(Bags, Protocol):
    """A stream's state. Beside the shelves it has an inbox, which is written with the header."""

    def read_header(self) -> Header | None: ...

    def inbox_has_room(self, rows: list[Row]) -> bool: ...

    def write(self, header: Header, rows: list[Row]) -> None:
        """Replaces the header, and adds rows to the inbox."""

    def take_inbox(self) -> list[Row]:
        """Removes the header and the inbox. Returns the inbox's rows, in no order."""


@dataclasses.dataclass(slots=True)
class Release:
    """What the caller is to do."""

    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    #: For each cut, the Beam time of the frame or timer that released it.
    times: list[int] = dataclasses.field(default_factory=list)
    #: More times at which to call ``wake``. They tell how far the watermark has got, so that a
    #: backlog leaves in one go and not at one batch for each timer that the one before has set.
    probes: list[int] = dataclasses.field(default_factory=list)


class Stream:
    """One stream, for one call of ``receive`` or ``wake``. After it, set a timer for ``timer``."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._windows = Windows(settings)
        self._header = store.read_header() or Header()
        self._backlog = Backlog(store, self._header.shelves, settings)
        self._release = Release()

    @property
    def timer(self) -> int | None:
        """When to call ``wake``. None for a stream that has no state."""
        return self._header.timer

    @property
    def next_start(self) -> int:
        """The start of the batch that leaves next, as far as its frames have come."""
        return self._header.outlook.start

    def receive(self, rows: list[Row]) -> Release:
        """Takes new rows, in any order."""
        header = self._header
        latest = max([row.stamp for row in rows])
        rows = self._in_order(self._without_late(rows))
        if rows and self._settings.by_clock:
            latest = max(latest, rows[-1].end)
        header.latest = max(header.latest, latest)
        if header.outlook.absorb(rows, self._settings):
            self._plan_probes(rows)
            if self._store.inbox_has_room(rows):
                self._write(rows)
            else:
                self._shelve(self._in_order(self._store.take_inbox() + rows))
                self._write([])
        else:
            kept = self._cut(rows, None)
            self._plan_probes(rows)
            self._write(kept)
        return self._release

    def wake(self, now: int) -> Release:
        """Takes note that the watermark has passed ``now``. Safe at any time, and twice."""
        header = self._header
        if header.timer is None or now < header.timer:
            return self._release
        if not header.idle:
            kept = self._cut([], now)
            if not header.idle or now < self._next_wake():
                self._write(kept)
                return self._release
        self._store.take_inbox()
        self._backlog.take_next()
        header.timer = None
        return self._release

    # Cutting.

    def _cut(self, arrivals: list[Row], now: int | None) -> list[Row]:
        """Releases what can leave and stores the rest. Returns the rows for the inbox."""
        header = self._header
        held, rows = self._gather(arrivals)
        cutter = Cutter(self._settings, header.position, held)
        index = done = 0
        final = self._count_final(rows, now)
        time = BEGINNING_OF_TIME if now is None else now
        if time == LAST_ALARM:
            time = END_OF_TIME - 1  # The global window's last instant.
        while True:
            index, step = cutter.advance(rows, index)
            if step is None and (more := self._backlog.take_later()):
                rows += self._in_order(more)
                final = self._count_final(rows, now)
                continue
            step = step or cutter.close()
            if not step.floor and not step.outcome.rejections:
                step = None
                break
            # The rows that must be final first. An open batch has to wait for its deadline.
            if step.closer:
                needed = index if index and rows[index - 1] is step.closer else index + 1
            else:
                needed = NEVER if step.floor else index
            is_final = needed <= final or self._has_passed(step.deadline, now)
            if not is_final and not self._is_unbroken(step):
                break
            if now is None:
                time = max([time, *(row.stamp for row in rows[done:needed])])
            self._commit(step, time, early=not is_final)
            done, held, header.position = index, list(cutter.rows), cutter.position

        header.outlook = self._outlook(step, rows[needed - 1 :]) if step else Outlook()
        # Frames carried over by hop wait for the next frame, unless a clock ends their windows.
        header.idle = step is None and (not held or self._settings.by_clock or now == LAST_ALARM)
        self._backlog.put_next(held, held=True)
        rows = rows[done:]
        if self._store.inbox_has_room(rows):
            return rows
        count = header.outlook.ahead(rows)
        self._backlog.put_next(rows[:count])
        self._backlog.deal(rows[count:], count)
        return []

    def _gather(self, arrivals: list[Row]) -> tuple[list[Row], list[Row]]:
        """The rows that the cutter holds, and the ordered rows to give it first."""
        rows = self._store.take_inbox() + arrivals
        if self._backlog.earliest != NEVER:
            rows = self._in_order(rows)
            count = self._header.outlook.ahead(rows)
            self._backlog.put_later(rows[count:])
            rows = rows[:count]
        held, stored = self._backlog.take_next()
        return sorted(held, key=place_of), self._in_order(stored + rows)

    def _count_final(self, rows: list[Row], now: int | None) -> int:
        """How many of the rows no frame can come before any more."""
        if now is None:
            return 0
        if self._backlog.earliest != NEVER and self._has_passed(self._backlog.earliest, now):
            return len(rows)
        limit = self._first_not_passed(now)
        for skipped, moment in enumerate(moments(reversed(rows), self._settings)):
            if moment < limit:
                return len(rows) - skipped
        return 0

    def _is_unbroken(self, step: Step) -> bool:
        reach = self._header.reach
        if reach is None or step.closer is None:
            return False
        overlap = (self._settings.max_overlap or 0) * MS
        for row in step.stretch:
            if row[0] > reach + SLACK:
                return False
            reach = row[1] - overlap
        joined = bool(step.stretch) and step.stretch[-1] is step.closer
        return joined or step.closer.start <= reach + SLACK

    def _commit(self, step: Step, time: int, early: bool) -> None:
        header, settings = self._header, self._settings
        self._release.outcome.add(step.outcome)
        self._release.times += [time] * len(step.outcome.cuts)
        header.floor = max(header.floor, step.floor)
        if step.closer and not settings.by_clock and not settings.by_segment:
            # Time does not close a batch against markers, so any marker up to here was its own.
            header.marker_floor = step.closer.place
        if not step.stretch:
            return
        first, last = step.stretch[0], step.stretch[-1]
        reach = last.end - (settings.max_overlap or 0) * MS
        # Frames that all share one instant are ordered by seq, where a hole cannot be seen.
        header.reach = reach if early or last.end > first.start else None
        if early:
            if settings.by_clock:
                reach = min(reach, self._windows.opened_by(last.start) + self._windows.length)
            header.floor = max(header.floor, (reach - SLACK,))

    def _outlook(self, step: Step, from_closer: list[Row]) -> Outlook:
        """Summarises the first step that cannot leave."""
        settings, closer, reach = self._settings, step.closer, self._header.reach
        outlook = Outlook(room=step.room or NO_ROOM)
        outlook.due = min(step.deadline, self._backlog.earliest, *moments(from_closer, settings))
        if step.outcome.cuts:
            outlook.start = step.outcome.cuts[0].rows[0].start
        if step.stretch:
            outlook.end = step.stretch[-1].end
        if closer:
            outlook.horizon = just_after(closer.place)
            if reach is not None:
                before = step.stretch[: bisect_left(step.stretch, closer.place)]
                outlook.missing = closer.start - reach - SLACK - coverage(before, settings)
        return outlook

    # Storing.

    def _without_late(self, rows: list[Row]) -> list[Row]:
        floor = self._header.floor
        marker_floor = max(floor, self._header.marker_floor)
        if all([row >= marker_floor for row in rows]):  # noqa: C419 (a list is faster)
            return rows
        reason = (
            "is late: it belongs in or before a batch that has left. Hold the source's watermark "
            f"back, or raise max_delay ({self._settings.max_delay} ms). Flags are safest on data "
            "frames, and a recording that starts again needs a new key."
        )
        on_time = []
        for row in rows:
            if row >= (floor if row.layout else marker_floor):
                on_time.append(row)
            elif row.data is not None:
                self._release.outcome.rejections.append(Rejection(row, LateFrameError, reason))
        return on_time

    def _in_order(self, rows: list[Row]) -> list[Row]:
        if len(rows) < 2:
            return rows
        rows, copies = put_in_order(rows)
        if copies:
            self._release.outcome.counts[COPIES] += copies
        return rows

    def _shelve(self, rows: list[Row]) -> None:
        count = self._header.outlook.ahead(rows)
        self._backlog.put_next(rows[:count])
        self._backlog.put_later(rows[count:])

    def _write(self, rows: list[Row]) -> None:
        self._header.timer = self._next_wake()
        self._store.write(self._header, rows)

    # Time.

    def _alarm(self, time: int) -> int:
        return alarm(time, self._settings.max_delay)

    def _first_not_passed(self, now: int) -> int:
        return NEVER if now >= LAST_ALARM else now - (self._settings.max_delay - 1) * MS

    def _has_passed(self, time: int, now: int | None) -> bool:
        return now is not None and now >= self._alarm(time)

    def _next_wake(self) -> int:
        if self._header.idle:
            return self._alarm(self._header.latest + max(self._windows.length, 0) + IDLE_TIME)
        return self._alarm(self._header.outlook.due)

    def _plan_probes(self, arrivals: list[Row]) -> None:
        header, settings = self._header, self._settings
        waiting = arrivals[header.outlook.ahead(arrivals) :]
        interval = _PROBE_INTERVAL_FOR_SEGMENTS if settings.by_segment else self._windows.hop
        for cell in sorted({moment // interval for moment in moments(waiting, settings)}):
            probe = self._alarm((cell + 1) * interval - MS)
            if probe != header.last_probe:
                self._release.probes.append(probe)
                header.last_probe = probe


def alarm(time: int, max_delay: int) -> int:
    """The timer that fires when the watermark has passed this time by ``max_delay``."""
    # Java runners keep milliseconds, so timers are set on whole ones.
    timer = time - time % MS + max_delay * MS
    # Prism would fire a timer at the beginning of time before any input has come.
    return min(max(timer, BEGINNING_OF_TIME + MS), LAST_ALARM)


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
