"""Beam's bag state, as the stored formats use it."""

import dataclasses
from collections.abc import Iterable
from typing import Protocol


class Bag(Protocol):
    """Values come back in any order."""

    def read(self) -> Iterable[bytes]: ...
    def add(self, value: bytes) -> None: ...
    def clear(self) -> None: ...


class CachedBag:
    """A bag for one bundle. Beam would ask the runner again for each read; this asks once."""

    __slots__ = ("_bag", "_entries")

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._entries: list[bytes] | None = None

    def read(self) -> list[bytes]:
        if self._entries is None:
            self._entries = list(self._bag.read())
        return self._entries

    def add(self, value: bytes) -> None:
        self._bag.add(value)
        if self._entries is not None:
            self._entries.append(value)

    def clear(self) -> None:
        self._bag.clear()
        self._entries = []


@dataclasses.dataclass(slots=True)
class Meter:
    """The bytes in some bags."""

    size: int = 0


class MemoryBag:
    __slots__ = ("_entries", "_meter")

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._entries: list[bytes] = []

    def read(self) -> list[bytes]:
        return self._entries

    def add(self, value: bytes) -> None:
        self._entries.append(value)
        self._meter.size += len(value)

    def clear(self) -> None:
        self._meter.size -= sum(map(len, self._entries))
        self._entries = []


class Share:
    """One owner's part of a bag: the entries that begin with its byte."""

    def __init__(self, bag: Bag, owner: int) -> None:
        self._bag, self._owner = bag, owner

    def read(self) -> list[bytes]:
        return [entry[1:] for entry in self._bag.read() if entry[0] == self._owner]

    def add(self, value: bytes) -> None:
        self._bag.add(bytes((self._owner,)) + value)

    def clear(self) -> None:
        refill(self._bag, [entry for entry in self._bag.read() if entry[0] != self._owner])


def refill(bag: Bag, entries: Iterable[bytes]) -> None:
    """Replaces what a bag holds."""
    bag.clear()
    for entry in entries:
        bag.add(entry)
