"""Reads single rows of Parquet files, in any order, in little memory.

Parquet can only be decoded a whole row group at a time. So a process copies each group that it
needs into a temporary file, once, in small parts that need no decoding.
"""

import os
import tempfile
import threading
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_dataflow.transforms.io import file_systems

_PART_BYTES = 64 * 2**10


def read_group(path: str, group: int, columns: list[str] | None = None) -> pa.Table:
    with file_systems.open_file(path) as file:
        # Threads would hang in a process that a DataLoader has forked.
        parquet = pq.ParquetFile(file, pre_buffer=False)
        return parquet.read_row_group(group, columns, use_threads=False)


def group_sizes(path: str) -> list[int]:
    with file_systems.open_file(path) as file:
        metadata = pq.read_metadata(file)
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def rows_of(table: pa.Table) -> Iterator[pa.RecordBatch]:
    return (part.slice(at, 1) for part in table.to_batches() for at in range(len(part)))


class Spill:
    """``read`` gives the table of a group's number. A copy or a forked process starts afresh."""

    def __init__(self, read: Callable[[Any], pa.Table]) -> None:
        self._read, self._process = read, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (self._read,)

    def __del__(self) -> None:
        if self._process:
            self._file.close()

    def row(self, group: Any, number: int) -> pa.RecordBatch:
        with _LOCK:
            if self._process != os.getpid():
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                #: For each group: its schema, the rows in each part, and where its parts lie.
                self._groups: dict[Any, tuple[pa.Schema, int, array[int]]] = {}
                self._process = os.getpid()
            schema, rows, edges = self._groups.get(group) or self._copy(group)
            start, stop = edges[number // rows : number // rows + 2]
            self._file.seek(start)
            part = self._file.read(stop - start)
        return pa.ipc.read_record_batch(pa.py_buffer(part), schema).slice(number % rows, 1)

    def _copy(self, group: Any) -> tuple[pa.Schema, int, "array[int]"]:
        table = self._read(group).combine_chunks()
        rows = max(_PART_BYTES * len(table) // max(table.nbytes, 1), 1)
        edges = array("q", [self._file.seek(0, os.SEEK_END)])
        for part in table.to_batches(rows):
            self._file.write(part.serialize())
            edges.append(self._file.tell())
        self._groups[group] = table.schema, rows, edges
        return self._groups[group]


_LOCK = threading.Lock()
