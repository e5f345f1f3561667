"""Runs the turns of many streams through a model, in calls that have one batch of each."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.cutting.rule import NO_FLAGS
from beam_dataflow.elements import stream_text
from beam_dataflow.errors import FrameError, InexactStateError, LateFrameError, OverlapError
from beam_dataflow.frames import Batch, Frame, as_result, same_time, with_data
from beam_dataflow.model_state.order import Turn, TurnKind
from beam_dataflow.model_state.queued import Queued
from beam_dataflow.model_state.recovery import LOST, Sequence
from beam_dataflow.model_state.terms import Codec, Ledger, Model, ModelSettings
from beam_dataflow.times import span_text, to_millis

# The names of Beam's counters.
COPIES = "model_batches_duplicate"
LATE = "model_batches_late"
IDLE = "sequences_idle"
REBUILT = "states_rebuilt"
INEXACT = "states_rebuilt_inexactly"

_LOGGER = logging.getLogger(__name__)


class Output(NamedTuple):
    """A result or a marker, or else a batch that is set aside."""

    key: bytes
    frame: Frame
    stamp: int
    error: Exception | None = None


class _Clip(NamedTuple):
    """A batch in a call."""

    sequence: Sequence
    batch: Queued
    stamp: int


class Runner:
    """Has the open sequences of one shard.

    Args:
        ledger: None if no state will ever have to be rebuilt.
        keeps_rejected: Whether to undo a call that raises, and go on.
        timed: Gives the context for a call of so many batches.
    """

    def __init__(
        self,
        model: Model,
        codec: Codec,
        settings: ModelSettings,
        ledger: Ledger | None,
        keeps_rejected: bool,
        timed: Callable[[int], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._model, self._codec, self._settings = model, codec, settings
        self._ledger, self._saves = {} if ledger is None else ledger, ledger is not None
        self._keeps_rejected, self._timed = keeps_rejected, timed
        self._kinds_called = (
            (TurnKind.BATCH, TurnKind.MARKER) if model.takes_markers else (TurnKind.BATCH,)
        )
        self.sequences: dict[bytes, Sequence] = {}
        self.counts = Counts()
        #: Of inexact rebuilds, for the handler. Each has its sequence's last batch.
        self._notices: list[tuple[bytes, Batch, Exception]] = []

    def sequence(self, key: bytes) -> Sequence:
        if key not in self.sequences:
            self.sequences[key] = Sequence(key, self._ledger)
        return self.sequences[key]

    def run(self, turns: dict[bytes, list[Turn]]) -> Iterator[Output]:
        """A stream stays in the calls until it is through, so few states are open at once."""
        streams = deque((key, deque(own)) for key, own in turns.items())
        while streams:
            clips: list[_Clip] = []
            called = []
            while streams and len(clips) < self._settings.batch_size:
                key, own = streams.popleft()
                while own:
                    kind, stamp, batch = turn = own.popleft()
                    if batch and kind in self._kinds_called:
                        clips.append(_Clip(self.sequence(key), batch, stamp))
                        called.append((key, own))
                        break
                    yield from self._go_round(key, turn)
                    yield from self._take_notices(stamp)
            for call in self._calls_of(clips):
                yield from self._call(call)
                yield from self._take_notices(call[0].stamp)
            streams.extendleft(reversed(called))

    def set_aside(
        self, key: bytes, batch: Queued, stamp: int, kind: type[FrameError], reason: str
    ) -> Output:
        what = f"{'marker' if batch.is_marker else 'batch'} {span_text(batch.start, batch.end)}"
        error = kind(f"{stream_text(self._codec.key(key))}: {what} {reason}")
        return Output(key, self._codec.frame(batch.encoded), stamp, error)

    def _calls_of(self, clips: list[_Clip]) -> list[list[_Clip]]:
        """A call that raises costs all its states, so one that cannot be rebuilt goes alone."""
        if not self._keeps_rejected:
            return [clips] if clips else []
        together = [clip for clip in clips if clip.sequence.is_whole]
        alone = [[clip] for clip in clips if not clip.sequence.is_whole]
        return [together, *alone] if together else alone

    def _take_notices(self, stamp: int) -> Iterator[Output]:
        while self._notices:
            key, batch, error = self._notices.pop(0)
            yield Output(key, batch, stamp, error)

    def _go_round(self, key: bytes, turn: Turn) -> Iterator[Output]:
        """For a turn that does not reach the model."""
        kind, stamp, batch = turn
        if batch is None:
            if sequence := self.sequences.get(key):
                self.counts[IDLE] += kind is TurnKind.IDLE and bool(sequence.last)
                final, error = self._finish(sequence)
                if final or error:
                    yield Output(key, final or _after(sequence, None), stamp, error)
        elif kind is TurnKind.COPY:
            self.counts[COPIES] += 1
        elif kind is TurnKind.MARKER:
            yield from self._pass_marker(key, self._codec.frame(batch.encoded), stamp)
        else:
            self.counts[LATE] += kind is not TurnKind.CLASH
            yield self.set_aside(key, batch, stamp, *_refusal(kind, self._settings))

    def _pass_marker(self, key: bytes, marker: Frame, stamp: int) -> Iterator[Output]:
        final, error = None, None
        if marker.flags & self._settings.reset_on and key in self.sequences:
            final, error = self._finish(self.sequences[key])
        if final:
            yield Output(key, final, stamp)
            if same_time(marker.end_time, final.end_time):
                marker.seq = max(marker.seq, final.seq)  # Or it would end the segment too soon.
        yield Output(key, marker, stamp, error)

    def _call(self, clips: list[_Clip]) -> Iterator[Output]:
        sequences = [clip.sequence for clip in clips]
        batches = [self._codec.frame(clip.batch.encoded) for clip in clips]
        try:
            self._rebuild(sequences)
            results = self._step(sequences, batches)
        except Exception as error:
            if not self._keeps_rejected:
                raise
            yield from self._undo(clips, error)
            return
        for clip, batch, result in zip(clips, batches, results, strict=True):
            if self._saves and not clip.batch.flags & self._settings.reset_on:
                clip.sequence.save(
                    clip.batch.encoded, self._codec.pickle, self._settings.max_replay_bytes
                )
            clip.sequence.go_past(batch)
            yield from self._conclude(clip, _result(clip, batch, result), None)

    def _undo(self, clips: list[_Clip], error: Exception) -> Iterator[Output]:
        """Sets aside a batch that has failed alone, or else tries each alone."""
        sequences = [clip.sequence for clip in clips]
        had_state = sequences[0].state is not LOST
        for sequence in sequences:
            sequence.state = LOST
        if len(clips) == 1:
            if had_state:
                sequences[0].go_past(self._codec.frame(clips[0].batch.encoded))
            yield from self._conclude(clips[0], None, error)
            return
        with contextlib.suppress(Exception):  # It will come again, for the stream that has it.
            self._rebuild(sequences)
        for clip in clips:
            yield from self._call([clip])

    def _conclude(
        self, clip: _Clip, result: Batch | None, error: Exception | None
    ) -> Iterator[Output]:
        """Gives a batch's result or its error, and ends the sequence if its flags say so."""
        key, final = clip.sequence.key, None
        if clip.batch.flags & self._settings.reset_on:
            final, failure = self._finish(clip.sequence)
            error = error or failure
        if result is None or error:
            yield Output(key, self._codec.frame(clip.batch.encoded), clip.stamp, error)
        else:
            result.flags = NO_FLAGS if final else result.flags
            yield Output(key, result, clip.stamp)
        if final:
            final.flags = clip.batch.flags
            yield Output(key, final, clip.stamp)

    def _finish(self, sequence: Sequence) -> tuple[Batch | None, Exception | None]:
        """Ends a sequence. Gives its last result if it has one, and what was raised."""
        try:
            if not (sequence.last and self._model.has_finish):
                return None, None
            self._rebuild([sequence])
            result = self._model.finish(sequence.state)
            return None if result is None else _after(sequence, result), None
        except Exception as error:
            if not self._keeps_rejected:
                raise
            return None, error
        finally:
            self.sequences.pop(sequence.key).clear()

    def _step(self, sequences: list[Sequence], batches: list[Frame]) -> list[Any]:
        keys = [self._codec.key(each.key) for each in sequences]
        with self._timed(len(batches)):
            results, states = self._model.step(keys, batches, [each.state for each in sequences])
        for sequence, state in zip(sequences, states, strict=True):
            sequence.state = state
        return results

    def _rebuild(self, sequences: list[Sequence]) -> None:
        """Brings each state up to date. If that raises, all that were not are lost."""
        lost = [each for each in sequences if each.state is LOST]
        behind = [each for each in sequences if each.state is not LOST and each.missed]
        try:
            for each in lost:
                saved = each.saved_state()
                each.state = self._model.start() if saved is LOST else saved
            replays = [(each, each.saved_batches()) for each in lost if each.is_whole]
            replays += [(each, each.saved_batches(each.missed)) for each in behind]
            while replays := [(each, batches) for each, batches in replays if batches]:
                frames = [self._codec.frame(batches.popleft()) for _, batches in replays]
                self._step([each for each, _ in replays], frames)
        except Exception:
            for each in lost + behind:
                each.state = LOST
            raise
        for each in lost + behind:
            each.missed = 0
        for each in lost:
            self.counts[REBUILT] += bool(each.last)
            if not each.is_whole:
                self._replay_the_newest(each)

    def _replay_the_newest(self, sequence: Sequence) -> None:
        for encoded in sequence.saved_batches():
            with contextlib.suppress(Exception):  # A decoder may refuse all before a key frame.
                self._step([sequence], [self._codec.frame(encoded)])
        self.counts[INEXACT] += 1
        sequence.is_exact = False
        error = InexactStateError(
            f"The state of {stream_text(self._codec.key(sequence.key))} does not pickle, and was "
            f"rebuilt from its newest batches only, so its results after {sequence.last[0]} ms may "
            f"differ. Raise max_replay_bytes ({self._settings.max_replay_bytes}), or end sequences "
            "sooner."
        )
        _LOGGER.warning("%s", error)
        if self._keeps_rejected:
            self._notices.append((sequence.key, _after(sequence, None), error))


def _refusal(kind: TurnKind, settings: ModelSettings) -> tuple[type[FrameError], str]:
    if kind is TurnKind.CLASH:
        return OverlapError, (
            "has the times and the seq of another with different data, so their order is "
            "unknown. Give each its own times or seq, and a frame that is split an end_time."
        )
    if kind is TurnKind.STRAY:
        return LateFrameError, (
            "is a stray: its stream has gone on far behind it. Check the producer's clock."
        )
    return LateFrameError, (
        "is late: the model has been run on one that comes after it. Hold the source's "
        f"watermark back, or raise max_delay ({settings.max_delay} ms). A stream that "
        f"starts again recovers after idle_time ({settings.idle_time} ms), or at once under a new "
        "key."
    )


def _result(clip: _Clip, batch: Frame, data: Any) -> Batch:
    result = with_data(batch, data)
    result.is_exact &= clip.sequence.is_exact
    if clip.batch.window_end:  # It may be that of Beam's window, which the result does not keep.
        result.window_end = to_millis(clip.batch.window_end)
    return result


def _after(sequence: Sequence, data: Any) -> Batch:
    """An instant after a sequence's last batch."""
    end_time, seq, meta, frames_end = sequence.last
    batch = Batch(
        data, end_time, flags=NO_FLAGS, seq=seq + 1, meta=meta, is_exact=sequence.is_exact
    )
    if not same_time(frames_end, end_time):
        # After padding, the next sequence may begin in the same window. Later models go by spans.
        batch.spans = np.full((1, 2), frames_end)
        batch.lengths, batch.metas = np.zeros(1, np.int64), [meta]
    return batch if data is None else as_result(batch)
