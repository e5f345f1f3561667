"""Opens the files of tables on a worker, and reads them alike."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_dataflow.errors import TableError
from beam_dataflow.messages import Spelling, as_argument, spelled
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.formats import parts_of, pieces_of
from beam_dataflow.tables.restarts import Restart
from beam_dataflow.tables.sharing import Contents
from beam_dataflow.tables.table_file import Portion, TableFile, up_to_restart
from beam_dataflow.times import MS
from beam_dataflow.transforms.io.files import open_file
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.tracks import Ending
from beam_dataflow.transforms.steps.rejecting import set_aside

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


class Tables:
    """Reads files alike. Building it raises at once what every file would.

    Args:
        spelling: For the parameters that a row's dead letter names. Its message is plain text.

    Attributes:
        first: The columns of the first file that can be read and, if possible, has rows.
        usual: Its ``Contents.columns``.
        may_clash: Whether a file might not fit another that has one of its streams.
        has_long_files: Whether there are several files, and finding their ``parts`` takes long.
    """

    def __init__(self, paths: list[str], choice: Choice, spelling: Spelling = as_argument) -> None:
        self.paths, self.choice, self._spelling = paths, choice, spelling
        table = _first_of(paths, choice)
        self.first, self.usual = table.found, self._default_names(table)
        self.may_share_streams = choice.key is not None and len(paths) > 1
        self.may_clash = self.may_share_streams and (choice.values is None or bool(table.doubt))
        self.has_long_files = len(paths) > 1 and len(self._parts_of(paths[0])) > 1

    def parts(self, path: str) -> list[range | None]:
        """What can be read apart. No part could see a restart in another, so this looks for one."""
        parts = self._parts_of(path)
        with contextlib.suppress(*_FAULTS_OF_A_FILE):
            if not (parts[1:] and self.choice.checks_order and self._restart(path)):
                return parts
        return [None]

    def is_unusual(self, path: str) -> bool:
        """Whether the file's beginning shows that it may clash with another."""
        with contextlib.suppress(TableError), _reading(path) as file:
            table = TableFile(file, path, self.choice, self.first)
            return bool(table.doubt) or self._default_names(table) != self.usual
        return False

    def contents(self, path: str) -> Contents:
        """Reads a whole file, or as much of it as ``read`` would."""
        contents = Contents(path, self.usual, None, {})
        with contextlib.suppress(TableError), _reading(path) as file:
            table = TableFile(file, path, self.choice, self.first)
            contents = Contents(path, self._default_names(table), table.doubt, {})
            spans = contents.spans
            for portion in self._portions(path, None, table):
                for key, block in portion.blocks:
                    first, last = block.start_times[[0, -1]].view(np.int64).tolist()
                    spans[str(key)] = spans.get(str(key), (first,))[0], last
        return contents

    def read(
        self, path: str, keeps_rejected: bool, part: range | None = None, refusal: str | None = None
    ) -> Iterator[Any]:
        """Gives ``(key, FrameBlock)`` and, tagged, dead letters and each piece's ``Ending``.

        ``refusal`` says why the file does not fit another that has one of its streams.
        """
        try:
            for portion in self._opened(path, part, refusal):
                for line, fault in sorted(portion.faults.items()):
                    message = spelled(f"{path}, {portion.unit} {line}: {fault}", self._spelling)
                    yield set_aside((path, line), TableError(message), keeps_rejected)
                yield from portion.blocks
                yield beam.pvalue.TaggedOutput(ENDINGS, _ending(path, portion))
        except _Unreadable as error:
            yield set_aside((path, None), TableError(error.marked), keeps_rejected)
            yield beam.pvalue.TaggedOutput(ENDINGS, Ending(path, error=error.marked, share=0))

    def _opened(self, path: str, part: range | None, refusal: str | None) -> Iterator[Portion]:
        with _reading(path) as file:
            if refusal:
                raise TableError(refusal)
            yield from self._portions(
                path, part, TableFile(file, path, self.choice, self.first, part)
            )

    def _portions(self, path: str, part: range | None, table: TableFile) -> Iterator[Portion]:
        if part is None and self.choice.checks_order:
            return up_to_restart(table.portions(), lambda: self._restart(path))
        return table.portions()

    def _parts_of(self, path: str) -> list[range | None]:
        # Counted times and local times depend on the rows before.
        if self.choice.sample_rate is None and self.choice.zone().utcoffset(None) is not None:
            # If this fails, reading the file will tell the cause.
            with contextlib.suppress(TableError), _reading(path) as file:
                return parts_of(file)
        return [None]

    def _restart(self, path: str) -> Restart | None:
        with open_file(path) as file:
            return TableFile(file, path, self.choice, self.first).restart()

    def _default_names(self, table: TableFile) -> list[str]:
        return table.found.default_names if self.choice.values is None else []


def _first_of(paths: list[str], choice: Choice) -> TableFile:
    errors, without_rows = [], []
    for path in paths[:_FILES_TRIED]:
        try:
            with _reading(path) as file:
                table = TableFile(file, path, choice)
            if table.has_rows:
                return table
            without_rows.append(table)
        except TableError as error:
            errors.append(error)
    if not without_rows:
        raise TableError(errors[0].marked)
    return without_rows[0]


def columns_of(path: str) -> list[str]:
    """The names in a file, for a message."""
    with contextlib.suppress(TableError), _reading(path) as file:
        # No column has this name, so the likeliest header is taken.
        return list(next(pieces_of(file, Choice(time="\n\0"))).table.column_names)
    return []


def _ending(path: str, portion: Portion) -> Ending:
    times = [block.start_times.view(np.int64) for _, block in portion.blocks]
    every, lines = np.concatenate([*times, np.zeros(0, np.int64)]), portion.piece.lines
    steps = np.diff(np.unique(max(times, key=len, default=every)[:1000]))
    return Ending(
        path,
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
    except TableError as error:
        raise _Unreadable(f"cannot read {path}: {error.marked}") from error
    except _FAULTS_OF_A_FILE as error:
        raise _Unreadable(
            f"cannot read {path}: {error}. Check the file, or leave it out."
        ) from error
