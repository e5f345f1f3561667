"""``ReadTable``: files of tables as bounded streams of blocks."""

from typing import Any

import apache_beam as beam

from beam_dataflow.tables.choice import Choice
from beam_dataflow.transforms.io.files import TABLES, Inputs, as_patterns, find
from beam_dataflow.transforms.io.table_files import read_tables, tried_on
from beam_dataflow.transforms.steps.rejecting import RejectingTransform


class ReadTable(RejectingTransform):
    """Reads CSV, TSV, JSON Lines and Parquet files, also gzipped, as ``(key, FrameBlock)``.

    Without ``key``, each file is a stream, named by its path. Without ``seq``, a row's is its place
    in its file, so rows of one time are all kept, in order. Numbers in text files are float64.

    A row or file that cannot be read fails the pipeline with a ``TableError``. After
    ``with_exception_handling`` it is a dead letter whose element is ``(path, line)``, with None as
    the line of a whole file.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several.
        time, key, values, end_time, seq, time_unit, timezone, dtype: As for ``ToFrames``.
        time_format: A format for ``strptime``, for dates whose spelling is not clear.
    """

    def __init__(
        self,
        inputs: Inputs,
        time: str,
        *,
        key: str | None = None,
        values: Any = None,
        end_time: str | None = None,
        seq: str | None = None,
        time_unit: str | None = None,
        timezone: str = "UTC",
        dtype: Any = None,
        time_format: str | None = None,
    ) -> None:
        super().__init__()
        self._patterns = as_patterns(inputs)
        self._choice = Choice(
            time,
            key=key,
            values=values,
            end_time=end_time,
            seq=seq,
            time_unit=time_unit,
            timezone=timezone,
            dtype=dtype,
            time_format=time_format,
        )

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if not isinstance(begin, beam.pvalue.PBegin):
            raise TypeError("ReadTable is a source. For rows that are in a pipeline, use ToFrames.")
        found = find(self._patterns, TABLES)
        if found.barren:
            raise FileNotFoundError(TABLES.none_in(found.barren))
        choice = tried_on(found.paths, self._choice)
        blocks, _, rejected = read_tables(begin, found.paths, choice, self._keeps_rejected)
        return self._finish([blocks, rejected], blocks, [rejected])
