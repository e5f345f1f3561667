"""The batching rules: one state machine that cuts a stream's ordered rows into batches.

It decides from times, flags and layouts. It never touches Beam, a clock or the data's bytes,
except to split a frame.

Theory of operation
-------------------

The cutter is *empty*, or holds one *open* batch, or holds only rows that were
*carried* over from the batch before. Each row is asked three things, in ``_take``:

1. Is it at fault beside the frame before it? Then it is set aside, and only its flags go on.
2. Must the open batch close before it? It may start past the window, or not fit (``_make_way``).
3. Does it close the batch that it joins? It may have a flag, reach the window's end, or
   complete the count.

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
from collections.abc import Sequence
from typing import NamedTuple

from beam_dataflow.cutting import outcomes
from beam_dataflow.cutting.carrying import carried_over, slid
from beam_dataflow.cutting.columns import Columns, Rows, Stretch, extended, in_order
from beam_dataflow.cutting.outcomes import Cut, Outcome, Rejection
from beam_dataflow.cutting.rows import Place, Row, just_after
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
    cut_rows: Rows = dataclasses.field(default_factory=list)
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

    #: The open batch.
    rows: Rows
    _nbytes: int
    _items: int
    _inner_end: int

    def __init__(
        self, settings: Settings, position: Position = Position(), rows: list[Row] | None = None
    ) -> None:
        self._settings = settings
        self._windows = Windows(settings)
        self._by_clock, self._by_segment = self._windows.by_clock, settings.by_segment
        self._size, self._splits = settings.batch_size, settings.splits
        self._overlap = (settings.max_overlap or 0) * MS
        self._longest_gap = settings.max_gap * MS + SLACK if settings.max_gap else NEVER
        self._step = Step()
        self._previous = position.previous
        self._open(list(rows or []), position.window, position.carried)

    @property
    def position(self) -> Position:
        return Position(self._previous, self._window, self._carried)

    @property
    def has_batch(self) -> bool:
        """Whether the open batch has a frame that has not been in a batch yet."""
        return len(self.rows) > self._carried

    def cut_all(self, rows: list[Row], columns: Sequence[Columns] = ()) -> Outcome:
        """Cuts all that the stream has, which may be in any order and have copies."""
        ordered, copies = in_order(rows, columns)
        outcome = self.feed(ordered)
        outcome.counts[outcomes.COPIES] += copies
        outcome.add(self.close().outcome)
        return outcome

    def feed(self, rows: Rows) -> Outcome:
        """Cuts the rows and leaves the last batch open."""
        outcome, index, count = Outcome(), 0, len(rows)
        while index < count:
            self._step.outcome = outcome  # Every step is kept, so all can share it.
            index, _ = self.advance(rows, index)
        self._step.outcome = Outcome()
        return outcome

    def advance(self, rows: Rows, index: int) -> tuple[int, Step | None]:
        """Takes rows from ``index`` on until a batch closes or a marker passes through.

        Returns the index of the first row that it did not take, and the step, if there was one.
        """
        step, count = self._step, len(rows)
        while index < count:
            row = rows[index]
            if self._take(row, rows[index : index + 1]):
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
            elif self._settings.max_gap or self._size:
                self._close_by_silence()
            else:
                self._close()
        self._step = Step()
        return step

    def _take(self, row: Row, alone: Rows) -> bool:
        """Applies the rules to one row. Returns False if it only closed the batch before it.

        ``alone`` has just that row, in the form that it came in.
        """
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
            if self.has_batch and row.end < self.rows[-1].end:
                self._inner_end = max(self._inner_end, row.end)
        if row.layout:
            self._take_frame(row, alone)
        elif row.rank:
            self._take_marker(row)
        if self._step.ended:
            self._step.floor = max(self._step.floor, just_after(row.place))
        return True

    def _take_plain_rows(self, rows: Rows, index: int) -> int:
        """The fast path: takes rows that would simply join the batch, and stops at any other."""
        if not self.has_batch:
            return index
        last, room = self.rows[-1], self._room()
        layout = last.layout
        limit = min(
            len(rows), index + min(room.nbytes // layout.nbytes, room.items // layout.items)
        )
        gaps = -_NO_LIMIT if self._size else -self._overlap, self._longest_gap
        if type(rows) is list:
            stop = _plain_until(rows, index, limit, last, room.until, gaps)
        elif rows.source.layout is layout and rows[index - 1].place == self._previous:
            stop = min(limit, rows.source.plain_until(index, room.until, gaps))
        else:
            return index
        if stop <= index:
            return index
        self.rows = extended(self.rows, rows[index:stop])
        self._nbytes += (stop - index) * layout.nbytes
        self._items += (stop - index) * layout.items
        self._previous = rows[stop - 1].place
        return stop

    def _room(self) -> Room:
        settings, items = self._settings, _NO_LIMIT
        if self._size:
            since = self._window if settings.max_gap or settings.timeout else BEGINNING_OF_TIME
            until, items = self._windows.edge(self._window), self._size - self._items - 1
        elif self._by_segment:
            first = self.rows[0].start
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
        if self._size:
            return None
        start, end = self._previous[:2]
        is_apart = not self.has_batch or self._turns_back(row) or self._follows_a_silence(row)
        if row.end <= end + SLACK and is_apart:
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
            remedy = f"set max_overlap={-(-early // MS)} if these frames overlap by design"
            if self._splits:
                remedy = "use CountBatch, which goes by order alone, if their times only wobble"
            return (
                f"starts {to_millis(early)} ms before the frame before it ends "
                f"({span_text(start, end)}). Give each source its own key, or {remedy}."
            )
        if row.end < end - SLACK:
            return (
                f"ends before the frame before it does ({span_text(start, end)}), which "
                "max_overlap does not allow. Give each source its own key."
            )
        return None

    def _would_open_a_batch(self, row: Row) -> bool:
        if self._follows_a_silence(row):
            return True
        if self._size:
            return False
        if self._turns_back(row):
            return True
        if self._by_segment:
            return self._lasts_too_long(row)
        rows, window = self.rows, self._window
        while rows and row.start >= self._windows.edge(window):
            rows, window = self._carry(rows, window)
        return not rows

    # Closing the open batch ahead of a row.

    def _make_way(self, row: Row) -> bool:
        """Closes the open batch if the row cannot join it. Returns whether that made a step."""
        had_batch = self.has_batch
        while self.rows:
            if self._follows_a_silence(row):
                self._close_by_silence()
            elif row.layout is None:
                break
            elif not self._size and self._turns_back(row):
                self._close(floor=row.place)
                self._open([], 0, 0)
            elif self._settings.time_window > 0 and self._is_past_the_window(row):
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

    def _follows_a_silence(self, row: Row) -> bool:
        """Whether ``max_gap`` or a count's ``timeout`` has gone by before this row."""
        if self._size and self.has_batch and self._is_past_the_window(row):
            return True
        if self._longest_gap == NEVER:
            return False
        last = self.rows[-1]
        if row.layout and row.end < last.end and not (self._size or self._settings.old_rules):
            # It lies inside the last frame, whose end may be wrong and would hide every pause.
            return row.start - max(last.start, self._inner_end) > self._longest_gap
        return row.start - last.end > self._longest_gap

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

    def _take_frame(self, frame: Row, alone: Rows) -> None:
        self._previous = frame.place
        row: Row | None = frame
        while row is not None:
            if not (self.has_batch if self._size else self.rows):
                self._window = self._windows.opened_by(row.start)
            piece, row = self._part_that_fits(row)
            assert piece.layout is not None
            self.rows = extended(self.rows, alone if piece is frame else [filled(piece, frame)])
            self._nbytes += piece.layout.nbytes
            self._items += piece.layout.items
            if piece.rank:
                self._close(piece.flags, piece)
            elif self._is_complete(piece.end - self._overlap):
                self._close()
            if row is not None:
                self._step.outcome.counts[outcomes.EXTRA_PIECES] += 1
                while self._make_way(row):
                    pass

    def _part_that_fits(self, row: Row) -> tuple[Row, Row | None]:
        if not self._splits:
            return row, None
        if self._size:
            return split_after(row, self._size - self._items)
        piece, rest = split_at(row, self._window + self._windows.length)
        assert piece.layout is not None
        pad_to = self._settings.pad_to
        if pad_to and self._items + piece.layout.items > pad_to:
            return split_after(row, pad_to - self._items)
        return piece, rest

    def _is_complete(self, end: int) -> bool:
        """Whether the open batch, which ends then, has all its items or its whole window."""
        if self._size:
            return self._items == self._size
        return end >= self._windows.edge(self._window)

    # Closing.

    def _close_by_time(self) -> None:
        if self._by_clock and self.has_batch:
            self._step.deadline = self._window + self._windows.length - MS
        self._close(floor=(self._windows.edge(self._window),))

    def _close_by_silence(self) -> None:
        settings, last = self._settings, self.rows[-1]
        if self.has_batch:
            first = self.rows[self._carried]
            self._step.deadline = min(gap_deadline(last, settings), timeout_of(first, settings))
        if self._by_segment:
            self._close(FlowFlag.SEG, last)
        else:
            self._close()
        self._open([], 0, 0)  # Nothing is carried across a pause.

    def _close(self, flags: FlowFlag = _NO_FLAGS, by: Row | None = None, floor: Place = ()) -> None:
        """Ends the open batch. ``by`` is the row whose ``flags`` end it."""
        step, rows, window = self._step, self.rows, self._window
        if self.has_batch:
            fresh = rows[self._carried :]
            if self._carried and self._splits and type(rows) is list:
                rows = rejoined(rows)  # Or each hop would leave one more sliver of a frame.
            step.room = step.room or self._room()
            step.ended = True
            step.cut_rows = extended(step.cut_rows, fresh)
            step.floor = max(floor, just_after(self._previous or fresh[-1].place))
            if (by is not None or self._size) and self._is_remainder():
                step.outcome.counts[outcomes.DROPPED] += len(fresh)
                if by is not None and flags & FlowFlag.EOS:
                    self._emit_marker(by, FlowFlag.EOS, window)
            else:
                step.outcome.counts[outcomes.BATCHED] += len(fresh)
                step.outcome.counts[outcomes.BATCHES_OUT] += 1
                step.outcome.cuts.append(Cut(rows, flags, window))
        elif not self._size:
            step.skipped = self._windows.edge(window)
        rows, window = ([], 0) if flags else self._carry(rows, window)
        self._open(rows, window, len(rows))

    def _is_remainder(self) -> bool:
        settings = self._settings
        if not settings.drop_remainder or settings.by_segment or self._items == settings.pad_to:
            return False
        return not self._is_complete(self.rows[-1].end)

    def _emit_marker(self, row: Row, flags: FlowFlag, window: int) -> None:
        self._step.outcome.counts[outcomes.MARKERS_OUT] += 1
        self._step.outcome.cuts.append(Cut([row], flags, window, is_marker=True))

    def _carry(self, rows: Rows, window: int) -> tuple[Rows, int]:
        settings = self._settings
        if settings.slide_stride and self._items == self._size:
            return slid(rows, settings.slide_stride), 0
        if not settings.hop:
            return [], 0
        rows = carried_over(rows, window + self._windows.hop, self._splits)
        return rows, self._windows.opened_by(rows[0].start) if rows else 0

    def _open(self, rows: Rows, window: int, carried: int) -> None:
        self.rows, self._window, self._carried = rows, window, carried
        #: The latest end of the rejected frames that lie inside one of the batch's.
        self._inner_end = BEGINNING_OF_TIME
        if type(rows) is Stretch:
            layout, count = rows.source.layout, len(rows)
            self._nbytes, self._items = count * layout.nbytes, count * layout.items
        else:
            self._nbytes = sum([row.layout.nbytes for row in rows])
            self._items = sum([row.layout.items for row in rows])


def _plain_until(
    rows: list[Row], index: int, limit: int, last: Row, until: int, gaps: tuple[int, int]
) -> int:
    """The first row from ``index`` that does not plainly follow the one before it."""
    layout, start, end, (least, most) = last.layout, last.start, last.end, gaps
    while index < limit:
        row = rows[index]
        row_start, row_end = row.start, row.end
        if row.rank or row.layout is not layout or row_start <= start:
            break
        if not (end <= row_end < until and least <= row_start - end <= most):
            break
        start, end, index = row_start, row_end, index + 1
    return index


def _stamp_at(row: Row, time: int) -> int:
    """The Beam time of a moment in a row's frame, which is stamped at its start."""
    return row.stamp + time - (row.origin or row).start


def gap_deadline(last: Row, settings: Settings) -> int:
    """The Beam time at which ``max_gap`` has gone by since the end of this frame."""
    return _stamp_at(last, last.end) + settings.max_gap * MS if settings.max_gap else NEVER


def timeout_of(first: Row, settings: Settings) -> int:
    """The Beam time at which ``timeout`` has gone by since the start of this frame."""
    return _stamp_at(first, first.start) + settings.timeout * MS if settings.timeout else NEVER


def _nbytes(row: Row) -> int:
    return row.layout.nbytes if row.layout else 0
