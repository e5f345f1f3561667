"""Batches as files and lines of the manifest: a ``.npy`` for each, or rows of Parquet."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_dataflow.frames import Batch
from beam_dataflow.pipelines.output.folder import OutputFolder, stream_name
from beam_dataflow.pipelines.output.journal import Record, stream_fields
from beam_dataflow.times import MS, to_micros
from beam_dataflow.transforms.io.batch_folders import mask_of

#: About how much data goes into a Parquet file, and into each of its row groups.
FILE_BYTES = 512 * 2**20
GROUP_BYTES = 12 * 2**20


def write_batch(
    element: tuple[Any, Batch], folder: OutputFolder, as_npy: bool = True, window: Any = None
) -> Iterator[Record]:
    """Writes a batch and gives its line. Doing so twice leaves the same file.

    For Parquet the line carries the data, which ``write_parquet`` takes out once the run is over.
    ``window`` is a start in ms, or None: Beam 2.69 fails on that default beside a precise type.
    """
    key, batch = element
    if batch.is_marker:
        return
    record, meta = stream_fields(key), batch.meta or {}
    inner = record.get("channel")
    name = stream_name(record["stream"]) + ("" if inner is None else f"/{inner}")
    record |= {
        "start_time": batch.start_time,
        "end_time": batch.end_time,
        "flags": int(batch.flags),
        "shape": list(batch.data.shape),
        "dtype": str(batch.data.dtype),
        **meta,
        "path": f"batches/{name}/{'' if window is None else f'{window}+'}{_name(batch)}.npy",
    }
    if window is not None:
        span = [batch.spans[0, 0], batch.spans[-1, 1]] if len(batch.spans) else None
        record |= {"window_start": window, "span": span}
    if batch.mask is not None:
        edges = np.flatnonzero(np.diff(batch.mask, prepend=False, append=False))
        record["real_items"] = edges.reshape(-1, 2).tolist()
    if as_npy:
        np.save(buffer := io.BytesIO(), batch.data, allow_pickle=False)
        folder.write(record["path"], buffer.getvalue())
    else:
        record["data"] = batch.data.tobytes()
    yield record


def write_in_window(
    element: tuple[Any, Batch], folder: OutputFolder, as_npy: bool, own: Any = beam.DoFn.WindowParam
) -> Iterator[Record]:
    """With ``fill_gaps``, only their windows tell some batches apart."""
    return write_batch(element, folder, as_npy, own.start.micros // MS)


def _name(batch: Batch) -> str:
    """Padded batches of one window share their times, but never their first frame."""
    if not len(batch.spans):
        return "empty"
    if "sample_rate" not in (batch.meta or {}):
        return f"{to_micros(batch.spans[0, 0])}_{batch.seq}"
    times, rate = (batch.spans[0, 0], batch.spans[-1, 1]), batch.meta["sample_rate"]
    return "-".join(f"{round(time * rate / 1000):012d}" for time in times)


def write_parquet(folder: OutputFolder, records: Iterable[Record]) -> Iterator[Record]:
    """Moves the records' data into a few files, and gives their lines."""
    files = itertools.groupby(
        _by_size(records, FILE_BYTES), lambda each: (each[0], each[1]["dtype"])
    )
    for number, (_, numbered) in enumerate(files):
        path, writer, row = f"batches/part-{number:05d}.parquet", None, itertools.count()
        groups = itertools.groupby(
            _by_size((r for _, r in numbered), GROUP_BYTES), lambda each: each[0]
        )
        with folder.writing(path) as file:
            for _, group in groups:
                table = _table(lines := [record for _, record in group])
                writer = writer or pq.ParquetWriter(file, table.schema)
                writer.write_table(table)
                for line in lines:
                    del line["data"]
                    yield line | {"path": path, "row": next(row)}
            assert writer
            writer.close()


def _by_size(records: Iterable[Record], size: int) -> Iterator[tuple[int, Record]]:
    """Gives each record the number of its portion."""
    total = 0
    for record in records:
        added = len(record["data"]) + 500
        yield total // size, record
        total += added


def _table(lines: list[Record]) -> pa.Table:
    kinds = {"stream": pa.string(), "start_time": pa.float64(), "end_time": pa.float64()}
    kinds |= {"flags": pa.int64(), "shape": pa.list_(pa.int64())}
    columns = {name: pa.array([line[name] for line in lines], kind) for name, kind in kinds.items()}
    arrays = [np.frombuffer(line["data"], line["dtype"]) for line in lines]
    columns["data"] = pa.array(arrays)
    masks: list[Any] = [[] if (mask := mask_of(line)) is None else mask for line in lines]
    columns["mask"] = pa.array(masks, pa.list_(pa.bool_()))
    for name in ("sample_rate", "channel", "window_start"):
        if name in lines[0]:
            columns[name] = pa.array([line[name] for line in lines])
    return pa.table(columns)
