"""How workers tell the command what they did: small files in the output folder.

Files reach the command from every runner, as the job goes, and cost it no memory. A worker that
is retried writes its records again; reading them back gives each once.
"""

import heapq
import itertools
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.pipelines.output.folder import OutputFolder, json_line, stream_name
from beam_dataflow.transforms.io.tracks import Ending

#: A line of an index. It has ``stream``, ``start_time`` and ``end_time``; those and its ``path``,
#: if it has one, are its identity.
Record = dict[str, Any]

RESULTS = "results"
REJECTIONS = "rejections"
_ENDINGS = "endings"

_PAGE_RECORDS = 1000
_PAGE_SECONDS = 0.5


class Journal:
    """A page is a sorted file of one stream's records, named for the times that it covers."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder

    def add(self, book: str, stream: str, records: list[Record]) -> None:
        records = sorted(records, key=_identity)
        page = f"{records[0]['start_time']}_{records[-1]['end_time']}_{uuid.uuid4().hex}"
        name = f"{self._folder.scratch}/{book}/{stream_name(stream)}/{page}"
        self._folder.write(name, b"".join(map(json_line, records)))

    def records(self, book: str, stream: str) -> Iterator[Record]:
        """A stream's records in order and once each, holding only the pages that overlap."""
        return (
            next(copies) for _, copies in itertools.groupby(self._merged(book, stream), _identity)
        )

    def add_ending(self, ending: Ending) -> None:
        name = f"{self._folder.scratch}/{_ENDINGS}/{stream_name(ending.path)}"
        self._folder.write(name, json_line(ending._asdict()))

    def endings(self) -> dict[str, Ending]:
        """By path, for the files that have ended."""
        return {ending.path: ending for ending in map(self.ending, self.ended())}

    def ending(self, name: str) -> Ending:
        return Ending(**json.loads(self._folder.read(f"{self._folder.scratch}/{_ENDINGS}/{name}")))

    def ended(self) -> list[str]:
        """The names of the streams whose files have been read."""
        return self._folder.names(f"{self._folder.scratch}/{_ENDINGS}")

    def reached(self) -> dict[str, float]:
        """By a stream's name, the time up to which it has results."""
        times: dict[str, float] = defaultdict(float)
        for path in self._folder.names(f"{self._folder.scratch}/{RESULTS}"):
            name, page = path.split("/")
            times[name] = max(times[name], _page_times(page)[1])
        return times

    def _merged(self, book: str, stream: str) -> Iterator[Record]:
        folder = f"{self._folder.scratch}/{book}/{stream_name(stream)}"
        waiting: list[tuple[Any, int, Record]] = []
        ticket = itertools.count()
        for page in sorted(self._folder.names(folder), key=_page_times):
            while waiting and waiting[0][2]["start_time"] < _page_times(page)[0]:
                yield heapq.heappop(waiting)[2]
            for line in self._folder.read(f"{folder}/{page}").splitlines():
                record = json.loads(line)
                heapq.heappush(waiting, (_identity(record), next(ticket), record))
        while waiting:
            yield heapq.heappop(waiting)[2]


class RecordFn(beam.DoFn):
    """Writes records to one of the journal's books, by the end of their bundle."""

    def __init__(self, journal: Journal, book: str) -> None:
        self._journal = journal
        self._book = book

    def start_bundle(self) -> None:
        self._held: dict[str, list[Record]] = defaultdict(list)
        self._count = 0
        self._due = time.monotonic() + _PAGE_SECONDS

    def process(self, record: Record) -> None:
        self._held[record["stream"]].append(record)
        self._count += 1
        if self._count >= _PAGE_RECORDS or time.monotonic() >= self._due:
            self.finish_bundle()

    def finish_bundle(self) -> None:
        for stream, records in self._held.items():
            self._journal.add(self._book, stream, records)
        self.start_bundle()


def _identity(record: Record) -> tuple[float, float, str]:
    return record["start_time"], record["end_time"], record.get("path", "")


def _page_times(page: str) -> tuple[float, float]:
    start, end, _ = page.split("_")
    return float(start), float(end)
