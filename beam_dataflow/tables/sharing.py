"""Files that share streams: which of them do not fit together, and in what order to cut them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from beam_dataflow.tables.columns import differing
from beam_dataflow.times import NEVER


class Contents(NamedTuple):
    """What a file holds. A key is given as its text."""

    path: str
    #: The folded names of its default values, or none if they were asked for.
    columns: list[str]
    #: Why its times may lie over those of another file by mistake, if they may.
    doubt: str | None
    #: By key: the times of its first and its last row, in microseconds.
    spans: dict[str, tuple[int, int]]


class PlannedFile(NamedTuple):
    """A file, among those that one worker cuts one after another."""

    path: str
    #: Why it is not read, if it is not.
    refusal: str | None
    #: By key: the time at which a later file takes the stream up.
    resumes: dict[str, int]


def refusals(files: Iterable[Contents], usual: list[str]) -> dict[str, str]:
    """By a file's path, why its rows cannot join those of another. The usual columns win."""
    accepted: dict[str, list[Contents]] = defaultdict(list)
    causes = {}
    for file in sorted(files, key=lambda each: (each.columns != usual, each.path)):
        if cause := next(filter(None, (_clash(file, k, accepted[k]) for k in file.spans)), None):
            causes[file.path] = cause
        else:
            for key in file.spans:
                accepted[key].append(file)
    return causes


def _clash(file: Contents, key: str, others: list[Contents]) -> str | None:
    if others and others[0].columns != file.columns:
        return differing(file.columns, f"the stream {key!r} in {others[0].path}", others[0].columns)
    for other in others if file.doubt else ():
        (start, end), (first, last) = file.spans[key], other.spans[key]
        if start <= last and first <= end:
            return f"The stream {key!r} has the same times in {other.path}. {file.doubt}"
    return None


def plans(files: list[Contents], refused: dict[str, str]) -> list[list[PlannedFile]]:
    """Groups the files so that each stream is in one group, with its earliest files first."""
    groups = [[PlannedFile(path, cause, {})] for path, cause in refused.items()]
    for group in _connected([file for file in files if file.path not in refused]):
        starts: dict[str, int] = {}
        backwards = []
        for file in sorted(group, key=_start, reverse=True):
            resumes = {key: starts[key] for key in file.spans if key in starts}
            backwards.append(PlannedFile(file.path, None, resumes))
            starts |= {k: min(span[0], resumes.get(k, NEVER)) for k, span in file.spans.items()}
        groups.append(backwards[::-1])
    return groups


def _start(file: Contents) -> tuple[int, str]:
    return min((first for first, _ in file.spans.values()), default=0), file.path


def _connected(files: list[Contents]) -> Iterable[list[Contents]]:
    files_of: dict[str, list[Contents]] = defaultdict(list)
    for file in files:
        for key in file.spans:
            files_of[key].append(file)
    left = {file.path: file for file in files}
    while left:
        group = [left.popitem()[1]]
        for file in group:  # It grows meanwhile.
            others = (other for key in file.spans for other in files_of.pop(key, ()))
            group.extend(left.pop(other.path) for other in others if other.path in left)
        yield group
