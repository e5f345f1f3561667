"""The cutter: it takes one stream's frames in order, and decides which of them make each batch.

It decides from times, flags and layouts. It never touches Beam or a clock, and the data's bytes
only to split a frame or to look for NaN. Where a batch ends is left to a ``Rule``.

Theory of operation
-------------------

The cutter has one *open batch*, which may be empty or have only frames that were *carried* over
from the batch before. Frames that plainly continue the stream, and stay within the batch's
limits, join it as one slice. Any other frame is asked three things:

1. Does it conflict with the frames before it? Then it is rejected, and only its flags go on.
2. Must the open batch close before it? It may start past the window, or not fit.
3. Does it close the batch that it joins? It may have a flag, reach the window's end, or
   complete the count.

With 10 ms windows, one stream goes like this:

    ============  ==========================================  ===============
    Frame         What happens                                Then
    ============  ==========================================  ===============
    [0, 4)        It opens the window from 0 to 10.           open
    [3, 5)        It overlaps, and is rejected (1).           open
    [4, 10)       It joins, and reaches the window's end (3). [0, 10) is cut
    [10, 14)      It opens the window from 10 to 20.          open
    [21, 25) SEG  It starts past that window (2), ...         [10, 14) is cut
                  ... opens the next, and has a flag (3).     [21, 25) is cut
    ============  ==========================================  ===============

All that is decided from one cut up to the next is a ``Decision``. Bounded input keeps every
decision. Streaming keeps one only when no frame can arrive that would change it.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from beam_dataflow.cutting import bulk, outcomes
from beam_dataflow.cutting.conflicts import find_conflict, overflow
from beam_dataflow.cutting.frame_columns import (
    NO_FRAMES,
    CheckedFrame,
    CheckedFrames,
    Payload,
    Position,
    just_after,
)
from beam_dataflow.cutting.layouts import NO_DATA
from beam_dataflow.cutting.ordering import in_order
from beam_dataflow.cutting.outcomes import Cut, Outcome, Rejection
from beam_dataflow.cutting.rule import Closing, OpenBatch, Rule
from beam_dataflow.cutting.splitting import filled, hollow, rejoined
from beam_dataflow.frames import FlowFlag
from beam_dataflow.times import NEVER

#: Overlapping cuts repeat their columns, so bounded input gets them in portions.
_CUTS_AT_ONCE = 256


class Progress(NamedTuple):
    """With what it holds, this is all that a cutter remembers."""

    #: The last frame that joined a batch.
    previous: Position | None = None
    window: int = 0
    carried: int = 0
    given: int | None = None


class Held(NamedTuple):
    """The frames of a cutter's open batch, and those before it."""

    frames: CheckedFrames = NO_FRAMES
    before: CheckedFrames = NO_FRAMES


@dataclasses.dataclass(slots=True)
class Decision:
    """What was decided from one cut up to the next."""

    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    #: The batches that closed. There are several if a long frame was split.
    closed: list[OpenBatch] = dataclasses.field(default_factory=list)
    #: The frame that closed them, which may belong to the next batch, or a marker that passed.
    closer: CheckedFrame | None = None
    #: Its index in the input.
    closer_index: int = 0
    #: Frames before this position belong in the closed batches, or before them.
    late_before: Position = ()
    #: The Beam time from which the batch is complete, whether or not its closer has arrived.
    deadline: int = NEVER

    def new_frames(self) -> CheckedFrames:
        """Those of the closed batches, less the ones that were carried over."""
        if len(self.closed) == 1 and not self.closed[0].carried:
            return self.closed[0].frames
        frames = CheckedFrames()
        for batch in self.closed:
            frames.extend(batch.frames, batch.carried)
        return frames


class Cutter:
    """Cuts one stream.

    Attributes:
        batch: The open batch.
        taken: How many frames of its input it is done with.
    """

    def __init__(self, rule: Rule, progress: Progress = Progress(), held: Held = Held()) -> None:
        self._rule, self._previous, self._decision = rule, progress.previous, Decision()
        self.batch = OpenBatch.of(held.frames.slice(0), progress.window, progress.carried)
        self.batch.given, self.batch.before = progress.given, held.before

    @property
    def progress(self) -> Progress:
        return Progress(self._previous, self.batch.window, self.batch.carried, self.batch.given)

    @property
    def held(self) -> Held:
        return Held(self.batch.frames.slice(0), self.batch.before)

    def feed(self, frames: CheckedFrames, first: int = 0) -> None:
        """Sets the input: frames in order, without exact copies."""
        self._input, self.taken = frames, first
        self._breaks = self._rule.continuity.breaks(frames)
        #: A frame can only continue one that was accepted.
        self._accepted_last = False

    def cut(self, frames: CheckedFrames, is_all: bool = True) -> Iterator[Outcome]:
        """For bounded input, in any order. Unless that is all, the last batch stays open."""
        frames, copies = in_order(frames)
        self._decision.outcome.counts[outcomes.COPIES] += copies
        self.feed(frames)
        self._bulk_from = 0 if bulk.suits(self._rule) else NEVER
        while True:
            while self.taken >= self._bulk_from and self._take_in_bulk():
                yield self._hand_over().outcome
            if self._take_plain_frames():
                self._take_next_frame()
            elif is_all and self._rule.owes(self.batch):
                self._close(self._rule.closing_at_end(self.batch))
            else:
                break
            if len(self._decision.closed) >= _CUTS_AT_ONCE:
                yield self._hand_over().outcome
        yield self._hand_over().outcome

    def next_decision(self) -> Decision | None:
        """Goes on until a batch closes or a marker passes. None if the input ends first."""
        decision = self._decision
        while self._take_plain_frames():
            index = self.taken
            self._take_next_frame()
            if decision.closed or decision.outcome.cuts:
                decision.closer, decision.closer_index = self._input[index], index
                if self.taken > index:
                    after = just_after(decision.closer.position)
                    decision.late_before = max(decision.late_before, after)
                return self._hand_over()
        return None

    def close(self) -> Decision:
        """Closes the open batch because no more frames will come for it."""
        if self._rule.gives(self.batch):
            self._close(self._rule.closing_at_end(self.batch))
        return self._hand_over()

    def _hand_over(self) -> Decision:
        decision, self._decision = self._decision, Decision()
        return decision

    # Taking frames.

    def _plain_until(self) -> int:
        """The index of the next frame that does not plainly continue the stream."""
        if not self._accepted_last:
            return self.taken
        return self._breaks[bisect_left(self._breaks, self.taken)]

    def _take_plain_frames(self) -> bool:
        """Takes all frames that simply join the batch. Returns whether any frame is left."""
        frames, batch, first, stop = self._input, self.batch, self.taken, self._plain_until()
        if stop > first:
            self._rule.open_window(batch, frames.starts[first])
            layout, limits = frames.payloads[first].layout, self._rule.limits(batch)
            room = max(self._rule.settings.max_batch_bytes - batch.nbytes, 0)
            most = min(room // layout.nbytes, limits.items // layout.items)
            stop = bisect_left(frames.ends, limits.until, first, min(stop, first + most))
        if stop > first:
            batch.frames.extend(frames, first, stop)
            batch.nbytes += (stop - first) * layout.nbytes
            batch.items += (stop - first) * layout.items
            self._previous, self.taken = frames.position(stop - 1), stop
        return self.taken < len(frames.payloads)

    def _take_in_bulk(self) -> bool:
        """Cuts many windows, if the open batch lies in a plain stretch. Returns whether it did."""
        frames, batch, outcome = self._input, self.batch, self._decision.outcome
        stop, first = self._plain_until(), self.taken - len(batch.frames)
        if stop == self.taken or not batch.frames.payloads:
            return False
        if first < self._breaks[bisect_left(self._breaks, self.taken) - 1]:
            return False
        if frames[first] != batch.frames[0]:  # A frame in between was rejected.
            return False
        arguments = range(first, stop), self.taken, batch.window, self._rule, _CUTS_AT_ONCE
        cuts, until = bulk.cut_in_bulk(frames, *arguments)
        if not cuts:
            self._bulk_from = until
            return False
        outcome.cuts += cuts
        outcome.counts[outcomes.BATCHED] += until - first - batch.carried
        outcome.counts[outcomes.BATCHES_OUT] += len(cuts)
        self._previous, self.taken = frames.position(until - 1), until
        last = OpenBatch.of(cuts[-1].frames, cuts[-1].window, 0)
        self.batch = self._rule.next_batch(last, Closing())
        return True

    def _take_next_frame(self) -> None:
        """If the frame only closes the batch before it, it stays the next."""
        frame, rejection = self._input[self.taken], None
        if self._plain_until() == self.taken and frame.has_data:
            rejection = find_conflict(self._rule, self.batch, self._previous, frame)
        if rejection:
            # A rejected frame changes nothing, but its flags act as a marker's would.
            frame = frame._replace(payload=Payload(NO_DATA, b"", frame.payload.meta, rejected=True))
        if self._close_before(frame):
            return
        self.taken, self._accepted_last = self.taken + 1, frame.has_data
        if rejection:
            self._reject(rejection)
        if frame.has_data:
            self._accept(frame)
        elif frame.rank:
            self._take_marker(frame)

    def _reject(self, rejection: Rejection) -> None:
        self._decision.outcome.rejections.append(rejection)
        batch, end = self.batch, rejection.frame.end
        if batch.has_new_frames and end < batch.frames.ends[-1]:
            batch.rejected_until = max(batch.rejected_until, end)

    def _accept(self, frame: CheckedFrame) -> None:
        """Adds the frame to the open batch or, if it is split, to as many as it takes."""
        self._previous = frame.position
        rest: CheckedFrame | None = frame
        while rest:
            batch = self.batch
            self._rule.open_window(batch, rest.start)
            piece, rest = self._rule.fitting_part(batch, rest)
            piece = filled(piece, frame)
            if rejection := overflow(self._rule.settings, batch, piece):
                self._decision.outcome.rejections.append(rejection)
                piece, batch.has_hollow_frames = hollow(piece), True
            batch.frames.append(piece)
            batch.nbytes += piece.layout.nbytes
            batch.items += piece.layout.items
            if piece.rank:
                self._close_at_flags(piece)
            while self._rule.owes(self.batch) and self._rule.is_complete(self.batch):
                self._close(Closing())
            if rest:
                self._decision.outcome.counts[outcomes.EXTRA_PIECES] += 1
                while self._close_before(rest):
                    pass

    def _take_marker(self, marker: CheckedFrame) -> None:
        if not marker.payload.rejected:
            self._decision.outcome.counts[outcomes.MARKERS] += 1
        if not self._rule.lies_ahead_of(self.batch, marker):
            if self._rule.owes(self.batch):
                self._close_at_flags(marker)
                return
            self.batch = OpenBatch()  # Nothing is carried across a flag.
        self._pass_marker(marker, marker.flags, self._rule.window_of(marker.start))

    # Closing.

    def _close_before(self, frame: CheckedFrame) -> bool:
        """Closes the open batch if the frame cannot join it, and returns whether it did."""
        if not (self.batch.frames.payloads or self._rule.gives(self.batch)):
            return False
        if closing := self._rule.closing_before(self.batch, frame):
            self._close(closing)
        return closing is not None

    def _close_at_flags(self, frame: CheckedFrame) -> None:
        """The flags go on the last batch that the open batch's frames give."""
        closing = Closing(frame.flags, carries=False)
        while self._rule.owes(following := self._rule.next_batch(self.batch, Closing())):
            may_be_last = self._rule.may_be_last(self.batch) or self._is_dropped(
                self.batch, closing
            )
            if may_be_last and self._is_dropped(following, closing):
                break
            self._close(Closing())
        batch = self.batch
        self._close(closing)
        # Later steps must still see the stream end.
        if self._is_dropped(batch, closing) and frame.flags & FlowFlag.EOS:
            self._pass_marker(frame, FlowFlag.EOS, batch.window)

    def _close(self, closing: Closing) -> None:
        """Cuts the open batch, unless it is left out, and opens the next."""
        rule, batch, decision = self._rule, self.batch, self._decision
        if rule.gives(batch) and self._previous:
            decision.closed.append(batch)
            decision.late_before = max(closing.late_before, just_after(self._previous))
            decision.deadline = min(decision.deadline, closing.deadline)
            is_dropped = self._is_dropped(batch, closing)
            self._count(closing, is_dropped)
            if (whole := rejoined(batch.frames, batch.carried)) is not batch.frames:
                # Or each hop would leave one more sliver of a long frame.
                batch = dataclasses.replace(batch, frames=whole, carried=0)
            if not is_dropped:
                cut = Cut(rule.contents(batch), closing.flags, batch.window, False, batch.before)
                decision.outcome.cuts.append(cut)
        self.batch = rule.next_batch(batch, closing)

    def _is_dropped(self, batch: OpenBatch, closing: Closing) -> bool:
        return self._rule.settings.drop_remainder and self._rule.is_remainder(batch, closing)

    def _count(self, closing: Closing, is_dropped: bool) -> None:
        counts, batch = self._decision.outcome.counts, self.batch
        new = len(batch.frames) - batch.carried
        if batch.has_hollow_frames:
            new = len(batch.with_data(batch.carried))
        if closing.by_size:
            counts[outcomes.CLOSED_BY_SIZE] += 1
        if is_dropped:
            counts[outcomes.DROPPED] += new
        else:
            counts[outcomes.BATCHED] += new
            counts[outcomes.BATCHES_OUT] += 1

    def _pass_marker(self, frame: CheckedFrame, flags: FlowFlag, window: int) -> None:
        outcome = self._decision.outcome
        outcome.counts[outcomes.MARKERS_OUT] += 1
        outcome.cuts.append(Cut(CheckedFrames.of([frame]), flags, window, is_marker=True))
