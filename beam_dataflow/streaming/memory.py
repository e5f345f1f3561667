"""A stream's state as objects in memory."""

import dataclasses
import gc
import sys
from types import FunctionType, ModuleType

from beam_dataflow.cutting.pairing import Item
from beam_dataflow.cutting.rows import Row, size_of
from beam_dataflow.streaming.backlog import SHELVES
from beam_dataflow.streaming.nodes import WaitingRoom
from beam_dataflow.streaming.releasing import Header, Store

#: The inbox is sorted again for each batch, so it is emptied onto the shelves at either limit.
INBOX_ROWS = 64
INBOX_BYTES = 2**20


@dataclasses.dataclass(slots=True)
class Meter:
    """The size of all the rows in some stores."""

    size: int = 0


class MemoryStore:
    """A ``Store``."""

    __slots__ = ("_header", "_inbox", "_inbox_size", "_meter", "_shelves")

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._header: Header | None = None
        self._inbox: list[Row] = []
        self._inbox_size = 0
        #: By the shelf's number: the rows that the cutter holds, and the others.
        self._shelves: dict[int, tuple[list[Row], list[Row]]] = {}

    def read_header(self) -> Header | None:
        return self._header

    def inbox_has_room(self, rows: list[Row]) -> bool:
        if len(self._inbox) + len(rows) > INBOX_ROWS:
            return False
        return self._inbox_size + size_of(rows) <= INBOX_BYTES

    def write(self, header: Header, rows: list[Row]) -> None:
        self._header, size = header, size_of(rows)
        self._inbox += rows
        self._inbox_size += size
        self._meter.size += size

    def take_inbox(self) -> list[Row]:
        rows = self._inbox
        self._meter.size -= self._inbox_size
        self._header, self._inbox, self._inbox_size = None, [], 0
        return rows

    def put(self, shelf: int, rows: list[Row], held: bool = False) -> None:
        self._shelves.setdefault(shelf, ([], []))[not held].extend(rows)
        self._meter.size += size_of(rows)

    def take(self, shelf: int) -> tuple[list[Row], list[Row]]:
        held, others = self._shelves.pop(shelf, ([], []))
        self._meter.size -= size_of(held) + size_of(others)
        return held, others

    def copy_to(self, store: Store) -> None:
        """Writes all that it holds into an empty store."""
        if self._header:
            store.write(self._header, self._inbox)
        for shelf, (held, others) in self._shelves.items():
            _put(store, shelf, held, others)

    def move_from(self, store: Store) -> None:
        if header := store.read_header():
            self.write(header, store.take_inbox())
        for shelf in range(SHELVES):
            _put(self, shelf, *store.take(shelf))


class MemoryRoom(WaitingRoom):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter

    def store(self, items: list[Item]) -> None:
        self._meter.size += sum(i.size for i in items) - sum(i.size for i in self.items)
        super().store(items)


def memory_of(root: object) -> int:
    """The bytes of all objects that can be reached from one, short of code."""
    seen: set[int] = set()
    total, found = 0, [root]
    while found:
        new = {id(each): each for each in found if id(each) not in seen}
        seen.update(new)
        data = [o for o in new.values() if not isinstance(o, (type, FunctionType, ModuleType))]
        total += sum(map(sys.getsizeof, data))
        found = gc.get_referents(*data)
    return total


def _put(store: Store, shelf: int, held: list[Row], others: list[Row]) -> None:
    if held:
        store.put(shelf, held, held=True)
    if others:
        store.put(shelf, others)
