"""The batches in the Parquet files that a pipeline wrote from ``ToRows``."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_dataflow.frames import Batch, as_result
from beam_dataflow.transforms.io import file_systems
from beam_dataflow.transforms.io.files import FileKind, find, system_path
from beam_dataflow.transforms.io.row_groups import Spill, group_sizes, read_group, rows_of

#: Beam's sink gives its files no extension.
_ANY = FileKind("Parquet", ("",), "Parquet")
_FIELDS = {"stream", "start_time", "end_time", "flags", "mask"}


def row_files(path: str) -> list[str]:
    """Takes a file, a folder, a glob, or the prefix that the sink was given."""
    for pattern in (path, f"{path}-*"):
        found = [each for each in find([pattern], _ANY).paths if not _is_scratch(each, path)]
        if any(map(_is_parquet, found := list(map(system_path, found)))):
            return found
    return []


def _is_parquet(path: str) -> bool:
    with file_systems.open_file(path) as file:
        return file.read(4) == b"PAR1"


def _is_scratch(file: str, path: str) -> bool:
    names = file.replace(os.sep, "/").split("/")[path.replace(os.sep, "/").rstrip("/").count("/") :]
    return file != path and any(name.startswith((".", "_", "beam-temp-")) for name in names[-2:])


class RowFiles:
    """It leaves markers out, as the command does."""

    def __init__(self, paths: list[str]) -> None:
        #: Each row group, and how many batches come before it. The last number is that of all.
        self._groups: list[tuple[str, int]] = []
        self._before = [0]
        for path in paths:
            shapes = _shape_columns(path)
            for group in range(len(group_sizes(path))):
                table = read_group(path, group, shapes)
                may_have_markers = not _has_values(table, shapes).all()
                self._groups.append((path, group))
                count = len(_without_markers((path, group)) if may_have_markers else table)
                self._before.append(self._before[-1] + count)
        self._spill = Spill(_without_markers)

    def __len__(self) -> int:
        return self._before[-1]

    def __iter__(self) -> Iterator[tuple[Any, Batch]]:
        return (_element(row) for group in self._groups for row in rows_of(_without_markers(group)))

    def at(self, index: int) -> tuple[Any, Batch]:
        number = bisect_right(self._before, index) - 1
        return _element(self._spill.row(self._groups[number], index - self._before[number]))


def _shape_columns(path: str) -> list[str]:
    try:
        with file_systems.open_file(path) as file:
            names = pq.read_schema(file).names
    except pa.ArrowInvalid:
        names = []
    shapes = [name for name in names if name.rpartition("_")[2] == "shape"]
    if not (shapes and _FIELDS.issubset(names)):
        raise ValueError(
            f"{path} is no Parquet file with batches from ToRows. Give a glob of only those."
        )
    return shapes


def _has_values(table: pa.Table, columns: list[str]) -> np.ndarray:
    lengths = [table[name].combine_chunks().value_lengths().to_numpy() for name in columns]
    return np.any(lengths, axis=0)


def _without_markers(group: tuple[str, int]) -> pa.Table:
    table = read_group(*group)
    tensors = [name for name in table.column_names if name.rpartition("_")[2] in ("shape", "data")]
    # A model's result of None has no values either, but a marker is an instant with flags.
    start, end, flags = (table[name].to_numpy() for name in ("start_time", "end_time", "flags"))
    is_batch = _has_values(table, tensors) | (start != end) | (flags == 0)
    return table if is_batch.all() else table.filter(is_batch)


def _element(row: pa.RecordBatch) -> tuple[Any, Batch]:
    cells = {name: column[0] for name, column in zip(row.schema.names, row.columns, strict=True)}
    prefixes = [name.removesuffix("shape") for name in cells if name.rpartition("_")[2] == "shape"]
    tensors = {each: _tensor(cells[f"{each}data"], cells[f"{each}shape"]) for each in prefixes}
    data = tensors[""] if "" in tensors else {name[:-1]: each for name, each in tensors.items()}
    times, mask = (cells["start_time"].as_py(), cells["end_time"].as_py()), array_of(cells["mask"])
    batch = Batch(data, *times, flags=cells["flags"].as_py(), mask=mask if len(mask) else None)
    if all(each is None for each in tensors.values()):
        batch.data = None
        as_result(batch)
    return cells["stream"].as_py(), batch


def _tensor(values: pa.ListScalar, shape: pa.ListScalar) -> np.ndarray | None:
    return array_of(values).reshape(shape.as_py()) if len(values) or len(shape) else None


def array_of(cell: pa.ListScalar) -> np.ndarray:
    values = cell.values.to_numpy(zero_copy_only=False, writable=True)
    return np.array(values.tolist()) if values.dtype.hasobject else values
