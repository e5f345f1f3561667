"""Reads the files of tables into blocks, in parts that spread over the workers."""

import contextlib
import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE
from beam_dataflow.errors import TableError
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.conversion import Converter
from beam_dataflow.tables.formats import Piece, parts_of, pieces_of
from beam_dataflow.transforms.io.files import open_file
from beam_dataflow.transforms.io.source import ENDINGS
from beam_dataflow.transforms.io.tracks import Ending
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs

#: If none of the first so many files can be read, the arguments are at fault.
_FILES_TRIED = 5
#: What storage, gzip and Parquet raise for a bad file. Any other error is our own.
_FAULTS_OF_A_FILE = (
    TableError,
    OSError,
    EOFError,
    zlib.error,
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
    UnicodeDecodeError,
)


def tried_on(paths: list[str], choice: Choice) -> Choice:
    """Raises at once what every file would. Otherwise the first fixes the order of the values."""
    errors = []
    for path in paths[:_FILES_TRIED]:
        try:
            with _reading(path) as file:
                found = _converter(choice, next(pieces_of(file, choice))).found
            return dataclasses.replace(choice, order=tuple(found.values))
        except TableError as error:
            errors.append(error)
    raise TableError(str(errors[0]))


def columns_of(path: str) -> list[str]:
    with _reading(path) as file:
        return list(next(pieces_of(file, None)).table.column_names)


def read_tables(
    begin: beam.pvalue.PBegin, paths: list[str], choice: Choice, keeps_rejected: bool
) -> list[beam.PCollection]:
    """Returns ``(key, FrameBlock)``, an ``Ending`` for each piece, and the dead letters."""
    parts = (
        begin
        | "Paths" >> beam.Create(paths, reshuffle=False)
        | "Parts" >> beam.FlatMap(_parts)
        | "Spread" >> beam.Reshuffle()
    )
    read = beam.ParDo(_ReadPart(choice, keeps_rejected))
    blocks, endings, rejected = split_outputs(parts, "Read", read, Any, ["main", ENDINGS])
    blocks.element_type = beam.typehints.Tuple[Any if choice.key else str, FrameBlock]
    return [blocks, endings, rejected]


def _parts(path: str) -> list[tuple[str, range | None]]:
    with contextlib.suppress(TableError), _reading(path) as file:
        return [(path, part) for part in parts_of(file)]
    return [(path, None)]  # Reading it will tell the cause.


class _ReadPart(beam.DoFn):
    def __init__(self, choice: Choice, keeps_rejected: bool) -> None:
        self._choice, self._keeps_rejected = choice, keeps_rejected

    def process(self, element: tuple[str, range | None]) -> Iterator[Any]:
        path, part = element
        try:
            for piece, blocks, faults in self._converted(path, part):
                for line, fault in sorted(faults.items()):
                    place = f"{path}, {'row' if piece.delimiter is None else 'line'} {line}"
                    yield set_aside(
                        (path, line), TableError(f"{place}: {fault}"), self._keeps_rejected
                    )
                yield from ((path if key is BARE else key, block) for key, block in blocks)
                rows = sum(len(block) for _, block in blocks)
                name = str(min([*piece.lines[:1], *faults], default="end"))
                yield beam.pvalue.TaggedOutput(
                    ENDINGS, Ending(path, piece=name, rows=rows, share=piece.share)
                )
        except _Unreadable as error:
            yield set_aside((path, None), TableError(str(error)), self._keeps_rejected)
            yield beam.pvalue.TaggedOutput(ENDINGS, Ending(path, error=str(error), share=0))

    def _converted(self, path: str, part: range | None) -> Iterator[tuple[Piece, list[Any], Any]]:
        with _reading(path) as file:
            pieces = pieces_of(file, self._choice, part)
            converter = _converter(self._choice, first := next(pieces))
            for piece in itertools.chain([first], pieces):
                blocks, faults = converter.blocks(piece.table, piece.first)
                yield piece, blocks, piece.faults | {piece.lines[n]: f for n, f in faults.items()}


def _converter(choice: Choice, first: Piece) -> Converter:
    return Converter(choice, first.table, first.delimiter, first.with_nulls)


class _Unreadable(TableError):
    """A whole file, as against one of its rows."""


@contextlib.contextmanager
def _reading(path: str) -> Iterator[Any]:
    try:
        with open_file(path) as file:
            yield file
    except _FAULTS_OF_A_FILE as error:
        remedy = "" if isinstance(error, TableError) else ". Check the file, or leave it out."
        raise _Unreadable(f"cannot read {path}: {error}{remedy}") from error
