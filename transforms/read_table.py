"""``ReadTable``: files of tables as bounded streams of blocks."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.parameters import declared, documented
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.tables.table_parameters import ColumnParameters, LayoutParameters
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import TABLES, FileParameters, find
from beam_dataflow.transforms.io.table_batches import read_batches
from beam_dataflow.transforms.io.table_blocks import key_type, read_tables
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.read_and_cut import ReadAndCut
from beam_dataflow.transforms.steps.rejecting import RejectingTransform
from beam_dataflow.transforms.steps.threshold import Several

_LOG = logging.getLogger(__name__)


@documented
@dataclasses.dataclass(eq=False, repr=False)
class ReadTable(RejectingTransform, LayoutParameters, ColumnParameters, FileParameters):
    """Reads CSV, TSV, JSON Lines and Parquet files, also gzipped, as ``(key, FrameBlock)``.

    A column goes by its name, or by its number from 0. A row or a file that cannot be read is a
    ``TableError``.
    """

    def __post_init__(self) -> None:
        super().__init__()
        self._choice = Choice(
            **self.arguments(declared(ColumnParameters) | declared(LayoutParameters))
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
        found = find(self._given_patterns(), TABLES)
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

        def read(files: list[PlannedFile]) -> Iterator[Iterator[Any]]:
            return (tables.read(each.path, keeps_rows, refusal=each.refusal) for each in files)

        batches, endings, *rejected = read_batches(
            begin, tables, read, settings, key_type(tables.choice), keeps_frames
        )
        counts = endings | "Count" >> beam.Map(lambda e: Several(e.rows + e.unread + bool(e.error)))
        handling = next((each for each in (self, transform, reader) if each._keeps_rejected), self)
        return handling._finish([counts], batches, rejected)
