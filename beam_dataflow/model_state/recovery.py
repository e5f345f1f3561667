"""A sequence's state, and what is stored so that it can be built again.

That is a snapshot and the batches since. A new snapshot replaces both once the batches outweigh
the old one, so a small state is written each time, a large one now and then, and one that does not
pickle never.

Each state that a sequence goes through has a random *mark*, which is stored with the batch that it
was given. A process that still has an earlier state finds its mark among the stored batches, and
runs only those from there on. The mark of a state that was never committed is not among them.
"""

import os
import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

from beam_dataflow.frames import Frame
from beam_dataflow.model_state.terms import RUN, SEQUENCE, SNAPSHOT, Ledger, Name

#: In place of a state that is yet to be made, or that a failed call may have changed.
LOST: Any = object()


class Sequence:
    def __init__(self, key: bytes, ledger: Ledger) -> None:
        self.key, self._ledger = key, ledger
        self.state = LOST
        #: Its last batch's end_time, seq and meta, and the end of that batch's frames. It has none
        #: until it has had a state.
        self.last: tuple[Any, ...] = ()
        #: Whether its stored batches reach back to its snapshot, or to its start.
        self.is_whole = True
        #: Whether its state has never been rebuilt from less than that.
        self.is_exact = True
        #: The names of those batches, each ending in a number, a mark and a size.
        self._batches: deque[Name] = deque()
        self._batch_bytes = self._snapshot_bytes = 0
        #: That of the state after all of them.
        self._mark = _new_mark()
        #: How many of the newest have yet to be run on ``state``.
        self.missed = 0
        #: How often in a row the state has not been pickled.
        self._refusals = 0

    def load(self, name: Name) -> None:
        """Takes note of something that is in the ledger already. Give the names in order."""
        if name[1] == SEQUENCE:
            self.last, self.is_whole, self._snapshot_bytes, self.is_exact, self._mark = (
                self._ledger[name]
            )
        elif name[1] == RUN:
            self._batches.append(name)
            self._batch_bytes += name[-1]

    def take_state_of(self, old: "Sequence") -> None:
        """Goes on from an earlier copy of this sequence, if the batches since are all stored."""
        mark = old._batches[-old.missed][3] if old.missed else old._mark
        marks = [self._mark, *(name[3] for name in reversed(self._batches))]
        if old.state is not LOST and mark in marks:
            self.state, self.missed, self._refusals = old.state, marks.index(mark), old._refusals

    def saved_state(self) -> Any:
        return pickle.loads(self._ledger[self.key, SNAPSHOT]) if self._snapshot_bytes else LOST

    def saved_batches(self, newest: int | None = None) -> deque[bytes]:
        return deque(self._ledger[name] for name in deque(self._batches, maxlen=newest))

    def go_past(self, batch: Frame) -> None:
        spans: Any = getattr(batch, "spans", ())
        frames_end = float(spans[-1][1]) if len(spans) else batch.end_time
        self.last = batch.end_time, batch.seq, batch.meta, frames_end
        saved = self.is_whole, self._snapshot_bytes, self.is_exact, self._mark
        self._ledger[self.key, SEQUENCE] = self.last, *saved

    def save(self, batch: bytes, dumps: Callable[[Any], bytes], most_bytes: int) -> None:
        """Call it when a batch has changed the state, and ``go_past`` after it."""
        size = self._batch_bytes + len(batch)
        if size < self._snapshot_bytes:
            self._add(batch)
        elif snapshot := self._pickled(dumps, is_urgent=self.is_whole and size > most_bytes):
            self._drop_batches(0)
            self._ledger[self.key, SNAPSHOT] = snapshot
            self._snapshot_bytes, self.is_whole = len(snapshot), True
        else:
            self._add(batch)
            if self._batch_bytes > most_bytes:
                self._drop_batches(most_bytes)
                self._drop_snapshot()
                self.is_whole = False
        self._mark = _new_mark()

    def clear(self) -> None:
        self._drop_batches(0)
        self._drop_snapshot()
        if self.last:
            del self._ledger[self.key, SEQUENCE]

    def _pickled(self, dumps: Callable[[Any], bytes], is_urgent: bool) -> bytes | None:
        """A refusal may cost as much as the state is large, so tries come ever more seldom."""
        self._refusals += 1
        if self._refusals.bit_count() > 1 and not is_urgent:
            return None
        try:
            snapshot = dumps(self.state)
            if not self._snapshot_bytes:
                pickle.loads(snapshot)  # Some objects fail only here.
        except Exception:  # Each library has its own way to refuse.
            return None
        self._refusals = 0
        return snapshot

    def _add(self, batch: bytes) -> None:
        number = self._batches[-1][2] + 1 if self._batches else 0
        name = self.key, RUN, number, self._mark, len(batch)
        self._ledger[name] = batch
        self._batches.append(name)
        self._batch_bytes += len(batch)

    def _drop_batches(self, most_bytes: int) -> None:
        while self._batch_bytes > most_bytes:
            name = self._batches.popleft()
            del self._ledger[name]
            self._batch_bytes -= name[-1]

    def _drop_snapshot(self) -> None:
        if self._snapshot_bytes:
            del self._ledger[self.key, SNAPSHOT]
            self._snapshot_bytes = 0


def _new_mark() -> int:
    return int.from_bytes(os.urandom(7))
