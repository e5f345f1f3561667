"""A sequence's state, and what is stored so that it can be built again.

That is a snapshot and the batches since. A new snapshot replaces both once the batches outweigh
the old one, so a small state is written each time, a large one now and then, and one that does not
pickle never.
"""

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

from beam_dataflow.frames import Frame
from beam_dataflow.sequences.rules import RUN, SEQUENCE, SNAPSHOT, Name, Store

#: In place of a state that is yet to be made, or that a failed call may have changed.
LOST: Any = object()


class Sequence:
    def __init__(self, key: bytes, store: Store) -> None:
        self.key, self._store = key, store
        self.state = LOST
        #: Its last batch's end_time, seq and meta, and the end of that batch's frames. It has none
        #: until it has had a state.
        self.last: tuple[Any, ...] = ()
        #: Whether its stored batches reach back to its snapshot, or to its start.
        self.is_whole = True
        #: Whether its state has never been rebuilt from less than that.
        self.is_exact = True
        #: The names of those batches, each ending in a number and a size.
        self._batches: deque[Name] = deque()
        self._batch_bytes = self._snapshot_bytes = 0

    def load(self, name: Name) -> None:
        """Takes note of something that is in the store already. Give the names in order."""
        if name[1] == SEQUENCE:
            self.last, self.is_whole, self._snapshot_bytes, self.is_exact = self._store[name]
        elif name[1] == RUN:
            self._batches.append(name)
            self._batch_bytes += name[-1]

    def saved_state(self) -> Any:
        return pickle.loads(self._store[self.key, SNAPSHOT]) if self._snapshot_bytes else LOST

    def saved_batches(self) -> deque[bytes]:
        return deque(self._store[name] for name in self._batches)

    def go_past(self, batch: Frame) -> None:
        spans: Any = getattr(batch, "spans", ())
        frames_end = float(spans[-1][1]) if len(spans) else batch.end_time
        self.last = batch.end_time, batch.seq, batch.meta, frames_end
        saved = self.is_whole, self._snapshot_bytes, self.is_exact
        self._store[self.key, SEQUENCE] = self.last, *saved

    def save(self, batch: bytes, dumps: Callable[[Any], bytes], most_bytes: int) -> None:
        """Call it when a batch has changed the state, and ``go_past`` after it."""
        if self._batch_bytes + len(batch) < self._snapshot_bytes:
            self._add(batch)
        elif snapshot := self._pickled(dumps):
            self._drop_batches(0)
            self._store[self.key, SNAPSHOT] = snapshot
            self._snapshot_bytes, self.is_whole = len(snapshot), True
        else:
            self._add(batch)
            if self._batch_bytes > most_bytes:
                self._drop_batches(most_bytes)
                self._drop_snapshot()
                self.is_whole = False

    def clear(self) -> None:
        self._drop_batches(0)
        self._drop_snapshot()
        if self.last:
            del self._store[self.key, SEQUENCE]

    def _pickled(self, dumps: Callable[[Any], bytes]) -> bytes | None:
        try:
            snapshot = dumps(self.state)
            if not self._snapshot_bytes:
                pickle.loads(snapshot)  # Some objects fail only here.
        except Exception:  # Each library has its own way to refuse.
            return None
        return snapshot

    def _add(self, batch: bytes) -> None:
        name = self.key, RUN, self._batches[-1][2] + 1 if self._batches else 0, len(batch)
        self._store[name] = batch
        self._batches.append(name)
        self._batch_bytes += len(batch)

    def _drop_batches(self, most_bytes: int) -> None:
        while self._batch_bytes > most_bytes:
            name = self._batches.popleft()
            del self._store[name]
            self._batch_bytes -= name[-1]

    def _drop_snapshot(self) -> None:
        if self._snapshot_bytes:
            del self._store[self.key, SNAPSHOT]
            self._snapshot_bytes = 0
