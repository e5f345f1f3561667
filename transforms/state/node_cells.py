"""A node's state in Beam: each input's cells, and the batches that wait for a partner.

A DoFn's cells are fixed, so the inputs share those that ``TimeBatch`` has. Each entry begins with
a byte that names its owner: an input, or the index of the waiting batches. Format 1::

    index            u8 version, and in Beam's primitives coding: how far the watermark is known
                     to have got, the timer, and each waiting item with its number
    waiting entry    u8 version, u64 number (big-endian), the batch in the frame coder's bytes
"""

import dataclasses
import struct
from collections.abc import Iterable

from beam_dataflow.cutting.pairing import Item
from beam_dataflow.frames import Frame
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.state.cells import Bag
from beam_dataflow.transforms.state.runs import VERSION, check_version, primitives

#: The owner of the index. Inputs have the numbers below it.
INDEX = 255
_PREFIX = struct.Struct(">BQ")


class SharedBag:
    """A bag that several owners use, for one bundle. It is read from the runner at most once."""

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

    def replace(self, entries: list[bytes]) -> None:
        self._bag.clear()
        self._entries = []
        for entry in entries:
            self.add(entry)


class Share:
    """One owner's part of a shared bag."""

    def __init__(self, bag: SharedBag, owner: int) -> None:
        self._bag, self._owner = bag, owner

    def read(self) -> list[bytes]:
        return [entry[1:] for entry in self._bag.read() if entry[0] == self._owner]

    def add(self, value: bytes) -> None:
        self._bag.add(bytes((self._owner,)) + value)

    def clear(self) -> None:
        self._bag.replace([entry for entry in self._bag.read() if entry[0] != self._owner])


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Loads a waiting batch."""

    bag: SharedBag
    number: int

    def __call__(self) -> Frame:
        prefix = _PREFIX.pack(VERSION, self.number)
        entry = next(entry for entry in self.bag.read() if entry.startswith(prefix))
        frame: Frame = FrameCoder().decode(entry[_PREFIX.size :])
        return frame


class WaitingRoom:
    """The items that wait. The index is small, so their data is read only when one of them goes."""

    def __init__(self, head: SharedBag, batches: SharedBag) -> None:
        self._index, self._batches = Share(head, INDEX), batches
        self.passed: int | None = None
        self.timer: int | None = None
        self.items: list[Item] = []
        self._encoded = b"".join(self._index.read())
        if self._encoded:
            check_version(self._encoded[0], "FlowNode's state")
            self.passed, self.timer, listed = primitives.decode(self._encoded[1:])
            for number, (input, slot, place, stamp, is_marker, is_next) in listed:
                load = _Stored(batches, number)
                self.items.append(Item(input, slot, place, stamp, is_marker, is_next, load))

    def store(self, items: list[Item]) -> None:
        """Keeps these items, ``passed`` and ``timer``. Without a timer, nothing is kept."""
        before, kept = set(_numbers(self.items)), set(_numbers(items))
        if kept != before:
            entries = self._batches.read()
            self._batches.replace([e for e in entries if _PREFIX.unpack_from(e)[1] in kept])
        number, listed = max(kept, default=0), []
        for item in items:
            if not isinstance(item.load, _Stored):
                number += 1
                self._batches.add(_PREFIX.pack(VERSION, number) + FrameCoder().encode(item.load()))
                item.load = _Stored(self._batches, number)
            listed.append((item.load.number, _fields(item)))
        encoded = b""
        if self.timer is not None:
            encoded = bytes((VERSION,)) + primitives.encode((self.passed, self.timer, listed))
        if encoded != self._encoded:
            self._index.clear()
            if encoded:
                self._index.add(encoded)


def _numbers(items: list[Item]) -> Iterable[int]:
    return (item.load.number for item in items if isinstance(item.load, _Stored))


def _fields(item: Item) -> tuple[object, ...]:
    return item.input, item.slot, item.place, item.stamp, item.is_marker, item.is_next
