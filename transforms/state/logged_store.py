"""A mapping that lives in one of Beam's bags, as a log of its changes.

Only the names stay in memory. Values are read when one is asked for, and when the log has grown to
twice their size and is written afresh. Format 2::

    log entry  u8 version, u64 serial (big-endian), and in Beam's primitives coding a list of
               (name, value), where a value is bytes in that coding, or None if it was deleted

Bags keep no order, so entries are numbered.
"""

import struct
from collections.abc import Iterator, MutableMapping
from typing import Any

from beam_dataflow.sequences.rules import Name
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.frame_bytes import primitives
from beam_dataflow.transforms.state.shard_log import CHUNK_BYTES
from beam_dataflow.transforms.state.versions import SEQUENCES

_ENTRY = struct.Struct(">BQ")
#: About what a name takes.
_NAME_BYTES = 40

Encoded = dict[Name, bytes | None]


class LoggedStore(MutableMapping[Name, Any]):
    """No value may be None. Give it each bundle's ``bag``."""

    def __init__(self, bag: Bag, is_new: bool) -> None:
        self.bag = bag
        self._serial = self._log_bytes = 0
        #: What the log holds, if it has been read since it was last written.
        self._values: Encoded | None = {} if is_new else None
        self._sizes = {name: _size(value) for name, value in self._read().items()}
        #: About how many bytes have been written, and not deleted.
        self.size = sum(self._sizes.values())
        #: What is not written yet. So a value that comes and goes between two writes is free.
        self._changes: dict[Name, Any] = {}

    def __contains__(self, name: Any) -> bool:
        return self._changes[name] is not None if name in self._changes else name in self._sizes

    def __iter__(self) -> Iterator[Name]:
        return filter(self.__contains__, self._sizes | self._changes)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: Name) -> Any:
        if name not in self:
            raise KeyError(name)
        if name in self._changes:
            return self._changes[name]
        return primitives.decode(self._read()[name])

    def __setitem__(self, name: Name, value: Any) -> None:
        self._changes[name] = value

    def __delitem__(self, name: Name) -> None:
        if name in self._sizes:
            self._changes[name] = None
        else:
            del self._changes[name]

    def write(self) -> None:
        changes: Encoded = {}
        for name, value in self._changes.items():
            changes[name] = None if value is None else primitives.encode(value)
            self.size -= self._sizes.pop(name, 0)
            if value is not None:
                self._sizes[name] = _size(changes[name])
                self.size += self._sizes[name]
        if self._log_bytes + sum(map(_size, changes.values())) > 2 * self.size:
            changes = {name: changes.get(name) or self._read()[name] for name in self._sizes}
            self.bag.clear()
            self._serial = self._log_bytes = 0
        self._append(changes)
        self._changes, self._values = {}, None

    def _append(self, changes: Encoded) -> None:
        chunk: list[tuple[Name, bytes | None]] = []
        size = 0
        for count, (name, value) in enumerate(changes.items(), 1):
            chunk.append((name, value))
            size += _size(value)
            if size >= CHUNK_BYTES or count == len(changes):
                self.bag.add(
                    _ENTRY.pack(SEQUENCES.version, self._serial) + primitives.encode(chunk)
                )
                self._serial, self._log_bytes = self._serial + 1, self._log_bytes + size
                chunk, size = [], 0

    def _read(self) -> Encoded:
        if self._values is None:
            log = sorted(self.bag.read())
            values: Encoded = {}
            self._serial, self._log_bytes = len(log), 0
            for entry in log:
                changes = primitives.decode(SEQUENCES.current(entry)[_ENTRY.size :])
                values.update(changes)
                self._log_bytes += sum(_size(value) for _, value in changes)
            self._values = {name: value for name, value in values.items() if value is not None}
        return self._values


def _size(value: bytes | None) -> int:
    return _NAME_BYTES + len(value or b"")
