"""Reads the files of tables straight into batches."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.as_read import AsRead
from beam_dataflow.cutting.block_columns import part_of
from beam_dataflow.cutting.checking import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME
from beam_dataflow.transforms.io.source import ENDINGS
from beam_dataflow.transforms.io.tracks import Ending
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import into_windows

#: Takes a path, and gives what ``Tables.read`` gives.
Read = Callable[[str], Iterator[Any]]

_STREAMS = "streams"
#: An open batch keeps alive the run that each of its rows came in.
_RUN_ROWS = 4096
_LOG = logging.getLogger(__name__)


def read_batches(
    begin: beam.pvalue.PBegin,
    paths: list[str],
    read: Read,
    settings: Settings,
    key_type: Any,
    keeps_frames: bool,
) -> list[beam.PCollection]:
    """Returns ``(key, Batch)``, an ``Ending`` for each piece, and the dead letters."""
    keys = Keys(beam.typehints.Tuple[key_type, Frame])
    cut = beam.ParDo(_CutFile(read, settings, keys, keeps_frames))
    batches, endings, streams, rejected = split_outputs(
        begin | "Paths" >> beam.Create(paths), "Cut", cut, Any, ["main", ENDINGS, _STREAMS]
    )
    batches.element_type, streams.element_type = (
        keys.element_type(Batch),
        beam.typehints.KV[str, str],
    )
    if paths[1:]:
        shared = (
            streams
            | "FilesOfStreams" >> beam.GroupByKey()
            | "Shared" >> beam.FlatMapTuple(_if_shared)
            | "First" >> beam.CombineGlobally(_least).without_defaults()
            | "Warn" >> beam.FlatMap(_warning)
        )
        endings = (endings, shared) | "Endings" >> beam.Flatten()
    return [into_windows(batches, settings, "Window"), endings, rejected]


class _CutFile(Emit):
    _drops_late_frames = False

    def __init__(self, read: Read, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._read, self._settings = read, settings

    def process(self, path: str) -> Iterator[Any]:
        checker, rule = Checker(self._settings), rule_for(self._settings)
        streams: dict[bytes, AsRead] = {}
        for item in self._read(path):
            if isinstance(item, beam.pvalue.TaggedOutput):
                yield item
                continue
            key, block = item
            if (code := self._keys.encode(key)) not in streams:
                streams[code] = AsRead(rule)
                yield beam.pvalue.TaggedOutput(_STREAMS, (repr(key), path))
            for run in _runs(block) if isinstance(block, FrameBlock) else [block]:
                checked, invalid = checker.check(key, run, BEGINNING_OF_TIME, run.meta)
                for frame, error in invalid:
                    yield set_aside((key, frame), error, self._keeps_rejected)
                yield from self._outputs(code, streams[code].add(checked))
        for code, stream in streams.items():
            yield from self._outputs(code, stream.end())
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


def _if_shared(key: str, paths: Iterable[str]) -> list[tuple[str, ...]]:
    files = sorted(set(paths))
    return [(key, *files[:2])] if files[1:] else []


def _least(shared: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return min(filter(None, shared), default=())


def _warning(shared: tuple[str, ...]) -> Iterator[Ending]:
    if shared:
        key, first, second = shared
        warning = (
            f"The key {key} is in {first} and in {second}. Each file is cut alone, so no batch has "
            "rows of both. To join them, do without batched, or without --in-order."
        )
        _LOG.warning("%s", warning)
        yield Ending(first, warning=warning, piece="shared", share=0)
