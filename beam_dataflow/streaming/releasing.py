"""Streaming: when a batch may leave, which frames are late, and when to wake next.

Theory of operation
-------------------

Frames stay stored, uncut, until their batch leaves, so one that arrives out of order simply sorts
in. To release, the cutter runs from where the last batch left. A step of that trial is kept if it
is *final*, since the watermark has passed it, or *unbroken*, since it goes on from the last batch
with no gap that a frame could fill. At the first step that is neither, the trial stops and the
rest is stored again. With 10 ms windows, one stream goes like this:

    ==================  ====================================================================
    Event               What happens
    ==================  ====================================================================
    [5, 10) arrives     It would close a batch, but [0, 5) may still come. Timer: 5.
    [0, 5) arrives      It sorts in. The first batch has nothing to go on from, so it waits.
    The timer fires     Final: [0, 10) leaves, and the *floor* is 10. Timer: the idle time.
    [10, 15) arrives    The outlook shows that nothing can close, so it is only stored.
    [15, 20) arrives    Unbroken: [10, 20) leaves at once, and the floor is 20.
    [2, 3) arrives      It is below the floor, and so late.
    The timer fires     The stream is idle, and is forgotten.
    ==================  ====================================================================
"""

import dataclasses
from bisect import bisect_left
from typing import Protocol

from beam_dataflow.cutting.cutter import Position, Step
from beam_dataflow.cutting.outcomes import COPIES, Outcome, Rejection
from beam_dataflow.cutting.rows import Place, Row, just_after, place_of, put_in_order
from beam_dataflow.cutting.windows import Windows
from beam_dataflow.errors import LateFrameError
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.backlog import SHELVES, Backlog, Bags, Shelf
from beam_dataflow.streaming.outlook import NO_ROOM, Outlook, coverage, moments
from beam_dataflow.streaming.trial import Trial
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
    """One stream. After each ``receive`` or ``wake``, set a timer for ``timer``."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._windows = Windows(settings)
        self._begin(store.read_header() or Header())

    def _begin(self, header: Header) -> None:
        self._header = header
        self._backlog = Backlog(self._store, header.shelves, self._settings)

    @property
    def timer(self) -> int | None:
        """When to call ``wake``. None for a stream that has no state."""
        return self._header.timer

    @property
    def next_start(self) -> int:
        """The start of the batch that leaves next, as far as its frames have come."""
        return self._header.outlook.start

    def receive(self, rows: list[Row], input: int = 0) -> Release:
        """Takes new rows, in any order. Only a node has more inputs than one."""
        header, self._release = self._header, Release()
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
        header, self._release = self._header, Release()
        if header.timer is None or now < header.timer:
            return self._release
        if not header.idle:
            kept = self._cut([], now)
            if not header.idle or now < self._next_wake():
                self._write(kept)
                return self._release
        self._store.take_inbox()
        self._backlog.take_next()
        self._begin(Header())
        return self._release

    # Cutting.

    def _cut(self, arrivals: list[Row], now: int | None) -> list[Row]:
        """Releases what can leave and stores the rest. Returns the rows for the inbox."""
        header = self._header
        held, rows = self._gather(arrivals)
        trial = Trial(self._settings, header.position, held, rows, self._take_later)
        step = self._keep_steps(trial, now)
        header.position = trial.position
        header.outlook = self._outlook(step, self._due(step, trial)) if step else Outlook()
        # Frames carried over by hop wait for the next frame, unless a clock ends their windows.
        waits = trial.held and not self._settings.by_clock and now != LAST_ALARM
        header.idle = step is None and not waits
        return self._put_back(trial.held, trial.rest)

    def _keep_steps(self, trial: Trial, now: int | None) -> Step | None:
        """Releases each step that is final or unbroken. Returns the first that is neither."""
        time = BEGINNING_OF_TIME if now is None else now
        if time == LAST_ALARM:
            time = END_OF_TIME - 1  # The global window's last instant.
        while step := trial.next_step():
            is_final = now is not None and now >= self._alarm(self._due(step, trial))
            if not is_final and not self._is_unbroken(step):
                break
            if now is None:
                time = max(time, trial.latest_stamp())
            self._commit(step, time, early=not is_final)
            trial.keep()
        return step

    def _due(self, step: Step, trial: Trial) -> int:
        """The step is final when the watermark has passed this time."""
        return min(step.deadline, trial.final_at(), self._backlog.earliest)

    def _is_unbroken(self, step: Step) -> bool:
        reach = self._header.reach
        if reach is None or step.closer is None:
            return False
        overlap = (self._settings.max_overlap or 0) * MS
        for row in step.stretch:
            if row.start > reach + SLACK:
                return False
            reach = row.end - overlap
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

    def _outlook(self, step: Step, due: int) -> Outlook:
        """Summarises the first step that cannot leave."""
        settings, closer, reach = self._settings, step.closer, self._header.reach
        outlook = Outlook(due=due, room=step.room or NO_ROOM)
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

    def _take_later(self) -> list[Row]:
        return self._in_order(self._backlog.take_later())

    def _put_back(self, held: list[Row], rows: list[Row]) -> list[Row]:
        """Stores what a trial has left. Returns the rows for the inbox."""
        self._backlog.put_next(held, held=True)
        if self._store.inbox_has_room(rows):
            return rows
        count = self._header.outlook.ahead(rows)
        self._backlog.put_next(rows[:count])
        self._backlog.deal(rows[count:], count)
        return []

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
            elif not row.rejected:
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
