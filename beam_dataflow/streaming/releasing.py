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
from itertools import pairwise
from typing import Protocol

from beam_dataflow.cutting.cutter import Position, Step, timeout_of
from beam_dataflow.cutting.outcomes import COPIES, Outcome, Rejection
from beam_dataflow.cutting.rows import (
    Place,
    Row,
    just_after,
    place_of,
    place_of_piece,
    put_in_order,
    stamp_of,
)
from beam_dataflow.cutting.windows import Windows
from beam_dataflow.errors import LateFrameError
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.backlog import SHELVES, Backlog, Bags, Shelf
from beam_dataflow.streaming.lateness import Front, ahead_of_stream, behind_batch
from beam_dataflow.streaming.outlook import NO_ROOM, Outlook, coverage, moments
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.streaming.trial import Trial
from beam_dataflow.times import (
    BEGINNING_OF_TIME,
    END_OF_TIME,
    LAST_ALARM,
    MS,
    NEVER,
    SLACK,
)

_PROBE_INTERVAL = 1000 * MS
_LONGEST_TAIL = 1024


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
    #: The start and end of the last batch that left.
    left: tuple[int, int] | None = None
    #: The Beam time of the last frame that was on time, or batch. The idle time counts from here.
    latest: int = BEGINNING_OF_TIME
    #: Whether nothing is stored that a batch could still need.
    idle: bool = True
    timer: int | None = None
    last_probe: int | None = None
    front: Front = dataclasses.field(default_factory=Front)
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
        self._windows, self._release = Windows(settings), Release()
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
        stored = self._without_strays(rows)
        header, rows = self._header, self._in_order(self._without_late(rows))
        if rows:
            header.latest = max(header.latest, *map(stamp_of, rows))
        kept = self._admit(rows) if stored is None else self._cut(rows + stored, None)
        self._plan_probes(rows)
        self._write(kept)
        return self._hand_over()

    def tail_after(self, row: Row, input: int = 0) -> Tail | None:
        """What can follow the row just received without releasing a batch or needing a timer."""
        header, settings, layout = self._header, self._settings, row.layout
        outlook, front = header.outlook, header.front
        if layout is None or front.is_ahead or row.place != front.place or row < header.floor:
            return None
        gap = settings.max_gap * MS if settings.max_gap else NEVER
        stamps, until, room = (row.stamp, NEVER), NEVER, _LONGEST_TAIL
        if outlook.horizon is None:
            since, until, nbytes, items = outlook.room
            room = min(room, nbytes // layout.nbytes, items // layout.items) * (row.start >= since)
        elif row < outlook.horizon:
            return None
        elif settings.by_clock:
            until = self._probe_cell(row.start) + MS
        else:
            stamps = row.stamp, self._probe_cell(row.stamp) + MS
        return Tail(layout, row.start, row.end, gap, until, stamps, room) if room > 0 else None

    def wake(self, now: int) -> Release:
        """Takes note that the watermark has passed ``now``. Safe at any time, and twice."""
        header = self._header
        if header.timer is None or now < header.timer:
            return self._hand_over()
        if not header.idle:
            kept = self._cut([], now)
            if not header.idle or now < self._next_wake():
                self._write(kept)
                return self._hand_over()
        self._store.take_inbox()
        self._backlog.take_next()
        self._begin(Header())
        return self._hand_over()

    def _hand_over(self) -> Release:
        release, self._release = self._release, Release()
        return release

    # Sparing the cutter. Each of these returns the rows for the inbox.

    def _admit(self, rows: list[Row]) -> list[Row]:
        outlook = self._header.outlook
        if outlook.narrows_its_pause(rows, self._settings):
            return self._look_past_the_pause(rows)
        is_out_of_order = bool(rows) and rows[-1].start < outlook.last_start
        if outlook.absorb(rows, self._settings):
            if self._store.inbox_has_room(rows):
                return rows
        elif is_out_of_order and not self._could_be_unbroken(rows[0]):
            return self._leave_to_the_timer(rows)
        else:
            return self._cut(rows, None)
        self._shelve(self._in_order(self._store.take_inbox() + rows))
        return []

    def _look_past_the_pause(self, rows: list[Row]) -> list[Row]:
        """The frames after the pause may now join the batch, whose own frames need no reading."""
        outlook = self._header.outlook
        count = outlook.ahead(rows)
        self._shelve(self._in_order(self._store.take_inbox() + rows[count:]))
        outlook.reopen()
        rows = rows[:count]
        while rows:
            if not outlook.absorb(rows, self._settings):
                outlook.horizon = None
                return self._cut(rows, None)
            count = outlook.ahead(rows)
            self._backlog.put_next(rows[:count])
            self._backlog.deal(rows[count:], 0)
            rows = self._take_later() if outlook.horizon is None else []
        outlook.due = min(outlook.due, self._backlog.earliest)
        return []

    def _could_be_unbroken(self, arrival: Row) -> bool:
        reach = self._header.reach
        return reach is not None and min(arrival.start, self._header.outlook.start) <= reach + SLACK

    def _leave_to_the_timer(self, rows: list[Row]) -> list[Row]:
        """Only the watermark can release a batch now, and not before it has passed some frame."""
        header = self._header
        self._shelve(self._in_order(self._store.take_inbox() + rows))
        header.outlook.room = NO_ROOM
        header.outlook.start = min(header.outlook.start, rows[0].start)
        header.outlook.due = min(header.outlook.due, *[shelf.earliest for shelf in header.shelves])
        return []

    # Cutting.

    def _cut(self, arrivals: list[Row], now: int | None) -> list[Row]:
        """Releases what can leave and stores the rest. Returns the rows for the inbox."""
        header = self._header
        held, rows = self._gather(arrivals)
        trial = Trial(self._settings, header.position, held, rows, self._take_later)
        step = self._keep_steps(trial, now)
        header.position = trial.position
        if now is not None and self._release.times:
            header.latest = max(header.latest, now - self._settings.max_delay * MS)
        header.outlook = self._outlook(step, trial) if step else Outlook()
        header.idle = step is None
        if self._settings.old_rules and trial.held and not self._settings.by_clock:
            header.idle &= now == LAST_ALARM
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
        settings, closer = self._settings, step.closer
        for row in step.cut_rows:
            # Where a frame starts too early, others may be missing though no gap shows it.
            is_early = row.start < reach - SLACK and (settings.batch_size or not settings.old_rules)
            if is_early or row.start > reach + SLACK:
                return False
            reach = row.end - (settings.max_overlap or 0) * MS
        if step.cut_rows and step.cut_rows[-1] is closer:
            return True
        if closer.layout and closer.end < reach and closer.start > step.cut_rows[-1].start:
            return settings.old_rules  # It lies inside the last frame, and so may any other.
        return closer.start <= reach + SLACK

    def _commit(self, step: Step, time: int, early: bool) -> None:
        header, settings = self._header, self._settings
        self._release.outcome.add(step.outcome)
        self._release.times += [time] * len(step.outcome.cuts)
        header.floor = max(header.floor, self._floor_after(step, early))
        if rows := step.outcome.cuts[-1].rows if step.outcome.cuts else step.cut_rows:
            header.left = rows[0].start, rows[-1].end
        if step.closer and not settings.by_clock and settings.time_window > 0:
            # Time does not close a batch against markers, so any marker up to here was its own.
            header.marker_floor = step.closer.place
        if not step.cut_rows:
            return
        first, last = step.cut_rows[0], step.cut_rows[-1]
        reach = last.end - (settings.max_overlap or 0) * MS
        # Frames that all share one instant are ordered by seq, where a hole cannot be seen.
        header.reach = reach if early or last.end > first.start else None
        if settings.batch_size:
            # Where frames overlap, one may be missing though nothing shows it.
            if any(b.start < a.end - SLACK for a, b in pairwise(step.cut_rows)):
                header.reach = None
        elif early and settings.old_rules:
            if settings.by_clock:
                reach = min(reach, self._windows.opened_by(last.start) + self._windows.length)
            header.floor = max(header.floor, (reach - SLACK,))

    def _floor_after(self, step: Step, early: bool) -> Place:
        """A frame's end may be wrong, so its later pieces do not make the frames after it late."""
        closer = step.closer
        if closer is None or self._settings.old_rules:
            return step.floor
        if early and closer.origin and closer.start > closer.origin.start:
            return ()
        return min(step.floor, just_after(closer.place))

    def _outlook(self, step: Step, trial: Trial) -> Outlook:
        """Summarises the first step that cannot leave."""
        settings, closer, reach = self._settings, step.closer, self._header.reach
        outlook = Outlook(due=self._due(step, trial), room=step.room or NO_ROOM)
        if step.outcome.cuts:
            outlook.start = step.outcome.cuts[0].rows[0].start
        if step.cut_rows:
            outlook.timeout = timeout_of(step.cut_rows[0], settings)
            outlook.last_start, outlook.end = step.cut_rows[-1].start, step.cut_rows[-1].end
        if closer:
            outlook.horizon = just_after(closer.place)
            if outlook.is_paused(settings):
                outlook.horizon = closer.place
            elif reach is not None:
                before = step.cut_rows[: bisect_left(step.cut_rows, closer.place)]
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
        return self._held_in_order(held), self._in_order(stored + rows)

    def _held_in_order(self, held: list[Row]) -> list[Row]:
        return sorted(held, key=place_of_piece if self._settings.batch_size else place_of)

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
        header = self._header
        marker_floor = max(header.floor, header.marker_floor)
        if all([row >= marker_floor and not row.origin for row in rows]):  # noqa: C419 (faster)
            return rows
        on_time: list[Row] = []
        late: list[Row] = []
        for row in rows:
            is_late = row < (header.floor if row.layout else marker_floor) or self._has_left(row)
            (late if is_late else on_time).append(row)
        self._reject(late, behind_batch(header.left, self._settings))
        return on_time

    def _has_left(self, row: Row) -> bool:
        """Whether it is a copy of a piece that left without raising the floor."""
        previous = self._header.position.previous
        if not row.origin or not previous:
            return False
        return row.place <= previous and row.origin.end >= previous[1]

    def _without_strays(self, arrivals: list[Row]) -> list[Row] | None:
        """Rejects strays, if it is time to look for any. Then it returns the other stored rows."""
        header, last = self._header, max(arrivals, key=place_of)
        is_late = last < header.floor
        patience = (self._settings.idle_time + self._settings.max_delay) * MS
        if not header.front.has_strayed(last, is_late, patience) or header.idle:
            return None
        held, rows = self._backlog.take_next()
        rows += self._store.take_inbox()
        while later := self._backlog.take_later():
            rows += later
        expired = last.stamp - patience
        rows, strays = header.front.pull_back(self._in_order(rows), arrivals, expired)
        if is_late and not rows and header.latest <= expired:
            # All that the stream knows is wrong or outdated, so it starts anew.
            strays += self._held_in_order(held)[header.position.carried :]
            self._begin(Header(timer=header.timer))
        else:
            self._backlog.put_next(held, held=True)
        self._reject(strays, ahead_of_stream(last, self._settings))
        return rows

    def _reject(self, rows: list[Row], reason: str) -> None:
        self._release.outcome.rejections += [
            Rejection(row, LateFrameError, reason) for row in rows if not row.rejected
        ]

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
            idle_time = self._windows.length + self._settings.idle_time * MS
            return self._alarm(self._header.latest + idle_time)
        return self._alarm(self._header.outlook.due)

    def _plan_probes(self, arrivals: list[Row]) -> None:
        header = self._header
        waiting = arrivals[header.outlook.ahead(arrivals) :]
        for cell in sorted(set(map(self._probe_cell, moments(waiting, self._settings)))):
            if (probe := self._alarm(cell)) != header.last_probe:
                self._release.probes.append(probe)
                header.last_probe = probe

    def _probe_cell(self, moment: int) -> int:
        """The last millisecond of the span of time whose frames share a probe with this moment."""
        interval = self._windows.hop if self._settings.time_window > 0 else _PROBE_INTERVAL
        return (moment // interval + 1) * interval - MS


def alarm(time: int, max_delay: int) -> int:
    """The timer that fires when the watermark has passed this time by ``max_delay``."""
    # Java runners keep milliseconds, so timers are set on whole ones.
    timer = time - time % MS + max_delay * MS
    # Prism would fire a timer at the beginning of time before any input has come.
    return min(max(timer, BEGINNING_OF_TIME + MS), LAST_ALARM)
