"""The fast path of a shard: rows that plainly continue their stream are only collected.

They wait in the stream's *tail*, and the stream is given them when anything else happens to it.
Until then the rules could have released nothing, and would have set no earlier timer.

A tail that began while its stream was idle has all of the open batch. On plain clock windows it
therefore also *cuts*: a window that is complete and gapless leaves at once, and the stream's header
is moved past it. Both are exactly what the rules would have done.
"""

import dataclasses

from beam_dataflow.cutting.clock import ClockWindows
from beam_dataflow.cutting.cutter import Progress
from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrame, Position, just_after
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.outcomes import Cut
from beam_dataflow.cutting.rows import Row, frames_of
from beam_dataflow.cutting.rule import NO_FLAGS, Limits, OpenBatch, Rule
from beam_dataflow.streaming.stored import Header
from beam_dataflow.streaming.timers import timer_after, watermark_times
from beam_dataflow.times import MS, NEVER, SLACK

#: Tests switch it off, and must then get the same results.
IS_ON = True
_MOST_ROWS = 1024


@dataclasses.dataclass(slots=True)
class Tail:
    layout: Layout
    #: Those of the last frame before the next row.
    start: int
    end: int
    seq: int
    #: A row must be stamped from the first time up to the second.
    stamped_since: int
    stamped_until: int = NEVER
    longest_gap: int = NEVER
    #: With a row that ends at this time or later, or with more rows, it is *over*: it must be cut
    #: or given to its stream.
    until: int = NEVER
    most_rows: int = _MOST_ROWS
    #: If it began while its stream was idle: the stream's timer since then.
    timer: int | None = None
    rows: list[Row] = dataclasses.field(default_factory=list)
    #: For the shard: the memory that its rows take, and the last call that added one.
    size: int = 0
    call: int = -1

    def within(self, limits: Limits) -> "Tail":
        """Confines it to what may join an open batch."""
        most = limits.nbytes // self.layout.nbytes, limits.items // self.layout.items
        self.until, self.most_rows = limits.until, min(_MOST_ROWS, *most)
        return self

    def add(self, row: Row) -> bool:
        """Takes a row if it comes next, with no flag."""
        _, start, end, seq, rank, stamp, layout, _, _ = row
        # No overlap and no earlier stamp, since either could bring the end of max_gap forward.
        if (
            layout is self.layout
            and not rank
            and 0 <= start - self.end <= self.longest_gap
            and (start > self.start or seq > self.seq)
            and self.stamped_since <= stamp < self.stamped_until
        ):
            self.start, self.end, self.seq = start, end, seq
            self.rows.append(row)
            return True
        return False


def opening_tail(layout: Layout, header: Header, rule: Rule) -> Tail | None:
    """For an idle stream, if its newest frame ended its last batch."""
    last, settings = header.progress.previous, rule.settings
    if not (last and header.is_idle and _is_newest(last, header)) or header.progress.carried:
        return None
    if just_after(last) < header.late_before or settings.max_gap or settings.timeout:
        return None
    tail = Tail(layout, last[0], last[1], last[2], header.furthest.stamp)
    rule.open_window(opened := OpenBatch(NO_FRAMES, given=header.progress.given), tail.end)
    # The frame that opens it has no earlier stamp than the last, and an early timer is safe.
    due = min(rule.closing_at_end(opened).deadline, rule.open_until(tail.stamped_since))
    tail.timer = timer_after(due, settings.max_delay)
    return tail.within(rule.limits(opened))


def tail_after(frame: CheckedFrame, header: Header, rule: Rule) -> Tail | None:
    """For a stream with a batch to come, which has just received this frame."""
    batch, settings, position = header.next_batch, rule.settings, frame.position
    if header.is_idle or not (frame.has_data and _is_newest(position, header)):
        return None
    if position < header.late_before:
        return None
    tail = Tail(frame.layout, frame.start, frame.end, frame.seq, frame.stamp)
    tail.longest_gap = settings.max_gap * MS if settings.max_gap else NEVER
    if batch.bound is None:
        return tail.within(batch.limits) if frame.start >= batch.limits.since else None
    if position < batch.bound:
        return None
    # They queue up behind that batch, for as long as they share this frame's watermark timer.
    if settings.by_clock:
        tail.until = watermark_times([frame.start], settings)[0] + MS
    else:
        tail.stamped_until = watermark_times([frame.stamp], settings)[0] + MS
    return tail


def _is_newest(position: Position, header: Header) -> bool:
    return IS_ON and position == header.furthest.position and not header.furthest.is_ahead


def cut_tail(tail: Tail, header: Header, rule: Rule) -> list[Cut]:
    """Cuts all its complete windows, or none unless all its rows are gapless and fit.

    The rows of the open window stay. The caller works out the header's timer.
    """
    settings, layout, since = rule.settings, tail.layout, header.gapless_from
    is_plain = type(rule) is ClockWindows and not (rule.overlap or settings.resample_to)
    if tail.timer is None or since is None or not is_plain:
        return []
    most = min(
        settings.max_batch_bytes // layout.nbytes, (settings.pad_to or NEVER) // layout.items
    )
    length, windows, first = settings.time_window * MS, [], 0
    for at, (_, start, end, _, _, _, _, _, _) in enumerate(tail.rows):
        if at == first:
            window = rule.window_of(start)
            edge = window + length - SLACK
        if not since <= start <= since + SLACK or not start < min(end, edge) or at - first >= most:
            return []
        since = end
        if end >= edge:
            windows.append((window, tail.rows[first : at + 1]))
            first = at + 1
    del tail.rows[:first]
    cuts = [Cut(frames_of(rows), NO_FLAGS, window) for window, rows in windows]
    for cut in cuts:
        _move_past(cut, header)
    return cuts


def _move_past(cut: Cut, header: Header) -> None:
    last = cut.frames[-1]
    position = last.position
    header.progress = Progress(position, given=cut.window)
    header.late_before = just_after(position)
    header.gapless_from, header.last_batch = last.end, (cut.frames.starts[0], last.end)
    header.last_active = max(header.last_active, *cut.frames.stamps)
    header.furthest.move_to(last)
