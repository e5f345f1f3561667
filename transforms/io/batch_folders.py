"""``load_batches``: the batches that the command or a pipeline wrote, as a sequence."""

import io
import itertools
import json
import operator
import os
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_dataflow.frames import Batch
from beam_dataflow.transforms.io import file_systems
from beam_dataflow.transforms.io.folders import Folder
from beam_dataflow.transforms.io.row_files import RowFiles, array_of, row_files
from beam_dataflow.transforms.io.row_groups import Spill, group_sizes, read_group

#: The latest version of a folder's layout and fields. Format 2 added tables, video and Parquet,
#: 3 split channels, and 4 empty batches. A folder has the lowest that has what it holds.
FORMAT = 4
LABEL = "format.json"
MANIFEST = "manifest.jsonl"
#: The place of one line of the manifest in so many is kept in memory.
_LINES = 64


def load_batches(folder: str | os.PathLike[str]) -> Sequence[tuple[Any, Batch]]:
    """Opens the result of ``beam-dataflow batch``, or a pipeline's Parquet from ``ToRows``.

    Gives a read-only sequence of ``(stream, Batch)`` that reads as it is asked. It pickles, and is
    a dataset for PyTorch as it stands. The command's batches are sorted by stream and time. For its
    audio, ``meta`` has ``sample_rate``, and after ``--channels split`` the stream is
    ``(path, channel)``. A pipeline's are in the order of its files, without markers.

    Args:
        folder: The command's output folder. Or a pipeline's file, folder or glob, or the prefix
            that its sink was given.
    """
    source = Folder(path := os.fspath(folder))
    if source.exists(LABEL) and source.exists(MANIFEST):
        if (version := json.loads(source.read(LABEL))["format"]) > FORMAT:
            raise ValueError(
                f"{source.root} has format {version}. Upgrade beam-dataflow to read it."
            )
        return _Batches(_Manifest(source))
    files = row_files(source.root if source.is_local else path)
    # A label is that of an unfinished result, or of one in an inner folder.
    if not files or LABEL in map(os.path.basename, files):
        raise FileNotFoundError(
            f"{source.root} holds no finished result of beam-dataflow batch, and no rows of ToRows."
        )
    return _Batches(RowFiles(files))


class _Batches(Sequence[tuple[Any, Batch]]):
    def __init__(self, source: "_Manifest | RowFiles") -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[tuple[Any, Batch]]:
        return iter(self._source)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._source.at(each) for each in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There are {len(self)} batches, and so none with the index {index}.")
        return self._source.at(operator.index(index) % len(self))


class _Manifest:
    """The batches in a folder of the command."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._places, self._count = folder, array("q"), 0
        with folder.open(MANIFEST) as manifest:
            place = 0
            for self._count, line in enumerate(manifest, 1):
                if self._count % _LINES == 1:
                    self._places.append(place)
                place += len(line)
        #: For each Parquet file that has been read, how many rows come before each of its groups.
        self._before: dict[str, list[int]] = {}
        self._spill = Spill(_data_in)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[Any, Batch]]:
        with self._folder.open(MANIFEST) as manifest:
            by_file = itertools.groupby(map(json.loads, manifest), operator.itemgetter("path"))
            for name, lines in by_file:
                yield from map(_element, lines, _arrays(self._folder.path(name)))

    def at(self, index: int) -> tuple[Any, Batch]:
        with self._folder.open(MANIFEST) as manifest:
            manifest.seek(self._places[index // _LINES])
            line = json.loads(next(itertools.islice(manifest, index % _LINES, None)))
        path = self._folder.path(line["path"])
        if "row" not in line:
            return _element(line, next(_arrays(path)))
        if path not in self._before:
            self._before[path] = [0, *itertools.accumulate(group_sizes(path))]
        group = bisect_right(before := self._before[path], line["row"]) - 1
        row = self._spill.row((path, group), line["row"] - before[group])
        return _element(line, array_of(row["data"][0]))


def _data_in(group: tuple[str, int]) -> pa.Table:
    return read_group(*group, ["data"])


def _arrays(path: str) -> Iterator[np.ndarray]:
    if path.endswith(".npy"):
        with file_systems.open_file(path) as file:
            content = file.read()
        yield np.load(io.BytesIO(content), allow_pickle=False)
        return
    for group in range(len(group_sizes(path))):
        yield from map(array_of, _data_in((path, group))["data"])


def _element(line: dict[str, Any], data: np.ndarray) -> tuple[Any, Batch]:
    key = (line["stream"], line["channel"]) if "channel" in line else line["stream"]
    return key, _batch(line, data.reshape(line["shape"]))


def _batch(line: dict[str, Any], data: np.ndarray) -> Batch:
    rate = line.get("sample_rate")
    meta = rate and {"sample_rate": rate}
    times = line["start_time"], line["end_time"]
    batch = Batch(data, *times, flags=line["flags"], meta=meta, mask=mask_of(line))
    if line.get("span"):
        batch.spans = np.array([line["span"]], float)
    elif batch.mask is not None and (samples := re.search(r"/(\d+)-(\d+)\.npy$", line["path"])):
        # The mask tells where the samples are in the array, but not when they were.
        batch.spans = np.array([samples.groups()], float) * 1000 / rate
    return batch


def mask_of(line: dict[str, Any]) -> np.ndarray | None:
    """The mask of the batch that a line of the manifest describes."""
    if "real_items" not in line:
        return None
    mask = np.zeros(line["shape"][0], bool)
    for start, stop in line["real_items"]:
        mask[start:stop] = True
    return mask
