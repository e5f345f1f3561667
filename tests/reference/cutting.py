"""Deals a stream's frames, in order, into batches: one class for each way to batch."""

from copy import copy
from dataclasses import replace

from tests.reference.batcher import Batcher, Cut
from tests.reference.items import item_count, item_start, split_after, split_at, split_items_at
from tests.reference.terms import SEG, SLACK, before


def cut(pieces, rules, is_live=False):
    """The cuts of a whole stream, and the frames that did not fit their neighbours."""
    if rules.batch_size:
        batcher = Counts(rules)
    elif rules.time_window < 0:
        batcher = Segments(rules)
    elif rules.fill_gaps is not None:
        batcher = FilledWindows(rules)
    elif rules.on_clock and rules.hop:
        batcher = SlidingWindows(rules, is_live)
    elif rules.on_clock:
        batcher = ClockWindows(rules)
    else:
        batcher = StreamWindows(rules)
    for piece in pieces:
        batcher.take(piece)
    batcher.finish()
    return batcher.cuts, batcher.rejected


class Segments(Batcher):
    def arrive(self, piece):
        if self.follows_a_pause(piece):
            self.close(SEG)

    def add(self, piece):
        longest = self.rules.max_duration
        if self.open and longest and before(self.open[0].start + longest, piece.end):
            self.close()
        if not self.matches(piece):
            return False
        if self.is_too_large_with(piece):
            self.close()
        self.open.append(piece)
        if piece.flags:
            self.close_by_flag(piece)
        return True

    def is_short(self):
        return False

    def finish(self):
        self.close(SEG if self.rules.max_gap else 0)


class Counts(Batcher):
    def arrive(self, piece):
        new, timeout = self.new_pieces(), self.rules.timeout
        timed_out = timeout and new and not before(piece.start, new[0].start + timeout)
        if timed_out or self.follows_a_pause(piece):
            self.close_short()

    def overlaps(self, piece):
        return False

    def pause_start(self, piece):
        return self.previous.end

    def add(self, piece):
        if not self.matches(piece):
            return False
        while piece:
            head, tail = split_after(piece, self.rules.batch_size - self.item_total(), self.rules)
            self.put(head)
            if head.flags:
                self.close_by_flag(head)
            elif not self.is_short():
                self.slide()
            piece = tail
        return True

    def slide(self):
        full = self.open
        self.close()
        to_skip = self.rules.slide_stride or self.rules.batch_size
        for each in full:
            _, tail = split_after(each, to_skip, self.rules)
            to_skip -= item_count(each, self.rules)
            if tail:
                self.open.append(replace(tail, carried=True))

    def is_short(self):
        return self.item_total() < self.rules.batch_size

    def close_short(self):
        self.close(dropped=self.rules.drop_remainder)

    def finish(self):
        self.close_short()


class Windows(Batcher):
    """A subclass has ``window_for``, the start of the window of a batch that begins at a time."""

    #: The end of the last window that gave a batch.
    given_until = None

    @property
    def window_end(self):
        return self.window_start + self.rules.time_window

    def add(self, piece):
        while piece:
            self.leave_windows_before(piece.start)
            if self.goes_back(piece):
                self.close_without_carrying()
            if not self.matches(piece):
                return False
            if not self.open:
                self.open_window(piece.start)
            head, tail = self.what_fits(piece)
            if not head or (self.is_too_large_with(head) and not self.rules.resample_to):
                self.next_window()
                continue
            self.put(head)
            if head.flags:
                self.close_by_flag(head)
            while self.is_owed() and self.reaches_the_end():
                self.next_window()
            piece = tail
        return True

    def reaches_the_end(self):
        return not before(self.open[-1].end - self.rules.max_overlap, self.window_end)

    def is_owed(self):
        return super().is_owed() or self.hangs_over(self.given_until)

    def hangs_over(self, time):
        return self.rules.overhangs and time is not None and bool(self.items_from(time))

    def items_from(self, time):
        """Each open frame that has items from then on, and the start of the first of them."""
        tails = [(each, split_items_at(each, time, self.rules)[1]) for each in self.open]
        return [(each, tail.start) for each, tail in tails if tail]

    def goes_back(self, piece):
        return super().goes_back(piece) or (self.open and before(piece.start, self.window_start))

    def close(self, flags=0, dropped=False):
        given_until = self.window_end if self.is_owed() else self.given_until
        super().close(flags, dropped)
        self.given_until = given_until

    def close_without_carrying(self):
        while self.open and self.hangs_over(self.window_end):
            self.next_window()
        self.close()

    def finish(self):
        while self.is_owed():
            self.next_window()

    def close_by_flag(self, piece):
        while self.open:
            trial = copy(self)
            trial.cuts = []
            trial.next_window()
            is_dropped = trial.is_owed() and self.rules.drop_remainder and trial.is_short()
            if not trial.is_owed() or (is_dropped and (self.is_short() or self.can_take_flags())):
                break
            self.next_window()
        super().close_by_flag(piece)

    def can_take_flags(self):
        return True

    def what_fits(self, piece):
        head, tail = split_at(piece, self.window_end, self.rules)
        free_places = self.rules.pad_to - self.item_total()
        if self.rules.pad_to and item_count(head, self.rules) > free_places:
            return split_after(piece, free_places, self.rules)
        return head, tail

    def is_short(self):
        needs_no_padding = self.item_total() == self.rules.pad_to
        return before(self.open[-1].end, self.window_end) and not needs_no_padding

    def leave_windows_before(self, time):
        while self.open and not before(time, self.window_end):
            self.next_window()

    def next_window(self):
        rules, time = self.rules, self.window_start + (self.rules.hop or self.rules.time_window)
        if rules.overhangs:
            tails = self.items_from(time)
        else:
            split = [split_at(each, time, rules)[1] for each in self.open if rules.hop]
            tails = [(tail, tail.start) for tail in split if tail]
        self.close()
        self.open = [replace(tail, carried=True) for tail, _ in tails]
        if self.open:
            first = min(start for _, start in tails)
            if rules.overhangs:
                first = min(first, max(time, self.open[-1].end - rules.max_overlap))
            self.open_window(first, earliest=time)

    def open_window(self, time, earliest=None):
        self.window_start = self.window_for(time)


class ClockWindows(Windows):
    def arrive(self, piece):
        self.leave_windows_before(piece.start)

    def window_for(self, time):
        step = self.rules.hop or self.rules.time_window
        return time + SLACK - (time + SLACK - self.rules.offset) % step

    def overlaps(self, piece):
        if self.previous and not (self.rules.splits and self.rules.hop):
            last_window = self.window_for(self.previous.start)
            if not before(piece.start, last_window + self.rules.time_window):
                return False
        return super().overlaps(piece)

    def apply_flags(self, piece):
        if self.open and before(piece.start, self.window_start):
            self.pass_marker(piece, piece.flags)
        else:
            super().apply_flags(piece)


class SlidingWindows(ClockWindows):
    """It cuts every window that holds a frame. ``is_owed`` tells which are needed at an end."""

    def __init__(self, rules, is_live):
        super().__init__(rules)
        self.is_live = is_live
        #: Since the last flag, the last window that had an item in its first hop.
        self.anchor = None

    def gives(self):
        return bool(self.open)

    def is_owed(self):
        if self.new_pieces() or self.anchor is None:
            return bool(self.new_pieces())
        end = self.anchor + self.rules.time_window
        return any(not before(start, end) for start in self.item_starts())

    def item_starts(self):
        if not (self.rules.splits or self.rules.overhangs):
            return [each.start for each in self.open]
        return [
            item_start(each, index, self.rules)
            for each in self.open
            for index in range(item_count(each, self.rules))
        ]

    def arrive(self, piece):
        while self.open and not before(piece.start, self.window_end):
            if piece.is_sent_as_marker and not self.is_live and not self.is_owed():
                self.open = []
            else:
                self.next_window()

    def open_window(self, time, earliest=None):
        super().open_window(time)
        if earliest is None and self.anchor is not None:
            earliest = self.anchor + self.rules.hop
        while earliest is not None and self.window_start > earliest:
            if not before(time, self.window_end - self.rules.hop):
                break
            self.window_start -= self.rules.hop

    def can_take_flags(self):
        window, hop = self.window_start, self.rules.hop
        return any(not before(t, window) and before(t, window + hop) for t in self.item_starts())

    def close(self, flags=0, dropped=False):
        if self.can_take_flags():
            self.anchor = self.window_start
        super().close(flags, dropped)

    def close_by_flag(self, piece):
        super().close_by_flag(piece)
        self.anchor = None

    def apply_flags(self, piece):
        if not (self.open and before(piece.start, self.window_start)) and not self.is_owed():
            self.open, self.anchor = [], None
        super().apply_flags(piece)

    def finish(self):
        while self.open if self.is_live else self.is_owed():
            self.next_window()


class FilledWindows(ClockWindows):
    #: The last frame, or piece, of the last batch, and that batch's window. A flag clears it.
    silent_since = None

    def is_owed(self):
        return bool(self.open)

    def open_window(self, time, earliest=None):
        super().open_window(time)
        step = self.rules.hop or self.rules.time_window
        while before(time, self.window_end - step) and self.window_start != earliest:
            self.window_start -= step

    def close(self, flags=0, dropped=False):
        if self.open:
            self.silent_since = self.open[-1], self.window_start
        super().close(flags, dropped)

    def leave_windows_before(self, time):
        super().leave_windows_before(time)
        while self.silent_since and not self.open:
            last, window = self.silent_since
            window += self.rules.hop or self.rules.time_window
            has_ended = not before(time, window + self.rules.time_window)
            if not has_ended or not before(window, last.end + self.rules.fill_gaps):
                break
            self.silent_since = last, window
            if not before(window, last.end):
                self.cuts.append(Cut([last], 0, window, self.current, is_empty=True))

    def close_by_flag(self, piece):
        super().close_by_flag(piece)
        self.silent_since = None

    def pass_marker(self, piece, flags):
        super().pass_marker(piece, flags)
        self.silent_since = None


class StreamWindows(Windows):
    def arrive(self, piece):
        if self.follows_a_pause(piece):
            self.close_without_carrying()

    def add(self, piece):
        # A frame that is set aside closes no window, so see first what it would be joined to.
        trial = copy(self)
        trial.cuts = []
        trial.leave_windows_before(piece.start)
        return (trial.goes_back(piece) or trial.matches(piece)) and super().add(piece)

    def window_for(self, time):
        return time
