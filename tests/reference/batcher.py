"""The rules that hold for every way to batch: flags, markers, pauses and bad frames."""

from dataclasses import replace
from typing import NamedTuple

import beam_dataflow as df
from tests.reference.items import item_count, rejoined
from tests.reference.reading import order
from tests.reference.terms import EOS, Piece, before


class Cut(NamedTuple):
    """The pieces of one batch, or one marker."""

    pieces: list
    flags: int
    window_start: int | None
    #: The frame that showed the batch to be complete, or None for the end of the input.
    closed_by: Piece | None
    #: The start of its first piece that was not carried over.
    first_new_start: int | None = None
    #: A remainder gives no output, but a live stream gets past it as it does past a batch.
    dropped: bool = False
    #: An empty batch has the frame before it in its pieces.
    is_empty: bool = False


class Batcher:
    """Takes a stream's frames in order. A subclass says where one batch ends and the next begins.

    It has ``arrive`` (close what a frame's start alone closes), ``add`` (put the frame in, or
    return False if it does not match), and ``is_short`` (whether the open batch is a remainder).
    """

    def __init__(self, rules):
        self.rules, self.cuts, self.rejected = rules, [], []
        self.open, self.window_start = [], None
        self.current = None
        #: The last frame that was accepted, and the last one set aside for lying inside it.
        self.previous, self.last_inside = None, None
        #: That of the last piece that was not set aside.
        self.last_meta = None

    def take(self, piece):
        self.current = piece
        self.arrive(piece)
        if piece.is_marker:
            self.apply_flags(piece)
        elif self.is_rival(piece) or self.overlaps(piece):
            self.reject(piece, df.OverlapError)
            if before(piece.end, self.previous.end):
                self.last_inside = piece
        elif self.add(piece):
            self.previous, self.last_inside = piece, None
        else:
            self.reject(piece, df.MismatchError)
        self.current = None

    def finish(self):
        self.close()

    def new_pieces(self):
        return [each for each in self.open if not each.carried]

    def is_owed(self):
        """Whether the open batch has frames, and is not left out."""
        return bool(self.new_pieces())

    def gives(self):
        return self.is_owed()

    def put(self, piece):
        """One that is too much is set aside, and still takes its place."""
        if self.is_too_large_with(piece):
            self.rejected.append((piece.as_frame(), df.InvalidFrameError))
            piece = replace(piece, is_set_aside=True, meta_before=self.last_meta)
        else:
            self.last_meta = piece.meta
        self.open.append(piece)

    def kept(self):
        return [each for each in self.open if not each.is_set_aside]

    def item_total(self):
        return sum(item_count(each, self.rules) for each in self.open)

    def is_rival(self, piece):
        return self.previous and order(self.previous) == order(piece)

    def overlaps(self, piece):
        if not self.previous:
            return False
        lies_inside = not before(self.previous.end, piece.end)
        in_earlier_batch = not self.new_pieces() or self.goes_back(piece)
        if lies_inside and in_earlier_batch:
            return False
        starts_too_early = before(piece.start, self.previous.end - self.rules.max_overlap)
        return starts_too_early or before(piece.end, self.previous.end)

    def goes_back(self, piece):
        """Whether it starts in a part of a split frame that has left already."""
        waiting = self.new_pieces() or self.open
        return waiting and before(piece.start, waiting[0].start)

    def follows_a_pause(self, piece):
        if not (self.rules.max_gap and self.previous):
            return False
        return before(self.pause_start(piece) + self.rules.max_gap, piece.start)

    def pause_start(self, piece):
        if piece.is_marker or not before(piece.end, self.previous.end):
            return self.previous.end
        return self.last_inside.end if self.last_inside else self.previous.start

    def matches(self, piece):
        return not self.kept() or self.form(piece) == self.form(self.kept()[0])

    def form(self, piece):
        def fixed_sizes(tensor):
            return [n if axis != self.rules.batch_dim else 0 for axis, n in enumerate(tensor.shape)]

        return {name: (tensor.dtype, fixed_sizes(tensor)) for name, tensor in piece.tensors.items()}

    def is_too_large_with(self, piece):
        return sum(each.size for each in [*self.kept(), piece]) > self.rules.max_batch_bytes

    def reject(self, piece, error):
        self.rejected.append((piece.as_frame(), error))
        if piece.flags:
            self.apply_flags(piece)

    def apply_flags(self, piece):
        """For a marker, or a frame that was set aside."""
        if self.is_owed():
            self.close_by_flag(piece)
        else:
            self.close()
            self.pass_marker(piece, piece.flags)

    def pass_marker(self, piece, flags):
        self.cuts.append(Cut([piece.as_marker()], flags, None, self.current))

    def close_by_flag(self, piece):
        if not (self.rules.drop_remainder and self.is_short()):
            self.close(piece.flags)
            return
        self.close(dropped=True)
        if piece.flags & EOS:
            self.pass_marker(piece, EOS)

    def close(self, flags=0, dropped=False):
        if self.gives():
            pieces = rejoined(self.open, self.rules)
            start = (self.new_pieces() or pieces)[0].start
            self.cuts.append(Cut(pieces, flags, self.window_start, self.current, start, dropped))
        self.open, self.window_start = [], None
