"""From the paths of tables to batches, and what the command says about their rows."""

import statistics
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.frames import Frame
from beam_dataflow.pipelines import remainders
from beam_dataflow.pipelines.cut_media import batching, cut_and_record, record
from beam_dataflow.pipelines.output.journal import Journal
from beam_dataflow.settings import Settings
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.tables.table_file import time_text
from beam_dataflow.transforms.io.table_batches import read_batches
from beam_dataflow.transforms.io.table_blocks import read_tables
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.io.tracks import Ending


class CutTables(beam.PTransform):
    """As ``CutFiles``, for tables. Every key becomes text."""

    def __init__(
        self, paths: list[str], tables: Tables, settings: Settings, in_order: bool, journal: Journal
    ) -> None:
        super().__init__()
        self._paths, self._tables, self._settings = paths, tables, settings
        self._in_order, self._journal = in_order, journal
        self._needs_eos = remainders.needs_eos(settings, tables.choice)

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        if self._in_order:
            read = _Read(self._tables, self._needs_eos)
            batches, endings, *letters = read_batches(
                begin, self._tables, read, self._settings, str, True
            )
            bad = letters | "Letters" >> beam.Flatten() if letters[1:] else letters[0]
            record(endings, bad | "Rows" >> beam.Filter(_is_not_a_file), self._journal)
            return batches
        paths = begin | "Paths" >> beam.Create(self._paths, reshuffle=False)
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
        return cut_and_record(frames, endings, [rows], batching(self._settings), self._journal)


def rows_text(columns: list[str], endings: list[Ending]) -> str:
    """Says what was read."""
    text = f"Columns: {', '.join(map(repr, columns))}."
    if times := [time for ending in endings for time in ending.span or ()]:
        first, last = (time_text(np.datetime64(t, "us")) for t in (min(times), max(times)))
        steps = [ending.step for ending in endings if ending.step]
        step = f", usually every {statistics.median_low(steps):,.10g} ms" if steps else ""
        text += f" Times: {first} to {last} UTC{step}."
    return text


class _Read:
    """Reads files for ``--in-order``. If streams need EOS, each gets it in its last file."""

    def __init__(self, tables: Tables, needs_eos: bool) -> None:
        self._tables, self._needs_eos = tables, needs_eos

    def __call__(self, turns: list[PlannedFile]) -> Iterator[Iterator[Any]]:
        last_rows: dict[str, remainders.LastRows] = {}
        return (self._file(turn, last_rows) for turn in turns)

    def _file(self, turn: PlannedFile, last_rows: dict[str, remainders.LastRows]) -> Iterator[Any]:
        keys = set()
        for item in self._tables.read(turn.path, True, refusal=turn.refusal):
            if not isinstance(item, beam.pvalue.TaggedOutput):
                item = key, block = _named(*item)
                if self._needs_eos:
                    keys.add(key)
                    last_rows[key] = remainders.merged(
                        [last_rows.get(key, []), remainders.last_rows_of(block)]
                    )
            yield item
        yield from (_end(key, last_rows.pop(key)) for key in keys - turn.resumes.keys())


def _named(key: Any, block: Any) -> tuple[str, Any]:
    return str(key), block


def _end(key: Any, last_rows: Any) -> tuple[str, Frame]:
    return key, remainders.end_of(last_rows)


def _is_not_a_file(letter: Any) -> bool:
    """A whole file's failure is in its ending."""
    return letter[0][1] is not None
