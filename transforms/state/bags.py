"""Beam's bag state, as the stored formats use it."""

import dataclasses
import itertools
import os
import struct
from collections.abc import Iterable
from typing import Protocol

#: Dataflow stalls on a value of over 80 MB, so a larger value than this is stored in pieces.
PIECE_BYTES = 32 * 2**20
#: A piece begins with a mark that no whole value begins with, its value's random id, and its place.
_PIECE, _MARK = struct.Struct(">2s8sI"), b"\xff\xff"


class Bag(Protocol):
    """Values come back in any order."""

    def read(self) -> Iterable[bytes]: ...
    def add(self, value: bytes) -> None: ...
    def clear(self) -> None: ...


class CachedBag:
    """One of Beam's bags for one bundle. It asks the runner once, and takes values of any size."""

    __slots__ = ("_bag", "_entries")

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._entries: list[bytes] | None = None

    def read(self) -> list[bytes]:
        if self._entries is None:
            self._entries = _put_together(self._bag.read())
        return self._entries

    def add(self, value: bytes) -> None:
        if len(value) <= PIECE_BYTES:
            self._bag.add(value)
        else:
            id = os.urandom(8)
            for place, at in enumerate(range(0, len(value), PIECE_BYTES)):
                self._bag.add(_PIECE.pack(_MARK, id, place) + value[at : at + PIECE_BYTES])
        if self._entries is not None:
            self._entries.append(value)

    def clear(self) -> None:
        self._bag.clear()
        self._entries = []


def _put_together(stored: Iterable[bytes]) -> list[bytes]:
    values: list[bytes] = []
    pieces: list[bytes] = []
    for each in stored:
        (pieces if each.startswith(_MARK) else values).append(each)
    for _, own in itertools.groupby(sorted(pieces), lambda piece: _PIECE.unpack_from(piece)[1]):
        values.append(b"".join(piece[_PIECE.size :] for piece in own))
    return values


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
