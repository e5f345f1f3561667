"""Steps that look at all files of a table, since a key may be in several of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.tables.sharing import Turn, refusals, turns
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.windowing import in_global_window


def in_turns(paths: beam.PCollection, tables: Tables) -> beam.PCollection:
    """Takes all paths, and gives lists of ``Turn``. No two lists share a stream."""
    if not tables.may_share_streams:
        return paths | "Alone" >> beam.Map(lambda path: [Turn(path, None, {})])
    files = _gathered(paths | "Survey" >> beam.Map(tables.contents), "Files")
    groups = files | "Turns" >> beam.FlatMap(lambda each: turns(each, refusals(each, tables.usual)))
    return groups | "SpreadTurns" >> beam.Reshuffle()


def judged(doubtful: beam.PCollection, tables: Tables) -> beam.PCollection:
    """Gives each of these paths once, with why it is refused or None.

    Only if there is any are all files read, to see which of them share its streams.
    """

    def every_path(some: list[str]) -> Iterator[tuple[str, bool]]:
        chosen = set(some)
        return ((path, path in chosen) for path in tables.paths)

    def verdicts(files: list[tuple[Any, bool]]) -> Iterator[tuple[str, str | None]]:
        refused = refusals((file for file, _ in files), tables.usual)
        return ((file.path, refused.get(file.path)) for file, is_chosen in files if is_chosen)

    files = (
        _gathered(doubtful, "Doubtful")
        | "EveryPath" >> beam.FlatMap(every_path)
        | "SpreadSurvey" >> beam.Reshuffle()
        | "Survey" >> beam.MapTuple(lambda path, is_chosen: (tables.contents(path), is_chosen))
    )
    return _gathered(files, "Files") | "Verdicts" >> beam.FlatMap(verdicts)


def _gathered(pcoll: beam.PCollection, name: str) -> beam.PCollection:
    """All elements as one list, unless there are none."""
    grouped = group_early(pcoll | f"Key{name}" >> beam.Map(lambda each: (0, each)), name)
    return in_global_window(grouped, f"Unhold{name}") | f"List{name}" >> beam.Map(_listed)


def _listed(group: tuple[int, Iterable[Any]]) -> list[Any]:
    return list(group[1])
