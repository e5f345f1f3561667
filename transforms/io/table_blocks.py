"""Reads the files of tables into blocks, in parts that spread over the workers."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.tables.choice import Choice
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.portions import reading_step
from beam_dataflow.transforms.io.shared_streams import judged
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.numbering import numbered_apart
from beam_dataflow.transforms.steps.rejecting import split_outputs


def read_tables(
    paths: beam.PCollection, tables: Tables, keeps_rejected: bool
) -> list[beam.PCollection]:
    """Returns ``(key, FrameBlock)``, an ``Ending`` for each piece, and the dead letters."""
    with numbered_apart(paths.pipeline):
        if tables.may_clash:
            paths = judged(paths, tables)
        if tables.has_long_files:
            paths = paths | "SpreadFiles" >> beam.Reshuffle()
    parts = paths | "Parts" >> beam.FlatMap(_parts, tables) | "Spread" >> beam.Reshuffle()
    read = reading_step(parts, _ReadPart(tables, keeps_rejected))
    blocks, endings, rejected = split_outputs(parts, "Read", read, Any, ["main", ENDINGS])
    blocks.element_type = beam.typehints.Tuple[key_type(tables.choice), FrameBlock]
    return [blocks, endings, rejected]


def key_type(choice: Choice) -> Any:
    return str if choice.key is None else Any


def _parts(file: Any, tables: Tables) -> list[Any]:
    path, refusal = file if tables.may_clash else (file, None)
    return [(path, part, refusal) for part in ([None] if refusal else tables.parts(path))]


class _ReadPart(beam.DoFn):
    def __init__(self, tables: Tables, keeps_rejected: bool) -> None:
        self._tables, self._keeps_rejected = tables, keeps_rejected

    def process(self, element: tuple[str, range | None, str | None]) -> Iterator[Any]:
        path, part, refusal = element
        yield from self._tables.read(path, self._keeps_rejected, part, refusal)
