"""Streaming: when a batch may leave, which frames are late, and when to wake next.

Theory of operation
-------------------

Frames stay stored, uncut, until their batch leaves, so one that arrives out of order simply sorts
in. To release, the cutter runs from where the last batch left. A decision of that trial is kept if
it is *final*, since the watermark has passed it, or *gapless*, since it goes on from the last
batch with no gap that a frame could fill. At the first decision that is neither, the trial stops
and the rest is stored again. With 10 ms windows, one stream goes like this:

    ==================  ====================================================================
    Event               What happens
    ==================  ====================================================================
    [5, 10) arrives     It would close a batch, but [0, 5) may still come. Timer: 5.
    [0, 5) arrives      It sorts in. The first batch has nothing to go on from, so it waits.
    The timer fires     Final: [0, 10) leaves. Timer: the idle time.
    [10, 15) arrives    It opens a batch, and is stored.
    [15, 20) arrives    Gapless: [10, 20) leaves at once.
    [2, 3) arrives      It comes before a batch that has left, and so is late.
    The timer fires     The stream is idle, and is forgotten.
    ==================  ====================================================================

The caller lets each timer hold the output watermark ``max_delay`` before its own time. A batch is
stamped no earlier than that, or than the frame that released it, and so is never late.
"""

import dataclasses

from beam_dataflow.cutting.cutter import Cutter, Decision, Held
from beam_dataflow.cutting.frame_columns import (
    NO_FRAMES,
    CheckedFrame,
    CheckedFrames,
    Position,
    just_after,
)
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.ordering import in_order
from beam_dataflow.cutting.outcomes import (
    BATCHED,
    BATCHES_OUT,
    COPIES,
    Counts,
    Cut,
    Outcome,
    Rejection,
)
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.errors import LateFrameError
from beam_dataflow.streaming.lateness import (
    ahead_of_stream,
    behind_batch,
    clocks_differ,
    disorder_of,
    furthest_of,
)
from beam_dataflow.streaming.next_batch import UNKNOWN, NextBatch
from beam_dataflow.streaming.pending import Pending, event_times
from beam_dataflow.streaming.stored import Header, Store
from beam_dataflow.streaming.tails import Tail, cut_tail, opening_tail, tail_after
from beam_dataflow.streaming.timers import EMPTY_AT_ONCE, timer_after, watermark_times
from beam_dataflow.streaming.timing import live_stamp
from beam_dataflow.streaming.trial import Trial
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_ALARM, MS, NEVER, SLACK


@dataclasses.dataclass(slots=True)
class Release:
    """What the caller is to do."""

    outcome: Outcome = dataclasses.field(default_factory=Outcome)
    #: The Beam timestamp of each cut's batch.
    stamps: list[int] = dataclasses.field(default_factory=list)
    #: More times at which to call ``wake``: see ``watermark_times``.
    watermark_timers: list[int] = dataclasses.field(default_factory=list)


class Stream:
    """One stream. After each ``receive`` or ``wake``, set a timer for ``timer``."""

    def __init__(self, rule: Rule, store: Store) -> None:
        self._rule, self.settings, self._store = rule, rule.settings, store
        self._begin(store.read_header() or Header())

    def _begin(self, header: Header) -> None:
        self._header, self._is_saved = header, True
        self._pending = Pending(self._store, header.bags, self.settings)

    @property
    def timer(self) -> int | None:
        """When to call ``wake``. None for a stream that has no state."""
        return self._header.timer

    @property
    def next_start(self) -> int:
        """The start of the batch that leaves next, as far as its frames have come."""
        return self._header.next_batch.start

    def receive(self, frames: CheckedFrames, input: int = 0) -> Release:
        """Takes new frames, in any order. Only a node has more inputs than one."""
        self._release, arrival = Release(), furthest_of(frames)
        self._release.outcome.disorder = disorder_of(frames, self._header.furthest)
        frames = self._put_off_a_leap(frames, arrival)
        stored = self._drop_strays(arrival)
        header, frames = self._header, self._in_order(self._without_late(frames))
        header.last_active = max(header.last_active, max(frames.stamps, default=BEGINNING_OF_TIME))
        self._write(self._admit(frames) if stored is None else self._cut(frames + stored), frames)
        return self._release

    def wake(self, now: int) -> Release:
        """Takes note that the watermark has passed ``now``. Safe at any time, and twice."""
        self._release, header = Release(), self._header
        if header.timer is None or now < header.timer:
            return self._release
        inbox = NO_FRAMES if header.is_idle else self._cut(NO_FRAMES, now)
        if header.is_idle and now >= self._next_timer():
            self._store.take_inbox()
            self._pending.take_next()
            self._begin(Header())
        else:
            self._write(inbox, NO_FRAMES)
        return self._release

    def end(self) -> Release:
        """Cuts all that is stored as bounded input is cut at its end, and forgets the stream."""
        release, (held, stored) = Release(), self._take_all()
        for outcome in Cutter(self._rule, self._header.progress, held).cut(stored):
            release.outcome.add(outcome)
        self._begin(Header())
        return release

    # For a shard: see ``tails``.

    def opening_tail(self, layout: Layout) -> Tail | None:
        return opening_tail(layout, self._header, self._rule)

    def tail_after(self, frame: CheckedFrame, input: int = 0) -> Tail | None:
        return tail_after(frame, self._header, self._rule)

    def cut_tail(self, tail: Tail) -> Release | None:
        """Its store is then behind, until the next ``receive``, ``wake`` or ``save``."""
        if not (cuts := cut_tail(tail, self._header, self._rule)):
            return None
        self._header.timer, self._is_saved = self._next_timer(), False
        counts = Counts({BATCHED: sum([len(cut.frames) for cut in cuts]), BATCHES_OUT: len(cuts)})
        return Release(Outcome(cuts, [], counts), [self._stamp(cut, 0) for cut in cuts], [])

    def save(self) -> None:
        if not self._is_saved:
            self._write_header(self._store.take_inbox())

    # Frames that are set aside.

    def _without_late(self, frames: CheckedFrames) -> CheckedFrames:
        header = self._header
        previous = header.progress.previous or ()
        if (min(frames.starts),) > max(header.late_before, header.markers_late_before, previous):
            return frames
        on_time, late = CheckedFrames(), CheckedFrames()
        for frame in frames:
            (late if self._is_late(frame, previous) else on_time).append(frame)
        self._reject(late, behind_batch(header.last_batch, self.settings))
        return on_time

    def _is_late(self, frame: CheckedFrame, previous: Position) -> bool:
        header, origin = self._header, frame.payload.origin
        if origin and frame.position <= previous and origin.end >= previous[1]:
            return True  # It is a copy of a piece that left without moving late_before.
        if not frame.has_data and frame.position < header.markers_late_before:
            return True
        return frame.position < header.late_before

    def _put_off_a_leap(self, frames: CheckedFrames, arrival: CheckedFrame) -> CheckedFrames:
        """Stamps the furthest of the frames ``idle_time`` later, if its time is in doubt.

        It then makes nothing final until that time, or until the stamp of a frame that follows it.
        On the clock a frame waits for its own time anyway.
        """
        furthest = self._header.furthest
        if self.settings.by_clock or furthest.trusts(arrival):
            return frames
        others = CheckedFrames.of([each for each in frames if each.position != arrival.position])
        if others and (second := furthest_of(others)).position > furthest.position:
            furthest.move_to(second)
        if not furthest.doubts(arrival):
            return frames
        stamp = min(arrival.stamp + self.settings.idle_time * MS, LAST_ALARM)
        leaps = [each._replace(stamp=stamp) for each in frames if each.position == arrival.position]
        return others + CheckedFrames.of(leaps)

    def _is_refuted_by(self, arrival: CheckedFrame) -> bool:
        return not self.settings.by_clock and self._header.furthest.is_refuted_by(arrival)

    def _drop_strays(self, arrival: CheckedFrame) -> CheckedFrames | None:
        """If the furthest frame is a stray, this empties the state and returns what is to stay."""
        header, is_late = self._header, arrival.position < self._header.late_before
        patience = (self.settings.idle_time + self.settings.max_delay) * MS
        furthest, is_refuted = header.furthest, self._is_refuted_by(arrival)
        if not is_refuted and (
            not furthest.has_strayed(arrival, is_late, patience) or header.is_idle
        ):
            return None
        held, stored = self._take_all()
        leap, expired = furthest.position, arrival.stamp - patience
        kept, strays = furthest.pull_back(
            self._in_order(stored),
            arrival,
            lambda frame: frame.position < leap if is_refuted else frame.stamp > expired,
        )
        if is_late and not kept and (not strays if is_refuted else header.last_active <= expired):
            # The batch that left was a stray too, so all that the stream knows is wrong.
            strays += held.frames.slice(header.progress.carried)
            self._begin(Header(timer=header.timer))
        else:
            self._pending.hold(held)
        self._reject(strays, ahead_of_stream(arrival))
        return kept

    def _reject(self, frames: CheckedFrames, reason: str) -> None:
        for frame in frames:
            is_hollow = frame.has_data and not frame.layout.nbytes
            if not (frame.payload.rejected or is_hollow):  # Or it has been rejected already.
                fatal = clocks_differ(frame, self._header.furthest, self.settings)
                rejection = Rejection(frame, LateFrameError, reason, fatal)
                self._release.outcome.rejections.append(rejection)

    def _in_order(self, frames: CheckedFrames) -> CheckedFrames:
        frames, copies = in_order(frames)
        if copies:
            self._release.outcome.counts[COPIES] += copies
        return frames

    # Storing new frames, and sparing the cutter where that is safe. Each returns those of the
    # frames that go into the inbox.

    def _admit(self, frames: CheckedFrames) -> CheckedFrames:
        """Stores new, ordered frames. It runs the cutter only if they may release a batch now.

        The invariant: afterwards no batch can leave before ``next_batch.due``, unless more frames
        come. Each way below keeps it, and the cheapest that applies is taken.
        """
        batch = self._header.next_batch
        if batch.has_its_pause_narrowed(frames, self._rule):
            return self._look_past_the_pause(frames)

        all_came_behind = bool(frames) and frames.starts[-1] < batch.last_start
        if batch.absorb(frames, self._rule):  # The summary shows that nothing can leave.
            return frames if self._store.inbox_can_take(frames) else self._empty_inbox(frames)

        if all_came_behind and not self._could_be_gapless(frames.starts[0]):
            # The summary cannot tell, but a stream in reverse order would cut for each frame. Its
            # batch starts with a gap, so only the watermark can release it, and not before it has
            # passed some frame. The cutter can wait for that timer.
            inbox = self._empty_inbox(frames)
            batch.limits, batch.start = UNKNOWN, min(batch.start, frames.starts[0])
            batch.due = min(batch.due, self._pending.earliest(first_bag=0))
            return inbox

        return self._cut(frames)

    def _could_be_gapless(self, start: int) -> bool:
        since = self._header.gapless_from
        return since is not None and min(start, self._header.next_batch.start) <= since + SLACK

    def _look_past_the_pause(self, frames: CheckedFrames) -> CheckedFrames:
        """The frames after the pause may now join the batch, whose own frames need no reading."""
        batch = self._header.next_batch
        frames, later = batch.part(frames)
        inbox = self._empty_inbox(later)
        batch.bound, batch.missing = None, NEVER
        while frames:
            if not batch.absorb(frames, self._rule):
                batch.bound = None
                return self._cut(frames)
            self._put_first(frames)
            frames = self._take_later() if batch.bound is None else NO_FRAMES
        batch.due = min(batch.due, self._pending.earliest())
        return inbox

    def _empty_inbox(self, frames: CheckedFrames) -> CheckedFrames:
        """Moves the inbox, and these frames, into the bags."""
        frames = self._in_order(self._store.take_inbox() + frames)
        joining, later = self._header.next_batch.part(frames)
        self._pending.put_next(joining)
        self._pending.put_later(later)
        return NO_FRAMES

    def _put_first(self, frames: CheckedFrames) -> None:
        """Stores frames that come before all in the later bags."""
        joining, later = self._header.next_batch.part(frames)
        self._pending.put_next(joining)
        self._pending.spread(later, len(joining))

    def _take_all(self) -> tuple[Held, CheckedFrames]:
        held, stored = self._pending.take_next()
        stored += self._store.take_inbox()
        while later := self._pending.take_later():
            stored += later
        return held, stored

    def _take_later(self) -> CheckedFrames:
        return self._in_order(self._pending.take_later())

    # Releasing.

    def _cut(self, arrivals: CheckedFrames, now: int | None = None) -> CheckedFrames:
        """Releases what can leave, and stores the rest. ``now`` is the time of a timer."""
        header, trial = self._header, self._start_trial(arrivals)
        # The output watermark is not past this: the arrivals are on time, or the timer has held it.
        held_at = min(arrivals.stamps, default=BEGINNING_OF_TIME)
        if now is not None and header.timer is not None:
            held_at = header.timer - self.settings.max_delay * MS
        waiting = self._keep_decisions(trial, now, held_at)
        header.progress, header.is_idle = trial.progress, waiting is None
        header.next_batch = self._summary(waiting, trial) if waiting else NextBatch()
        if now is not None and self._release.stamps:
            header.last_active = max(header.last_active, now - self.settings.max_delay * MS)
        self._pending.hold(trial.held)
        if self._store.inbox_can_take(rest := trial.rest):
            return rest
        self._put_first(rest)
        return NO_FRAMES

    def _summary(self, waiting: Decision, trial: Trial) -> NextBatch:
        due = self._final_at(waiting, trial)
        return NextBatch.of(waiting, due, self._header.gapless_from, self._rule)

    def _start_trial(self, arrivals: CheckedFrames) -> Trial:
        frames = self._store.take_inbox() + arrivals
        if self._pending.earliest() != NEVER:  # Some may belong between the later bags' frames.
            frames, later = self._header.next_batch.part(self._in_order(frames))
            self._pending.put_later(later)
        held, stored = self._pending.take_next()
        frames = self._in_order(stored + frames)
        return Trial(self._rule, self._header.progress, held, frames, self._take_later)

    def _keep_decisions(self, trial: Trial, now: int | None, due: int) -> Decision | None:
        """Releases each decision that is final or gapless. Returns the first that is neither.

        ``due`` moves on to the Beam time at which each has fallen due.
        """
        while decision := trial.next_decision():
            final_at = NEVER if now is None else self._final_at(decision, trial)
            is_final = now is not None and now >= self._timer_after(final_at)
            if not is_final and not self._is_gapless(decision):
                break
            if now is None or is_final:
                due = max(due, final_at if is_final else trial.latest_stamp(decision))
            self._release.outcome.add(decision.outcome)
            self._release.stamps += [self._stamp(cut, due) for cut in decision.outcome.cuts]
            self._note_what_is_late(decision, is_final)
            self._note_the_end(decision, is_final)
            trial.keep()
        return decision

    def _stamp(self, cut: Cut, due: int) -> int:
        return live_stamp(cut, self.settings, due)

    def _final_at(self, decision: Decision, trial: Trial) -> int:
        return min(decision.deadline, trial.final_at(decision), self._pending.earliest())

    def _is_gapless(self, decision: Decision) -> bool:
        """Whether its frames, up to the closer, go on from the last batch and from each other."""
        since, closer, overlap = self._header.gapless_from, decision.closer, self._rule.overlap
        if since is None or closer is None:
            return False
        if not (frames := decision.new_frames()):
            return closer.start <= since + SLACK
        gaps = [frames.starts[0] - since - overlap, *frames.gaps()]
        if max(gaps) + overlap > SLACK:
            return False
        # Where a frame starts too early, others may be missing though no gap shows it.
        if min(gaps) + overlap < -SLACK:
            return False
        last = frames[-1]
        if closer == last:
            return True
        if closer.has_data and closer.start > last.start and closer.end < last.end - overlap:
            return False  # It lies inside the last frame, and so may any other.
        return closer.start <= last.end - overlap + SLACK

    def _note_what_is_late(self, decision: Decision, is_final: bool) -> None:
        header, settings = self._header, self.settings
        closer, late_before = decision.closer, decision.late_before
        if closer:
            # A frame's end may be wrong, so its later pieces do not make the frames after it late.
            origin = closer.payload.origin
            is_later_piece = origin is not None and closer.start > origin.start
            late_before = min(late_before, just_after(closer.position))
            if is_later_piece and not is_final:
                late_before = ()
        header.late_before = max(header.late_before, late_before)
        if closer and settings.time_window > 0 and not settings.by_clock:
            # Time does not close such a batch against markers, so any up to here was its own.
            header.markers_late_before = min(closer.position, self._pause_after(decision))

    def _pause_after(self, decision: Decision) -> Position:
        """From here on, ``max_gap`` keeps any marker from the batch."""
        if decision.closed and (frames := decision.closed[-1].frames):
            return (frames.ends[-1] + self._rule.longest_gap + 1,)
        return (NEVER,)

    def _note_the_end(self, decision: Decision, is_final: bool) -> None:
        """Remembers where the stream has got to, so that the next batch can be gapless."""
        header, settings, frames = self._header, self.settings, decision.new_frames()
        cuts = decision.outcome.cuts
        if last := cuts[-1].frames if cuts else frames:
            header.last_batch = last.starts[0], last.ends[-1]
        elif cuts:
            header.last_batch = cuts[-1].window, cuts[-1].window + settings.time_window * MS
        if not frames:
            return
        header.gapless_from = frames.ends[-1] - self._rule.overlap
        if is_final and frames.ends[-1] <= frames.starts[0]:
            header.gapless_from = None  # Frames of one instant go by seq, which shows no gap.
        if (settings.batch_size or settings.gathers) and min(frames.gaps(), default=0) < -SLACK:
            header.gapless_from = None  # Nor do frames that overlap.

    # Timers.

    def _write(self, inbox: CheckedFrames, arrivals: CheckedFrames) -> None:
        """Stores the header, with the timers that the stream now needs."""
        header = self._header
        if arrivals and header.next_batch.bound is not None:
            queued = event_times(header.next_batch.part(arrivals)[1], self.settings)
            self._look_at_watermark(watermark_times(queued, self.settings))
        counts = self._release.outcome.counts
        if counts[BATCHES_OUT] and not counts[BATCHED] and not header.is_idle:  # It is silent.
            due = [header.next_batch.due + MS]
            self._look_at_watermark(watermark_times(due, self.settings, hops=EMPTY_AT_ONCE))
        header.timer = self._next_timer()
        self._write_header(inbox)

    def _write_header(self, inbox: CheckedFrames) -> None:
        self._store.write(self._header, inbox)
        self._is_saved = True

    def _look_at_watermark(self, times: list[int]) -> None:
        for timer in map(self._timer_after, times):
            if timer != self._header.last_watermark_timer:
                self._release.watermark_timers.append(timer)
                self._header.last_watermark_timer = timer

    def _next_timer(self) -> int:
        header, settings = self._header, self.settings
        if not header.is_idle:
            return self._timer_after(header.next_batch.due)
        longest_batch = max(settings.time_window, settings.timeout)
        until = header.last_active + settings.idle_time * MS
        if settings.reach and (last := header.progress.previous):
            # A window may still open that needs its last item.
            end = last[1] if settings.by_clock else header.last_active + last[1] - last[0]
            until = max(until, end + settings.reach * MS)
        if header.bags[0].count:  # It carries frames into a batch that earlier steps may yet fill.
            until = NEVER if settings.lag is None else until + settings.lag * MS
        return self._timer_after(until + longest_batch * MS)

    def _timer_after(self, time: int) -> int:
        return timer_after(time, self.settings.max_delay)
