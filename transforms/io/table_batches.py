"""Reads the files of tables straight into batches."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.block_columns import part_of
from beam_dataflow.elements import identity
from beam_dataflow.frames import Frame
from beam_dataflow.settings import Settings
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.times import NEVER
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.cutting_step import CutWhileReading, Part, StreamEnd
from beam_dataflow.transforms.io.shared_streams import planned
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.numbering import numbered_apart

#: Takes files that share streams, and gives for each in turn what ``Tables.read`` gives.
Read = Callable[[list[PlannedFile]], Iterator[Iterator[Any]]]

#: An open batch keeps alive the run that each of its rows came in.
_RUN_ROWS = 4096


def read_batches(
    begin: beam.pvalue.PBegin,
    tables: Tables,
    read: Read,
    settings: Settings,
    key_type: Any,
    keeps_frames: bool,
) -> list[beam.PCollection]:
    """Returns ``(key, Batch)``, an ``Ending`` for each piece, and the dead letters."""
    keys = Keys(beam.typehints.Tuple[key_type, Frame])
    paths = begin | "Paths" >> beam.Create(tables.paths)
    with numbered_apart(begin.pipeline):
        groups = planned(paths, tables)
    parts = functools.partial(_parts, read)
    return CutWhileReading(parts, settings, keys, keeps_frames, is_decoded=False).applied_to(groups)


def _parts(read: Read, files: list[PlannedFile]) -> Iterator[Any]:
    """What ``CutWhileReading`` takes. A stream ends with the last file that has it."""
    for file, items in zip(files, read(files), strict=True):
        ends = {}
        for item in items:
            if isinstance(item, beam.pvalue.TaggedOutput):
                yield item
                continue
            key, block = item
            if (resumes := file.resumes.get(str(key), NEVER)) == NEVER:
                ends[identity(key)] = StreamEnd(key)
            for run in _runs(block) if isinstance(block, FrameBlock) else [block]:
                yield Part(key, run, resumes)
        yield from ends.values()


def _runs(block: FrameBlock) -> Iterator[FrameBlock]:
    """Short parts in which the time does not step back."""
    times = block.start_times
    steps = np.flatnonzero(times[1:] < times[:-1]) + 1
    edges = sorted({*steps.tolist(), *range(0, len(times), _RUN_ROWS), len(times)})
    for first, stop in itertools.pairwise(edges):
        yield part_of(block, slice(first, stop))
