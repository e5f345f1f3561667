"""A mapping that lives in a shard's log, as a list of its changes.

Only the names stay in memory. Values are read when one is asked for, and when the log has grown to
twice their size and is written afresh. Format 2::

    contents of an entry  in Beam's primitives coding a list of (name, value), where a value is
                          bytes in that coding, or None if it was deleted
"""

from collections.abc import Iterator, MutableMapping
from typing import Any

from beam_dataflow.model_state.terms import Name
from beam_dataflow.transforms.encoding.frame_bytes import primitives
from beam_dataflow.transforms.state.log import CHUNK_BYTES, Log
from beam_dataflow.transforms.state.shard_log import longest_log

#: About what a name takes.
_NAME_BYTES = 40

Encoded = dict[Name, bytes | None]


class LoggedLedger(MutableMapping[Name, Any]):
    """No value may be None."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._sizes: dict[Name, int] = {}
        #: About how many bytes have been written, and not deleted.
        self.size = 0
        #: The log's, counted in the same way.
        self._log_size = 0
        #: What is not written yet. So a value that comes and goes between two writes is free.
        self._changes: dict[Name, Any] = {}
        #: What has been read of the log, and the entries before that.
        self._values: Encoded = {}
        self._unread = log.newest_first()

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
        return primitives.decode(self._written(name))

    def __setitem__(self, name: Name, value: Any) -> None:
        self._changes[name] = value

    def __delitem__(self, name: Name) -> None:
        if name in self._sizes:
            self._changes[name] = None
        else:
            del self._changes[name]

    def catch_up(self, entries: list[bytes], goes_on: bool) -> set[Name]:
        """Takes what ``Log.catch_up`` gave. Returns the names that may have changed."""
        changes: Encoded = {} if goes_on else dict.fromkeys(self._sizes)
        self._log_size *= goes_on
        for entry in map(primitives.decode, entries):
            changes.update(entry)
            self._log_size += sum(_size(value) for _, value in entry)
        self._measure(changes)
        self._values = changes
        return set(changes)

    def write(self) -> None:
        changes: Encoded = {
            name: None if value is None else primitives.encode(value)
            for name, value in self._changes.items()
        }
        self._measure(changes)
        self._log_size += sum(map(_size, changes.values()))
        if self._log_size > longest_log(self.size, 2):
            self._log_size = self.size
            everything: Encoded = {n: changes.get(n) or self._written(n) for n in self._sizes}
            self._log.replace([entry] for entry in _entries(everything))
        else:
            for entry in _entries(changes):
                self._log.add(entry)
        self._changes = {}
        self.forget_values()

    def forget_values(self) -> None:
        self._values, self._unread = {}, self._log.newest_first()

    def _written(self, name: Name) -> bytes | None:
        while name not in self._values:
            for each, value in primitives.decode(next(self._unread)):
                self._values.setdefault(each, value)
        return self._values[name]

    def _measure(self, changes: Encoded) -> None:
        for name, value in changes.items():
            self.size -= self._sizes.pop(name, 0)
            if value is not None:
                self._sizes[name] = _size(value)
                self.size += self._sizes[name]


def _entries(changes: Encoded) -> Iterator[bytes]:
    chunk: list[tuple[Name, bytes | None]] = []
    size = 0
    for count, (name, value) in enumerate(changes.items(), 1):
        chunk.append((name, value))
        size += _size(value)
        if size >= CHUNK_BYTES or count == len(changes):
            yield primitives.encode(chunk)
            chunk, size = [], 0


def _size(value: bytes | None) -> int:
    return _NAME_BYTES + len(value or b"")
