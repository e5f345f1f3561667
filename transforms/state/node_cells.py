"""A node's state in Beam: each input's cells, and the batches that wait for a partner.

A DoFn's cells are fixed, so the inputs share those that ``TimeBatch`` has. Each entry begins with
a byte that names its owner: an input, or the index of the waiting batches::

    index, format 2            u8 version, and in Beam's primitives coding: how far the watermark is
                               known to have got, the timer, each waiting item with its number,
                               and the frames seen (format 1 lacks those)
    waiting entry, format 1    u8 version, u64 number (big-endian), the frame coder's bytes
"""

import dataclasses
import functools
import struct
from collections.abc import Sequence

from beam_dataflow.cutting.pairing import Item
from beam_dataflow.frames import Frame
from beam_dataflow.streaming.nodes import WaitingRoom
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.state.bags import Bag, Share, refill
from beam_dataflow.transforms.state.cells import STREAM_BAGS, Cells
from beam_dataflow.transforms.state.runs import primitives
from beam_dataflow.transforms.state.versions import NODE_BATCH, NODE_INDEX

NODE_BAGS = ("waiting", *STREAM_BAGS)
#: The owner of the index. Inputs have the numbers below it.
INDEX = 255
_PREFIX = struct.Struct(">BQ")


def node_cells(bags: Sequence[Bag], inputs: int) -> tuple[list[Cells], "WaitingCells"]:
    """Each input's store and the waiting room, on the bags that ``NODE_BAGS`` names."""
    batches, *shared = bags
    stores = [Cells([Share(bag, input) for bag in shared]) for input in range(inputs)]
    return stores, WaitingCells(Share(shared[0], INDEX), batches)


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Loads a waiting batch."""

    bag: Bag
    number: int

    def __call__(self) -> Frame:
        return _decode(next(e for e in self.bag.read() if _number_of(e) == self.number))


class WaitingCells(WaitingRoom):
    """The index is small, so an item's data is read only when the item goes."""

    def __init__(self, index: Bag, batches: Bag) -> None:
        super().__init__()
        self._index, self._batches = index, batches
        self._encoded = b"".join(self._index.read())
        if self._encoded:
            version = NODE_INDEX.check(self._encoded[0])
            fields = primitives.decode(self._encoded[1:])
            self.passed, self.timer, listed, self.seen = (*fields, {}) if version == 1 else fields
            for number, (input, slot, place, stamp, is_marker, is_next) in listed:
                load = _Stored(batches, number)
                self.items.append(Item(input, slot, place, stamp, is_marker, is_next, load))

    def store(self, items: list[Item]) -> None:
        before, kept = _by_number(self.items), _by_number(items)
        if len(kept) < len(before):
            entries = {_number_of(entry): entry for entry in self._batches.read()}
            for number in before.keys() - kept.keys():
                before[number].load = functools.partial(_decode, entries.pop(number))
            refill(self._batches, list(entries.values()))
        number, listed = max(kept, default=0), []
        for item in items:
            if not isinstance(item.load, _Stored):
                number += 1
                prefix = _PREFIX.pack(NODE_BATCH.version, number)
                self._batches.add(prefix + FrameCoder().encode(item.load()))
                item.load = _Stored(self._batches, number)
            listed.append((item.load.number, _fields(item)))
        encoded = b""
        if self.timer is not None:
            encoded = bytes((NODE_INDEX.version,)) + primitives.encode(
                (self.passed, self.timer, listed, self.seen)
            )
        if encoded != self._encoded:
            refill(self._index, [encoded] if encoded else [])
        self.items, self._encoded = items, encoded


def _number_of(entry: bytes) -> int:
    _, number = _PREFIX.unpack_from(entry)
    return number


def _decode(entry: bytes) -> Frame:
    NODE_BATCH.check(entry[0])
    return FrameCoder().decode(entry[_PREFIX.size :])


def _by_number(items: list[Item]) -> dict[int, Item]:
    return {item.load.number: item for item in items if isinstance(item.load, _Stored)}


def _fields(item: Item) -> tuple[object, ...]:
    return item.input, item.slot, item.place, item.stamp, item.is_marker, item.is_next
