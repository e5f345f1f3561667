"""``load_batches``: reads a folder of batches back."""

import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from beam_dataflow.frames import Batch
from beam_dataflow.transforms.io.folders import Folder

#: The latest version of a folder's layout and fields. Format 2 added tables, video and Parquet,
#: 3 split channels, and 4 empty batches. A folder has the lowest that has what it holds.
FORMAT = 4
LABEL = "format.json"
MANIFEST = "manifest.jsonl"


def load_batches(folder: str | os.PathLike[str]) -> Iterator[tuple[Any, Batch]]:
    """Reads what ``beam-dataflow batch`` wrote, in either format, a little at a time.

    Gives ``(stream, Batch)``, sorted by stream and time. For audio, ``meta`` has ``sample_rate``.
    After ``--channels split``, the stream is ``(path, channel)``.
    """
    source = Folder(os.fspath(folder))
    if not source.exists(MANIFEST) or not source.exists(LABEL):
        raise FileNotFoundError(f"{source.root} holds no finished result of beam-dataflow batch.")
    if (version := json.loads(source.read(LABEL))["format"]) > FORMAT:
        raise ValueError(f"{source.root} has format {version}. Upgrade beam-dataflow to read it.")
    return _batches(source)


def _batches(folder: Folder) -> Iterator[tuple[Any, Batch]]:
    with folder.open(MANIFEST) as manifest:
        for path, lines in itertools.groupby(map(json.loads, manifest), lambda line: line["path"]):
            with folder.open(path) as file:
                for line, data in zip(lines, _arrays(file, path), strict=False):
                    key = (line["stream"], line["channel"]) if "channel" in line else line["stream"]
                    yield key, _batch(line, data.reshape(line["shape"]))


def _arrays(file: Any, path: str) -> Iterator[np.ndarray]:
    if path.endswith(".npy"):
        yield np.load(io.BytesIO(file.read()), allow_pickle=False)
        return
    parquet = pq.ParquetFile(file)
    for group in range(parquet.num_row_groups):
        for cell in parquet.read_row_group(group, ["data"])["data"]:
            yield cell.values.to_numpy(zero_copy_only=False, writable=True)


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
