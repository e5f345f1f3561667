"""The pipeline of ``beam-dataflow batch`` for tables.

Rows are shuffled into a ``TimeBatch`` or, with ``--in-order``, are cut while they are read.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Frame
from beam_dataflow.pipelines import remainders
from beam_dataflow.pipelines.output.journal import Journal
from beam_dataflow.pipelines.recording import cut_and_record, record
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.table_batches import read_batches
from beam_dataflow.transforms.io.table_blocks import read_tables
from beam_dataflow.transforms.io.table_files import Tables


class CutTables(beam.PTransform):
    """As ``CutMedia``, for tables. Every key becomes text."""

    def __init__(
        self, tables: Tables, transform: CuttingTransform, in_order: bool, journal: Journal
    ) -> None:
        super().__init__()
        self._tables, self._transform = tables, transform
        self._settings = transform.settings()
        self._in_order, self._journal = in_order, journal
        self._needs_eos = remainders.needs_eos(self._settings, tables.choice)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if self._in_order:
            read = _ReadWithEos(self._tables, self._needs_eos)
            batches, endings, *letters = read_batches(
                begin, self._tables, read, self._settings, str, True
            )
            bad = letters | "Letters" >> beam.Flatten() if letters[1:] else letters[0]
            record(endings, bad | "Rows" >> beam.Filter(_is_not_a_file), self._journal)
            return batches
        paths = begin | "Paths" >> beam.Create(self._tables.paths, reshuffle=False)
        blocks, endings, unread = read_tables(paths, self._tables, True)
        # The frame coder takes blocks too.
        frames = blocks | "Name" >> beam.MapTuple(_named).with_output_types(tuple[str, Frame])
        if self._needs_eos:
            ends = (
                frames
                | "Tails" >> beam.MapTuple(lambda key, block: (key, remainders.last_rows_of(block)))
                | "Tail" >> beam.CombinePerKey(remainders.merged)
                | "End" >> beam.MapTuple(_end).with_output_types(tuple[str, Frame])
            )
            frames = (frames, ends) | "Ended" >> beam.Flatten()
        rows = unread | "Rows" >> beam.Filter(_is_not_a_file)
        return cut_and_record(frames, endings, [rows], self._transform, self._journal)


class _ReadWithEos:
    """Reads files for ``--in-order``. If streams need EOS, each gets it in its last file."""

    def __init__(self, tables: Tables, needs_eos: bool) -> None:
        self._tables, self._needs_eos = tables, needs_eos

    def __call__(self, files: list[PlannedFile]) -> Iterator[Iterator[Any]]:
        last_rows: dict[str, remainders.LastRows] = {}
        return (self._file(file, last_rows) for file in files)

    def _file(self, file: PlannedFile, last_rows: dict[str, remainders.LastRows]) -> Iterator[Any]:
        keys = set()
        for item in self._tables.read(file.path, True, refusal=file.refusal):
            if not isinstance(item, beam.pvalue.TaggedOutput):
                item = key, block = _named(*item)
                if self._needs_eos:
                    keys.add(key)
                    last_rows[key] = remainders.merged(
                        [last_rows.get(key, []), remainders.last_rows_of(block)]
                    )
            yield item
        yield from (_end(key, last_rows.pop(key)) for key in keys - file.resumes.keys())


def _named(key: Any, block: Any) -> tuple[str, Any]:
    return str(key), block


def _end(key: Any, last_rows: Any) -> tuple[str, Frame]:
    return key, remainders.end_of(last_rows)


def _is_not_a_file(letter: Any) -> bool:
    """A whole file's failure is in its ending."""
    return letter[0][1] is not None
