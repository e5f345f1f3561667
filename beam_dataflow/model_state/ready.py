"""Turns that have come, and wait for enough others to fill a call."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from beam_dataflow.model_state.order import Turn, TurnKind
from beam_dataflow.model_state.queued import Queued
from beam_dataflow.model_state.terms import READY, WAIT, Ledger, Name

_WAIT = b"", WAIT


class Wait(NamedTuple):
    #: The wall clock's time, in µs, at which all turns go however few they are.
    until: int
    #: None of them has an earlier Beam timestamp.
    stamp: int


class Ready:
    """Each stream's turns, in order. The ledger mirrors them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        #: The stream that has waited longest comes first.
        self._turns: dict[bytes, deque[tuple[Name, Turn]]] = {}
        self.wait: Wait | None = None

    @property
    def size(self) -> int:
        turns = (turn for own in self._turns.values() for _, turn in own)
        return sum(len(turn.batch.encoded) for turn in turns if turn.batch)

    def add(self, key: bytes, turn: Turn, until: int) -> None:
        own = self._turns.setdefault(key, deque())
        name = key, READY, own[-1][0][2] + 1 if own else 0
        own.append((name, turn))
        self._ledger[name] = turn.kind.value, turn.stamp, turn.batch and tuple(turn.batch)
        if not self.wait or turn.stamp < self.wait.stamp:
            self.wait = Wait(self.wait.until if self.wait else until, turn.stamp)
            self._ledger[_WAIT] = tuple(self.wait)

    def full_calls(self, size: int) -> Iterator[dict[bytes, list[Turn]]]:
        """Takes a turn of each of so many streams, for as long as there are enough."""
        while len(self._turns) >= size:
            yield {key: self._take(key, 1) for key in list(itertools.islice(self._turns, size))}

    def take_all(self) -> dict[bytes, list[Turn]]:
        return {key: self._take(key, len(own)) for key, own in list(self._turns.items())}

    def forget(self, key: bytes) -> None:
        """Call it before that key's names are loaded again."""
        self._turns.pop(key, None)
        if key == _WAIT[0]:
            self.wait = None

    def load(self, name: Name) -> None:
        """Takes note of something that is in the ledger already. Give the names in order."""
        if name == _WAIT:
            self.wait = Wait(*self._ledger[name])
        else:
            kind, stamp, batch = self._ledger[name]
            turn = Turn(TurnKind(kind), stamp, batch and Queued._make(batch))
            self._turns.setdefault(name[0], deque()).append((name, turn))

    def _take(self, key: bytes, count: int) -> list[Turn]:
        own = self._turns.pop(key)
        taken = [own.popleft() for _ in range(count)]
        for name, _ in taken:
            del self._ledger[name]
        if own:
            self._turns[key] = own
        if not self._turns:
            self.wait = None
            del self._ledger[_WAIT]
        return [turn for _, turn in taken]
