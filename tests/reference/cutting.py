"""Deals a stream's frames, in order, into batches: one class for each way to batch."""

from copy import copy
from dataclasses import replace

from tests.reference.batcher import Batcher
from tests.reference.items import item_count, split_after, split_at
from tests.reference.terms import SEG, SLACK, before


def cut(pieces, rules):
    """The cuts of a whole stream, and the frames that did not fit their neighbours."""
    if rules.batch_size:
        batcher = Counts(rules)
    elif rules.time_window < 0:
        batcher = Segments(rules)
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
            if self.is_too_large_with(head):
                self.close_short()
                continue
            self.open.append(head)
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

    #: The end of the last window that held the previous frame.
    latest_window_end = None

    @property
    def window_end(self):
        return self.window_start + self.rules.time_window

    def add(self, piece):
        while piece:
            self.leave_windows_before(piece.start)
            if self.goes_back(piece):
                self.close()
            if not self.matches(piece):
                return False
            if not self.open:
                self.open_window(piece.start)
            head, tail = self.what_fits(piece)
            if not head or self.is_too_large_with(head):
                self.next_window()
                continue
            self.open.append(head)
            if head.flags:
                self.close_by_flag(head)
            elif not before(head.end - self.rules.max_overlap, self.window_end):
                self.next_window()
            piece = tail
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
        full, carried_from = self.open, self.window_start + self.rules.hop
        self.close()
        if self.rules.hop:
            tails = [split_at(each, carried_from, self.rules)[1] for each in full]
            self.open = [replace(tail, carried=True) for tail in tails if tail]
        if self.open:
            self.open_window(self.open[0].start)

    def open_window(self, time):
        self.window_start = self.window_for(time)
        self.latest_window_end = self.window_end


class ClockWindows(Windows):
    def arrive(self, piece):
        self.leave_windows_before(piece.start)

    def window_for(self, time):
        step = self.rules.hop or self.rules.time_window
        return time + SLACK - (time + SLACK - self.rules.offset) % step

    def overlaps(self, piece):
        in_later_window = self.previous and not before(piece.start, self.latest_window_end)
        if in_later_window and not (self.rules.splits and self.rules.hop):
            return False
        return super().overlaps(piece)

    def apply_flags(self, piece):
        if self.open and before(piece.start, self.window_start):
            self.pass_marker(piece, piece.flags)
        else:
            super().apply_flags(piece)


class StreamWindows(Windows):
    def arrive(self, piece):
        if self.follows_a_pause(piece):
            self.close()

    def add(self, piece):
        # A frame that is set aside closes no window, so see first what it would be joined to.
        trial = copy(self)
        trial.cuts = []
        trial.leave_windows_before(piece.start)
        return (trial.goes_back(piece) or trial.matches(piece)) and super().add(piece)

    def window_for(self, time):
        return time
