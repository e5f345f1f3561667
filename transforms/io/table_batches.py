"""Reads the files of tables straight into batches."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.as_read import AsRead
from beam_dataflow.cutting.block_columns import part_of
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.tables.sharing import PlannedFile
from beam_dataflow.times import BEGINNING_OF_TIME, NEVER
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.portions import reading_step
from beam_dataflow.transforms.io.shared_streams import in_turns
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.numbering import numbered_apart
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs
from beam_dataflow.transforms.steps.sizes import within_size
from beam_dataflow.transforms.steps.windowing import into_windows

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
        groups = in_turns(paths, tables)
    cut = reading_step(groups, _CutFiles(read, settings, keys, keeps_frames))
    batches, endings, rejected = split_outputs(groups, "Cut", cut, Any, ["main", ENDINGS])
    batches.element_type = keys.element_type(Batch)
    batches, *too_large = within_size(batches, "Weigh", keeps_frames)
    return [into_windows(batches, settings, "Window"), endings, rejected, *too_large]


class _CutFiles(Emit):
    _drops_late_frames = False

    def __init__(self, read: Read, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._read, self._settings = read, settings

    def process(self, turns: list[PlannedFile]) -> Iterator[Any]:
        checker, rule = Checker(self._settings), rule_for(self._settings)
        streams: dict[bytes, AsRead] = defaultdict(lambda: AsRead(rule))
        for turn, items in zip(turns, self._read(turns), strict=True):
            ending = set()
            for item in items:
                if isinstance(item, beam.pvalue.TaggedOutput):
                    yield item
                    continue
                key, block = item
                code, resumes = self._keys.encode(key), turn.resumes.get(str(key), NEVER)
                if resumes == NEVER:
                    ending.add(code)
                for run in _runs(block) if isinstance(block, FrameBlock) else [block]:
                    checked, invalid = checker.check(key, run, BEGINNING_OF_TIME, run.meta)
                    for frame, error in invalid:
                        yield set_aside((key, frame), error, self._keeps_rejected)
                    yield from self._outputs(code, streams[code].add(checked, resumes))
            for code in list(streams) if turn is turns[-1] else ending:
                yield from self._outputs(code, streams.pop(code).end())
        self._counts.add(checker.counts)

    def _outputs(self, key: bytes, outcomes: Iterable[Outcome]) -> Iterator[Any]:
        for outcome in outcomes:
            yield from self._emit(key, outcome, self._settings)


def _runs(block: FrameBlock) -> Iterator[FrameBlock]:
    """Short parts in which the time does not step back."""
    times = block.start_times
    steps = np.flatnonzero(times[1:] < times[:-1]) + 1
    edges = sorted({*steps.tolist(), *range(0, len(times), _RUN_ROWS), len(times)})
    for first, stop in itertools.pairwise(edges):
        yield part_of(block, slice(first, stop))
