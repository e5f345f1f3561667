"""A node's state in Beam: each input's stream, and the batches that wait for a partner.

A DoFn's bags are fixed, so the inputs share those that ``TimeBatch`` has. Each entry begins with
a byte that names its owner: an input, or the index of the waiting batches::

    index, format 3            u8 version, and in Beam's primitives coding: how far the watermark is
                               known to have got, the timer, each waiting batch with its number,
                               the frames seen, the times that have had a pair, and what is parked
    waiting entry, format 1    u8 version, u64 number (big-endian), the frame coder's bytes
"""

import dataclasses
import functools
import struct
from collections.abc import Sequence

from beam_dataflow.frames import Frame
from beam_dataflow.pairing.matching import InputBatch
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.encoding.frame_bytes import primitives
from beam_dataflow.transforms.encoding.versions import NODE_BATCH, NODE_INDEX
from beam_dataflow.transforms.state.bags import Bag, Share, refill
from beam_dataflow.transforms.state.parked import PARKING_BAGS, Parked
from beam_dataflow.transforms.state.stream_state import STREAM_BAGS, StreamStore

#: A shard's snapshot numbers them in this order.
NODE_BAGS = ("waiting", *STREAM_BAGS, *PARKING_BAGS)
#: The owner of the index. Inputs have the numbers below it.
INDEX = 255
_PREFIX = struct.Struct(">BQ")


def node_stores(bags: Sequence[Bag], inputs: int) -> tuple[list[StreamStore], "WaitingStore"]:
    """Each input's store and the waiting batches, on the bags that ``NODE_BAGS`` names."""
    batches, *shared = bags[: -len(PARKING_BAGS)]
    stores = [StreamStore([Share(bag, input) for bag in shared]) for input in range(inputs)]
    return stores, WaitingStore(Share(shared[0], INDEX), batches, bags[-len(PARKING_BAGS) :])


@dataclasses.dataclass(frozen=True)
class _Stored:
    """Loads a waiting batch."""

    bag: Bag
    number: int

    def __call__(self) -> Frame:
        return _decode(next(e for e in self.bag.read() if _number_of(e) == self.number))


class WaitingStore:
    """The index is small, so a batch's data is read only when the batch goes."""

    def __init__(self, index: Bag, batches: Bag, parking: Sequence[Bag]) -> None:
        self.batches: list[InputBatch] = []
        self.seen: dict[bytes, int] = {}
        self.paired: list[int] = []
        self.passed: int | None = None
        self.timer: int | None = None
        self._index, self._batches = index, batches
        self._encoded = b"".join(self._index.read())
        parked = None
        if self._encoded:
            fields = primitives.decode(NODE_INDEX.current(self._encoded)[1:])
            self.passed, self.timer, listed, self.seen, self.paired, parked = fields
            self.batches = [InputBatch.of(plain, _Stored(batches, n)) for n, plain in listed]
        self.parked = Parked(parking, parked)

    def store(self, batches: list[InputBatch]) -> None:
        before, kept = _by_number(self.batches), _by_number(batches)
        if len(kept) < len(before):
            entries = {_number_of(entry): entry for entry in self._batches.read()}
            for number in before.keys() - kept.keys():
                before[number].load = functools.partial(_decode, entries.pop(number))
            refill(self._batches, list(entries.values()))
        number, listed = max(kept, default=0), []
        for batch in batches:
            if not isinstance(batch.load, _Stored):
                number += 1
                prefix = _PREFIX.pack(NODE_BATCH.version, number)
                self._batches.add(prefix + FrameCoder().encode(batch.load()))
                batch.load = _Stored(self._batches, number)
            listed.append((batch.load.number, batch.plain()))
        encoded = b""
        if self.timer is not None:
            encoded = bytes((NODE_INDEX.version,)) + primitives.encode(
                (self.passed, self.timer, listed, self.seen, self.paired, self.parked.plain())
            )
        if encoded != self._encoded:
            refill(self._index, [encoded] if encoded else [])
        self.batches, self._encoded = batches, encoded


def _number_of(entry: bytes) -> int:
    _, number = _PREFIX.unpack_from(entry)
    return number


def _decode(entry: bytes) -> Frame:
    NODE_BATCH.check(entry[0])
    return FrameCoder().decode(entry[_PREFIX.size :])


def _by_number(batches: list[InputBatch]) -> dict[int, InputBatch]:
    return {batch.load.number: batch for batch in batches if isinstance(batch.load, _Stored)}
