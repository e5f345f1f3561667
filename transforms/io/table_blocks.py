"""Reads the files of tables into blocks, in parts that spread over the workers."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.tables.choice import Choice
from beam_dataflow.transforms.io.shared_streams import judged
from beam_dataflow.transforms.io.source import ENDINGS
from beam_dataflow.transforms.io.table_files import DOUBTFUL, Tables
from beam_dataflow.transforms.steps.rejecting import split_outputs


def read_tables(
    paths: beam.PCollection, tables: Tables, keeps_rejected: bool
) -> list[beam.PCollection]:
    """Returns ``(key, FrameBlock)``, an ``Ending`` for each piece, and the dead letters.

    A file that may not fit the others of its streams is read in a second round, or refused.
    """

    def read(parts: beam.PCollection, label: str, step: beam.DoFn, *tags: str) -> list[Any]:
        outputs = split_outputs(parts, label, beam.ParDo(step), Any, ["main", ENDINGS, *tags])
        outputs[0].element_type = beam.typehints.Tuple[key_type(tables.choice), FrameBlock]
        return outputs

    parts = paths | "Parts" >> beam.FlatMap(tables.parts) | "Spread" >> beam.Reshuffle()
    if not tables.may_clash:
        return read(parts, "Read", _ReadPart(tables, keeps_rejected))
    blocks, endings, doubtful, bad = read(
        parts, "Read", _ReadPart(tables, keeps_rejected), DOUBTFUL
    )
    files = judged(doubtful, tables) | "SpreadJudged" >> beam.Reshuffle()
    more = read(files, "ReadJudged", _ReadJudged(tables, keeps_rejected))
    pairs = zip(("Blocks", "Endings", "Rejected"), (blocks, endings, bad), more, strict=True)
    return [(first, second) | name >> beam.Flatten() for name, first, second in pairs]


def key_type(choice: Choice) -> Any:
    return str if choice.key is None else Any


class _ReadPart(beam.DoFn):
    def __init__(self, tables: Tables, keeps_rejected: bool) -> None:
        self._tables, self._keeps_rejected = tables, keeps_rejected

    def process(self, element: tuple[str, Any]) -> Iterator[Any]:
        path, part = element
        return self._tables.read(path, self._keeps_rejected, part=part, is_judged=False)


class _ReadJudged(_ReadPart):
    def process(self, element: tuple[str, Any]) -> Iterator[Any]:
        path, refusal = element
        return self._tables.read(path, self._keeps_rejected, refusal=refusal)
