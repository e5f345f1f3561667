"""Steps that look at all files of a table, since a key may be in several of them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.tables.sharing import Contents, PlannedFile, plans, refusals
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.windowing import in_global_window


def planned(paths: beam.PCollection, tables: Tables) -> beam.PCollection:
    """Takes all paths, and gives lists of ``PlannedFile``. No two lists share a stream."""
    if not tables.may_share_streams:
        return paths | "Alone" >> beam.Map(lambda path: [PlannedFile(path, None, {})])
    files = _gathered(paths | "Survey" >> beam.Map(tables.contents), "Files")
    groups = files | "Turns" >> beam.FlatMap(lambda each: plans(each, refusals(each, tables.usual)))
    return groups | "SpreadTurns" >> beam.Reshuffle()


def judged(paths: beam.PCollection, tables: Tables) -> beam.PCollection:
    """Gives each path with why it is refused, or None.

    Only if the beginning of some file is unusual are all read whole, to see their streams.
    """

    def every_path(unusual: list[bool]) -> Iterator[tuple[str, bool]]:
        return zip(tables.paths, itertools.repeat(any(unusual)))

    def contents(path: str, is_needed: bool) -> Contents:
        return tables.contents(path) if is_needed else Contents(path, tables.usual, None, {})

    def verdicts(files: list[Contents]) -> Iterator[tuple[str, str | None]]:
        refused = refusals(files, tables.usual)
        return ((file.path, refused.get(file.path)) for file in files)

    looks = paths | "SpreadLooks" >> beam.Reshuffle() | "Look" >> beam.Map(tables.is_unusual)
    files = (
        _gathered(looks, "Looks")
        | "EveryPath" >> beam.FlatMap(every_path)
        | "SpreadSurvey" >> beam.Reshuffle()
        | "Survey" >> beam.MapTuple(contents)
    )
    return _gathered(files, "Files") | "Verdicts" >> beam.FlatMap(verdicts)


def _gathered(pcoll: beam.PCollection, name: str) -> beam.PCollection:
    """All elements as one list."""
    grouped = group_early(pcoll | f"Key{name}" >> beam.Map(lambda each: (0, each)), name)
    return in_global_window(grouped, f"Unhold{name}") | f"List{name}" >> beam.Map(_listed)


def _listed(group: tuple[int, Iterable[Any]]) -> list[Any]:
    return list(group[1])
