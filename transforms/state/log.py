"""A shard's log in Beam's state, from which any process can bring its own copy up to date.

    log entry  u8 version, u64 serial (big-endian), 8 random bytes of its bundle, the contents

Bags keep no order, so entries are numbered. A copy knows the start of the last entry that it has
seen. If the log has that very entry, the bundle that wrote it was committed, and the copy lacks
only the later entries.

A bag can only be read whole. So entries go into a *recent* bag, and a process that has to read them
moves most into an *old* one. A log that stays with one process never has old entries.
"""

import os
import struct
from collections.abc import Iterable, Iterator

from beam_dataflow.transforms.encoding.versions import Format
from beam_dataflow.transforms.state.bags import Bag, CachedBag, refill

#: So many entries stay in the recent bag. A copy that is further behind reads both.
RECENT_ENTRIES = 128
#: What is written at once is cut into entries of about this size.
CHUNK_BYTES = 4 * 2**20

_START = struct.Struct(">BQ8s")


class Log:
    """Use it between ``open`` and ``close``."""

    def __init__(self, format: Format) -> None:
        self._format = format
        #: The start of the last entry that was read or written, and the next one's serial.
        self._last, self._serial = b"", 0
        self._has_old = False
        #: The bytes of all entries.
        self.size = 0

    def open(self, recent: Bag, old: Bag) -> None:
        self._recent, self._old, self._bundle = CachedBag(recent), CachedBag(old), os.urandom(8)

    def close(self) -> None:
        del self._recent, self._old

    def catch_up(self) -> tuple[list[bytes], bool]:
        """Gives the contents of the entries after the last that it has seen, and True.

        If that entry is not in the log, it gives those of all entries, and False.
        """
        entries = recent = self._read(self._recent)
        self._has_old = bool(recent and _serial_of(recent[0]))
        if self._has_old and self._serial <= _serial_of(recent[0]):
            entries = self._read(self._old) + recent
        seen = self._serial - _serial_of(entries[0]) if entries else 0
        goes_on = 0 < seen <= len(entries) and entries[seen - 1].startswith(self._last)
        if goes_on:
            entries = entries[seen:]
        else:
            self.size = self._serial = 0
            entries = self._read(self._old) + recent if self._has_old else recent
        for entry in entries:
            self._note(entry)
        self._move_to_old(recent)
        return [entry[_START.size :] for entry in entries], goes_on

    def newest_first(self) -> Iterator[bytes]:
        """The contents of all entries. The old ones are read only if they are reached."""
        for bag in [self._recent, self._old][: 1 + self._has_old]:
            yield from (entry[_START.size :] for entry in reversed(self._read(bag)))

    def add(self, *contents: bytes) -> None:
        start = _START.pack(self._format.version, self._serial, self._bundle)
        self._recent.add(entry := b"".join((start, *contents)))
        self._note(entry)

    def replace(self, entries: Iterable[Iterable[bytes]]) -> None:
        self._recent.clear()
        if self._has_old:
            self._old.clear()
        self._last, self._serial, self._has_old, self.size = b"", 0, False, 0
        for contents in entries:
            self.add(*contents)

    def _read(self, bag: Bag) -> list[bytes]:
        return sorted(map(self._format.current, bag.read()))

    def _note(self, entry: bytes) -> None:
        self._last = entry[: _START.size]
        self._serial += 1
        self.size += len(entry)

    def _move_to_old(self, recent: list[bytes]) -> None:
        """Those that stay are written again, so it waits until the others outweigh them."""
        old, staying = recent[:-RECENT_ENTRIES], recent[-RECENT_ENTRIES:]
        if sum(map(len, old)) > sum(map(len, staying)):
            for entry in old:
                self._old.add(entry)
            refill(self._recent, staying)
            self._has_old = True


def _serial_of(entry: bytes) -> int:
    _, serial, _ = _START.unpack_from(entry)
    return serial
