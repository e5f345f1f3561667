"""A batch as a ``.npy`` file and a line of the manifest."""

import io
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from apache_beam.io.filesystems import FileSystems

from beam_dataflow.frames import Batch
from beam_dataflow.pipelines.output.folder import OutputFolder, stream_name
from beam_dataflow.pipelines.output.journal import Record

MANIFEST = "manifest.jsonl"


def write_batch(element: tuple[str, Batch], folder: OutputFolder) -> Iterator[Record]:
    """Writes a batch and gives its line. Doing so twice leaves the same file."""
    stream, batch = element
    if batch.is_marker:
        return
    rate = batch.meta["sample_rate"]
    # Padded batches of one window share their times, but never their samples.
    first, end = (round(time * rate / 1000) for time in (batch.spans[0, 0], batch.spans[-1, 1]))
    path = f"batches/{stream_name(stream)}/{first:012d}-{end:012d}.npy"
    buffer = io.BytesIO()
    np.save(buffer, batch.data, allow_pickle=False)
    folder.write(path, buffer.getvalue())
    record = {
        "stream": stream,
        "start_time": batch.start_time,
        "end_time": batch.end_time,
        "flags": int(batch.flags),
        "shape": list(batch.data.shape),
        "dtype": str(batch.data.dtype),
        "sample_rate": rate,
        "path": path,
    }
    if batch.mask is not None:
        edges = np.flatnonzero(np.diff(batch.mask, prepend=False, append=False))
        record["real_items"] = edges.reshape(-1, 2).tolist()
    yield record


def read_batches(folder: OutputFolder) -> Iterator[tuple[str, Batch]]:
    """Reads a finished result back, one batch at a time."""
    with FileSystems.open(folder.path(MANIFEST)) as manifest:
        for record in map(json.loads, manifest):
            data = np.load(io.BytesIO(folder.read(record["path"])), allow_pickle=False)
            batch = Batch(data, record["start_time"], record["end_time"], flags=record["flags"])
            if "real_items" in record:
                # The mask tells where the samples are in the array, but not when they were.
                samples = PurePosixPath(record["path"]).stem.split("-")
                batch.spans = np.array([samples], float) * 1000 / record["sample_rate"]
                batch.mask = np.zeros(len(data), bool)
                for start, stop in record["real_items"]:
                    batch.mask[start:stop] = True
            yield record["stream"], batch
