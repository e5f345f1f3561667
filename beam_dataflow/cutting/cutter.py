"""The batching rules: one state machine that cuts a stream's ordered rows into batches.

It decides from times, flags and layouts. It never touches Beam, a clock or the data's bytes,
except to split a frame.

Theory of operation
-------------------

The cutter is *empty*, or holds one *open* batch, or with ``hop`` holds only rows that were
*carried* over from the batch before. Each row is asked three things, in ``_take``:

1. Is it at fault beside the frame before it? Then it is set aside, and only its flags go on.
2. Must the open batch close before it? It may start past the window, or not fit (``_make_way``).
3. Does it close the batch that it joins? It may have a flag, or reach the window's end.

With 10 ms windows, one stream goes like this:

    ============  ==========================================  ===============
    Row           What happens                                Then
    ============  ==========================================  ===============
    [0, 4)        It opens the window from 0 to 10.           open
    [3, 5)        It overlaps, and is set aside (1).          open
    [4, 10)       It joins, and reaches the window's end (3). [0, 10) is cut
    [10, 14)      It opens the window from 10 to 20.          open
    [21, 25) SEG  It starts past that window (2), ...         [10, 14) is cut
                  ... opens the next, and has a flag (3).     [21, 25) is cut
    ============  ==========================================  ===============

All that is decided from one cut up to the next is a ``Step``. Bounded input keeps every step.
Streaming keeps a step only once no frame can arrive that would change it.
"""

import dataclasses
from typing import NamedTuple

from beam_dataflow.cutting import outcomes
from beam_dataflow.cutting.carrying import carried_over
from beam_dataflow.cutting.outcomes import Cut, Outcome, Rejection
from beam_dataflow.cutting.rows import Place, Row, just_after, put_in_order
from beam_dataflow.cutting.splitting import filled, rejoined, split_after, split_at
from beam_dataflow.cutting.windows import Windows
from beam_dataflow.errors import MismatchError, OverlapError
from beam_dataflow.frames import FlowFlag
from beam_dataflow.settings import STACK, Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS, NEVER, SLACK, span_text, to_millis

_NO_FLAGS = FlowFlag(0)
#: More bytes or items than any batch has. It still fits in 64 bits.
_NO_LIMIT = 2**63 - 1


class Position(NamedTuple):
    """With the open batch's rows, this is all that a cutter remembers."""

    #: The last frame that joined a batch.
    previous: Place | None = None
    window: int = 0
    #: How many of the open batch's rows were carried over from the batch before.
    carried: int = 0


class Room(NamedTuple):
    """What more can join a batch without closing it or moving its limits."""

    #: Frames that start at or after ``since`` and end before ``until``.
    since: int
    until: int
    nbytes: int
    items: int


@dataclasses.dataclass(slots=True)
class Step:
    """What was decided from one closing of a batch up to the next."""

    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    #: Whether a batch has closed or a marker has passed through, which ends the step.
    ended: bool = False
    #: The row that closed the batch. It may belong to the next one.
    closer: Row | None = None
    #: The rows of the closed batches, less those that were carried over.
    stretch: list[Row] = dataclasses.field(default_factory=list)
    #: The room that the first closed batch had left.
    room: Room | None = None
    #: The end of the last window that had only carried frames. An earlier frame would revive it.
    skipped: int = BEGINNING_OF_TIME
    #: Frames before this place belong in or before the closed batches.
    floor: Place = ()
    #: The time from which the batch is complete, whether or not its closer has arrived.
    deadline: int = NEVER


class Cutter:
    """Cuts one stream. Feed it rows in order, without exact copies."""

    def __init__(
        self, settings: Settings, position: Position = Position(), rows: list[Row] | None = None
    ) -> None:
        self._settings = settings
        self._windows = Windows(settings)
        self._by_clock, self._by_segment = self._windows.by_clock, settings.by_segment
        self._overlap = (settings.max_overlap or 0) * MS
        self._longest_gap = settings.max_gap * MS + SLACK if settings.max_gap else NEVER
        self._step = Step()
        self._previous = position.previous
        self._open(rows or [], position.window, position.carried)

    @property
    def position(self) -> Position:
        return Position(self._previous, self._window, self._carried)

    @property
    def has_batch(self) -> bool:
        """Whether the open batch has a frame that has not been in a batch yet."""
        return len(self.rows) > self._carried

    def cut_all(self, rows: list[Row]) -> Outcome:
        """Cuts all the rows that the stream has, which may be in any order and have copies."""
        rows, copies = put_in_order(rows)
        outcome = self.feed(rows)
        outcome.counts[outcomes.COPIES] += copies
        outcome.add(self.close().outcome)
        return outcome

    def feed(self, rows: list[Row]) -> Outcome:
        """Cuts the rows and leaves the last batch open."""
        outcome, index = Outcome(), 0
        while index < len(rows):
            index, step = self.advance(rows, index)
            if step:
                outcome.add(step.outcome)
        return outcome

    def advance(self, rows: list[Row], index: int) -> tuple[int, Step | None]:
        """Takes rows from ``index`` on until a batch closes or a marker passes through.

        Returns the index of the first row that it did not take, and the step, if there was one.
        """
        step = self._step
        while index < len(rows):
            row = rows[index]
            if self._take(row):
                index += 1
            if step.ended:
                step.closer, self._step = row, Step()
                return index, step
            index = self._take_plain_rows(rows, index)
        return index, None

    def close(self) -> Step:
        """Closes the open batch because no more frames will come for it."""
        step = self._step
        if self.has_batch:
            if self._by_clock:
                self._close_by_time()
            elif self._settings.max_gap:
                self._close_by_gap()
            else:
                self._close()
        self._step = Step()
        return step

    def _take(self, row: Row) -> bool:
        """Applies the rules to one row. Returns False if it only closed the batch before it."""
        if self._by_clock and self._close_earlier_windows(row):
            return False
        rejection = self._fault(row) if row.layout else None
        if rejection:
            # A rejected frame changes nothing, but its flags act as a marker's would.
            row = row._replace(layout=None, data=b"", rejected=True)
        if (row.layout or row.rank) and self._make_way(row):
            return False
        if rejection:
            self._step.outcome.rejections.append(rejection)
        if row.layout:
            self._take_frame(row)
        elif row.rank:
            self._take_marker(row)
        if self._step.ended:
            self._step.floor = max(self._step.floor, just_after(row.place))
        return True

    def _take_plain_rows(self, rows: list[Row], index: int) -> int:
        """The fast path: takes rows that would simply join the batch, and stops at any other."""
        if not self.has_batch:
            return index
        last = self.rows[-1]
        layout, start, end = last.layout, last.start, last.end
        assert layout is not None
        room = self._room()
        fit = min(room.nbytes // layout.nbytes, room.items // layout.items)
        until, early, late = room.until, -self._overlap, self._longest_gap
        stop, limit = index, min(len(rows), index + fit)
        while stop < limit:
            row = rows[stop]
            row_start, row_end = row.start, row.end
            if row.rank or row.layout is not layout or row_start <= start:
                break
            if not (end <= row_end < until and early <= row_start - end <= late):
                break
            start, end, stop = row_start, row_end, stop + 1
        if stop > index:
            self.rows += rows[index:stop]
            self._nbytes += (stop - index) * layout.nbytes
            self._items += (stop - index) * layout.items
            self._previous = self.rows[-1].place
        return stop

    def _room(self) -> Room:
        settings, first = self._settings, self.rows[0].start
        if self._by_segment:
            since = first if settings.max_gap or settings.max_duration else BEGINNING_OF_TIME
            until = first + settings.max_duration * MS if settings.max_duration else NEVER
        else:
            since, until = max(self._window, self._step.skipped), self._windows.edge(self._window)
        items = settings.pad_to - self._items if settings.pad_to else _NO_LIMIT
        return Room(since, until, min(settings.max_batch_bytes - self._nbytes, _NO_LIMIT), items)

    # Judging a frame against its neighbours.

    def _fault(self, row: Row) -> Rejection | None:
        assert row.layout is not None
        if overlap := self._overlap_fault(row):
            return Rejection(row, OverlapError, overlap)
        first = self.rows[0].layout if self.rows else None
        if first is None or first.kind == row.layout.kind or self._would_open_a_batch(row):
            return None
        axis = self._settings.batch_dim
        free = "" if axis == STACK else f" (apart from axis {axis})"
        return Rejection(
            row,
            MismatchError,
            f"has {row.layout}, but the first frame of its batch has {first}. Give a stream's "
            f"frames one dtype, shape{free} and set of tensor names, or put SEG before the change.",
        )

    def _overlap_fault(self, row: Row) -> str | None:
        if self._previous is None:
            return None
        if row.place == self._previous:
            return (
                "differs from another frame with the same times and seq. Give each source its "
                "own key, or number such frames with seq."
            )
        start, end = self._previous[:2]
        if row.end <= end + SLACK and (not self.has_batch or self._turns_back(row)):
            return None  # It lies inside a frame of an earlier batch, whose end may be wrong.
        windows = self._windows
        # Clock windows are judged apart. A frame that is split lies in every window up to its end.
        last = (
            max(start, end - 2 * SLACK) if self._settings.hop and self._settings.splits else start
        )
        if windows.by_clock and row.start >= windows.edge(windows.opened_by(last)):
            return None
        if row.start < end - self._overlap - SLACK:
            early = end - row.start
            needs = "" if self._settings.straddle == "keep" else ' (with straddle="keep")'
            return (
                f"starts {to_millis(early)} ms before the frame before it ends "
                f"({span_text(start, end)}). Give each source its own key, or set "
                f"max_overlap={-(-early // MS)}{needs} if these frames overlap by design."
            )
        if row.end < end - SLACK:
            return (
                f"ends before the frame before it does ({span_text(start, end)}), which "
                "max_overlap does not allow. Give each source its own key."
            )
        return None

    def _would_open_a_batch(self, row: Row) -> bool:
        if self._turns_back(row):
            return True
        if self._by_segment:
            return self._follows_a_gap(row) or self._lasts_too_long(row)
        rows, window = self.rows, self._window
        while rows and row.start >= self._windows.edge(window):
            rows, window = self._carry(rows, window)
        return not rows

    # Closing the open batch ahead of a row.

    def _make_way(self, row: Row) -> bool:
        """Closes the open batch if the row cannot join it. Returns whether that made a step."""
        had_batch = self.has_batch
        while self.rows:
            if self._follows_a_gap(row):
                self._close_by_gap()
            elif row.layout is None:
                break
            elif self._turns_back(row):
                self._close(floor=row.place)
                self._open([], 0, 0)
            elif not self._by_segment and self._is_past_the_window(row):
                self._close_by_time()
            elif self._lasts_too_long(row):
                self._close(floor=row.place)
            elif self._is_too_much(row):
                self._step.outcome.counts[outcomes.CLOSED_BY_SIZE] += self.has_batch
                self._close(floor=row.place)
            else:
                break
            if had_batch:
                return True
        return False

    def _close_earlier_windows(self, row: Row) -> bool:
        while self.rows and self._is_past_the_window(row):
            had_batch = self.has_batch
            self._close_by_time()
            if had_batch:
                return True
        return False

    def _is_past_the_window(self, row: Row) -> bool:
        return row.start >= self._windows.edge(self._window)

    def _turns_back(self, row: Row) -> bool:
        """Whether the pieces of the frame before it have taken the open batch past this row."""
        return row.start < self.rows[-1].start - SLACK

    def _follows_a_gap(self, row: Row) -> bool:
        return row.start - self.rows[-1].end > self._longest_gap

    def _lasts_too_long(self, row: Row) -> bool:
        longest = self._settings.max_duration
        return longest is not None and row.end - self.rows[0].start > longest * MS + SLACK

    def _is_too_much(self, row: Row) -> bool:
        if self._settings.pad_to:
            return self._items == self._settings.pad_to
        free = self._settings.max_batch_bytes - self._nbytes
        return _nbytes(row) > free and _nbytes(self._part_that_fits(row)[0]) > free

    # Taking a row.

    def _take_marker(self, row: Row) -> None:
        self._step.outcome.counts[outcomes.MARKERS] += not row.rejected
        # With hop, the pieces of a frame can open a window beyond a marker inside that frame.
        acts = not self._by_clock or row.start >= self._window - SLACK
        if acts and self.has_batch:
            self._close(row.flags, row)
            return
        if acts:
            self._open([], 0, 0)
        self._emit_marker(row, row.flags, self._windows.opened_by(row.start))
        self._step.ended, self._step.floor = True, row.place

    def _take_frame(self, frame: Row) -> None:
        self._previous = frame.place
        row: Row | None = frame
        while row is not None:
            if not self.rows:
                self._window = self._windows.opened_by(row.start)
            piece, row = self._part_that_fits(row)
            assert piece.layout is not None
            self.rows.append(filled(piece, frame))
            self._nbytes += piece.layout.nbytes
            self._items += piece.layout.items
            if piece.rank:
                self._close(piece.flags, piece)
            elif not self._by_segment and self._reaches(piece.end - self._overlap):
                self._close()
            if row is not None:
                self._step.outcome.counts[outcomes.EXTRA_PIECES] += 1
                while self._make_way(row):
                    pass

    def _part_that_fits(self, row: Row) -> tuple[Row, Row | None]:
        if not self._settings.splits:
            return row, None
        piece, rest = split_at(row, self._window + self._windows.length)
        assert piece.layout is not None
        pad_to = self._settings.pad_to
        if pad_to and self._items + piece.layout.items > pad_to:
            return split_after(row, pad_to - self._items)
        return piece, rest

    def _reaches(self, time: int) -> bool:
        return time >= self._windows.edge(self._window)

    # Closing.

    def _close_by_time(self) -> None:
        if self._by_clock and self.has_batch:
            self._step.deadline = self._window + self._windows.length - MS
        self._close(floor=(self._windows.edge(self._window),))

    def _close_by_gap(self) -> None:
        self._step.deadline = gap_deadline(self.rows[-1], self._settings)
        self._close(FlowFlag.SEG, self.rows[-1])

    def _close(self, flags: FlowFlag = _NO_FLAGS, by: Row | None = None, floor: Place = ()) -> None:
        """Ends the open batch. ``by`` is the row whose ``flags`` end it."""
        step, rows, window = self._step, self.rows, self._window
        if self.has_batch:
            fresh = rows[self._carried :]
            if self._carried and self._settings.splits:
                rows = rejoined(rows)  # Or each hop would leave one more sliver of a frame.
            step.room = step.room or self._room()
            step.ended = True
            step.stretch += fresh
            step.floor = max(floor, just_after(self._previous or fresh[-1].place))
            if by is not None and self._is_remainder():
                step.outcome.counts[outcomes.DROPPED] += len(fresh)
                if flags & FlowFlag.EOS:
                    self._emit_marker(by, FlowFlag.EOS, window)
            else:
                step.outcome.counts[outcomes.BATCHED] += len(fresh)
                step.outcome.counts[outcomes.BATCHES_OUT] += 1
                step.outcome.cuts.append(Cut(rows, flags, window))
        else:
            step.skipped = self._windows.edge(window)
        rows, window = ([], 0) if flags else self._carry(rows, window)
        self._open(rows, window, len(rows))

    def _is_remainder(self) -> bool:
        settings = self._settings
        if not settings.drop_remainder or settings.by_segment or self._items == settings.pad_to:
            return False
        return not self._reaches(self.rows[-1].end)

    def _emit_marker(self, row: Row, flags: FlowFlag, window: int) -> None:
        self._step.outcome.counts[outcomes.MARKERS_OUT] += 1
        self._step.outcome.cuts.append(Cut([row], flags, window, is_marker=True))

    def _carry(self, rows: list[Row], window: int) -> tuple[list[Row], int]:
        if not self._settings.hop:
            return [], 0
        rows = carried_over(rows, window + self._windows.hop, self._settings.splits)
        return rows, self._windows.opened_by(rows[0].start) if rows else 0

    def _open(self, rows: list[Row], window: int, carried: int) -> None:
        self.rows, self._window, self._carried = list(rows), window, carried
        self._nbytes = self._items = 0
        for row in rows:
            assert row.layout is not None
            self._nbytes += row.layout.nbytes
            self._items += row.layout.items


def gap_deadline(last: Row, settings: Settings) -> int:
    """The Beam time at which ``max_gap`` has gone by since the end of this frame."""
    assert settings.max_gap is not None
    return last.stamp + last.end - last.start + settings.max_gap * MS


def _nbytes(row: Row) -> int:
    return row.layout.nbytes if row.layout else 0
