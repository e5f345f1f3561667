"""``ReadTable``: files of tables as bounded streams of blocks."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_dataflow.tables.choice import Choice, ColumnName
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import TABLES, Patterns, as_patterns, find
from beam_dataflow.transforms.io.table_batches import read_batches
from beam_dataflow.transforms.io.table_blocks import key_type, read_tables
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.read_and_cut import ReadAndCut
from beam_dataflow.transforms.steps.rejecting import RejectingTransform
from beam_dataflow.transforms.steps.threshold import Several

_LOG = logging.getLogger(__name__)


class ReadTable(RejectingTransform):
    """Reads CSV, TSV, JSON Lines and Parquet files, also gzipped, as ``(key, FrameBlock)``.

    Without ``key``, each file is a stream, named by its path. Without ``seq``, a row's is its place
    in its file, so rows of one time are all kept, in order. Numbers in text files are float64,
    but a column that is a tensor by itself and begins with whole numbers is int64.

    A row or file that cannot be read fails the pipeline with a ``TableError``. After
    ``with_exception_handling`` it is a dead letter whose element is ``(path, line)``, with None as
    the line of a whole file.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several.
        time, key, values, end_time, seq, time_unit, timezone, dtype, time_format, decimal,
            na_values: As for ``ToFrames``.
        header: False for a text file that has none, whose columns then go by their numbers. True
            for one whose header has numbers in it.
        delimiter: What parts a text file's cells: a character, or ``"whitespace"`` for any run of
            spaces and tabs. By default the file shows whether it is a comma, semicolon, tab or bar.
        unordered: True to batch rows by their times even if a clock seems to start again, or if
            they seem to be of several series.
        skip_rows: How many lines of a text file to pass over first.
        encoding: That of a text file: any of Python's codecs.
        sample_rate: In place of ``time``: how many rows a stream has in each second.
        start_time: With it, the time of each stream's first row in a file: milliseconds or a date.
    """

    def __init__(
        self,
        inputs: Patterns,
        time: ColumnName | Sequence[ColumnName] | None = None,
        *,
        key: ColumnName | Sequence[ColumnName] | None = None,
        values: Any = None,
        end_time: ColumnName | Sequence[ColumnName] | None = None,
        seq: ColumnName | None = None,
        time_unit: str | None = None,
        timezone: str = "UTC",
        dtype: Any = None,
        time_format: str | None = None,
        header: bool | None = None,
        skip_rows: int = 0,
        encoding: str = "utf-8",
        decimal: str | None = None,
        na_values: str | Sequence[str] | None = None,
        sample_rate: float | None = None,
        start_time: Any = 0,
        delimiter: str | None = None,
        unordered: bool = False,
    ) -> None:
        super().__init__()
        self._patterns = as_patterns(inputs)
        self._choice = Choice(
            time=time,
            key=key,
            values=values,
            end_time=end_time,
            seq=seq,
            time_unit=time_unit,
            timezone=timezone,
            dtype=dtype,
            time_format=time_format,
            header=header,
            skip_rows=skip_rows,
            encoding=encoding,
            decimal=decimal,
            na_values=na_values,
            sample_rate=sample_rate,
            start_time=start_time,
            delimiter=delimiter,
            unordered=unordered,
        )

    def batched(self, transform: CuttingTransform) -> ReadAndCut:
        """Cuts the files' streams with a ``TimeBatch`` or ``CountBatch`` while it reads them.

        No row is shuffled, and memory does not grow with a file's length. A row that is behind a
        batch that has left is a ``LateFrameError``. Files that share a key are cut by one worker,
        in the order of their times. ``with_exception_handling()`` on the result sets aside bad
        files, rows and frames.
        """
        return _BatchedTables(self, transform)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        paths = self._paths(begin)
        blocks, _, rejected = read_tables(
            begin | "Paths" >> beam.Create(paths, reshuffle=False),
            Tables(paths, self._choice),
            self._keeps_rejected,
        )
        return self._finish([blocks, rejected], blocks, [rejected])

    def _paths(self, begin: beam.pvalue.PBegin) -> list[str]:
        if not isinstance(begin, beam.pvalue.PBegin):
            raise TypeError("ReadTable is a source. For rows that are in a pipeline, use ToFrames.")
        found = find(self._patterns, TABLES)
        if found.skipped:
            _LOG.warning("Skipped by their names: %s.", found.skipped_text())
        if found.barren:
            raise FileNotFoundError(TABLES.none_in(found.barren))
        return found.paths


class _BatchedTables(ReadAndCut):
    _reader: ReadTable

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        reader, transform = self._reader, self._transform
        paths, settings = reader._paths(begin), transform._fix_settings()
        keeps_rows, keeps_frames = (
            self._keeps_rejected or each._keeps_rejected for each in (reader, transform)
        )
        tables = Tables(paths, reader._choice)

        def read(turns: list[PlannedFile]) -> Iterator[Iterator[Any]]:
            return (tables.read(each.path, keeps_rows, refusal=each.refusal) for each in turns)

        batches, endings, *rejected = read_batches(
            begin, tables, read, settings, key_type(tables.choice), keeps_frames
        )
        counts = endings | "Count" >> beam.Map(lambda e: Several(e.rows + e.unread + bool(e.error)))
        handling = next((each for each in (self, transform, reader) if each._keeps_rejected), self)
        return handling._finish([counts], batches, rejected)
