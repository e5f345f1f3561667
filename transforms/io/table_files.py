"""Reads the files of tables into blocks, in parts that spread over the workers."""

import contextlib
import logging
import zlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.errors import TableError
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.formats import parts_of, pieces_of
from beam_dataflow.tables.reading import Portion, TableFile
from beam_dataflow.times import MS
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
_LOG = logging.getLogger(__name__)


class Tables:
    """Reads files alike. Building it raises at once what every file would.

    Attributes:
        first: The columns of the first file that can be read and, if possible, has rows.
    """

    def __init__(self, paths: list[str], choice: Choice) -> None:
        self.choice = choice
        path, table = _first_of(paths, choice)
        self.first, self._said = table.found, set(table.warnings)
        for warning in table.warnings.values():
            _LOG.warning("%s: %s", path, warning)

    def parts(self, path: str) -> list[tuple[str, range | None]]:
        """What can be read apart. Counted times and local times depend on the rows before."""
        if self.choice.sample_rate is None and self.choice.zone().utcoffset(None) is not None:
            # If this fails, reading the file will tell the cause.
            with contextlib.suppress(TableError), _reading(path) as file:
                return [(path, part) for part in parts_of(file)]
        return [(path, None)]

    def read(self, path: str, part: range | None, keeps_rejected: bool) -> Iterator[Any]:
        """Gives ``(key, FrameBlock)`` and, tagged, dead letters and each piece's ``Ending``."""
        try:
            for portion, warning in self._portions(path, part):
                unit = "row" if portion.piece.delimiter is None else "line"
                for line, fault in sorted(portion.faults.items()):
                    error = TableError(f"{path}, {unit} {line}: {fault}")
                    yield set_aside((path, line), error, keeps_rejected)
                yield from portion.blocks
                yield beam.pvalue.TaggedOutput(ENDINGS, _ending(path, portion, warning))
        except _Unreadable as error:
            yield set_aside((path, None), TableError(str(error)), keeps_rejected)
            yield beam.pvalue.TaggedOutput(ENDINGS, Ending(path, error=str(error), share=0))

    def _portions(self, path: str, part: range | None) -> Iterator[tuple[Portion, str | None]]:
        with _reading(path) as file:
            table, said = TableFile(file, path, self.choice, self.first, part), set(self._said)
            for portion in table.portions():
                new = [text for topic, text in table.warnings.items() if topic not in said]
                said.update(table.warnings)
                if warning := f"{path}: {' '.join(new)}" if new else None:
                    _LOG.warning("%s", warning)
                yield portion, warning


def _first_of(paths: list[str], choice: Choice) -> tuple[str, TableFile]:
    errors, without_rows = [], []
    for path in paths[:_FILES_TRIED]:
        try:
            with _reading(path) as file:
                table = TableFile(file, path, choice)
            if table.has_rows:
                return path, table
            without_rows.append((path, table))
        except TableError as error:
            errors.append(error)
    if not without_rows:
        raise TableError(str(errors[0]))
    return without_rows[0]


def columns_of(path: str) -> list[str]:
    """The names in a file, for a message."""
    with contextlib.suppress(TableError), _reading(path) as file:
        # No column has this name, so the likeliest header is taken.
        return list(next(pieces_of(file, Choice(time="\n\0"))).table.column_names)
    return []


def read_tables(
    paths: beam.PCollection, tables: Tables, keeps_rejected: bool
) -> list[beam.PCollection]:
    """Returns ``(key, FrameBlock)``, an ``Ending`` for each piece, and the dead letters."""
    parts = paths | "Parts" >> beam.FlatMap(tables.parts) | "Spread" >> beam.Reshuffle()
    read = beam.ParDo(_ReadPart(tables, keeps_rejected))
    blocks, endings, rejected = split_outputs(parts, "Read", read, Any, ["main", ENDINGS])
    blocks.element_type = beam.typehints.Tuple[key_type(tables.choice), FrameBlock]
    return [blocks, endings, rejected]


def key_type(choice: Choice) -> Any:
    return str if choice.key is None else Any


class _ReadPart(beam.DoFn):
    def __init__(self, tables: Tables, keeps_rejected: bool) -> None:
        self._tables, self._keeps_rejected = tables, keeps_rejected

    def process(self, element: tuple[str, range | None]) -> Iterator[Any]:
        return self._tables.read(*element, self._keeps_rejected)


def _ending(path: str, portion: Portion, warning: str | None) -> Ending:
    times = [block.start_times.view(np.int64) for _, block in portion.blocks]
    every, lines = np.concatenate([*times, np.zeros(0, np.int64)]), portion.piece.lines
    steps = np.diff(np.unique(max(times, key=len, default=every)[:1000]))
    return Ending(
        path,
        warning=warning,
        rows=len(every),
        piece=str(lines[0] if len(lines) else "end"),
        share=portion.piece.share,
        unread=len(portion.faults),
        span=(int(every.min()), int(every.max())) if times else None,
        step=float(np.median(steps)) / MS if len(steps) else None,
    )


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
