"""How workers tell the command what they did: small files in the output folder.

Files reach the command from every runner, as the job goes, and cost it no memory. A worker that
is retried writes its records again; reading them back gives each once.
"""

import heapq
import io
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

#: A line of an index. It has ``stream``, and ``start_time`` and ``end_time`` or else ``line``.
#: Those, and its ``channel``, ``window_start``, ``path`` and ``message``, are its identity.
Record = dict[str, Any]

RESULTS = "results"
REJECTIONS = "rejections"
_ENDINGS = "endings"

_PAGE_RECORDS = 1000
#: So much data counts as one more record.
_RECORD_BYTES = 8192
_PAGE_SECONDS = 0.5


def stream_fields(key: Any) -> Record:
    """How a record names its stream. The channels of a file share the file's pages."""
    return {"stream": key} if isinstance(key, str) else {"stream": key[0], "channel": key[1]}


class Journal:
    """A page is a sorted file of one stream's records, named for the times that it covers."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder

    def add(self, book: str, stream: str, records: list[Record]) -> None:
        records = sorted(records, key=_identity)
        page = f"{_times(records[0])[0]}_{_times(records[-1])[1]}_{uuid.uuid4().hex}"
        name = f"{self._folder.scratch}/{book}/{stream_name(stream)}/{page}"
        self._folder.write(name, b"".join(map(_encoded, records)))

    def records(self, book: str, stream: str) -> Iterator[Record]:
        """A stream's records in order and once each, holding only the pages that overlap."""
        return (
            next(copies) for _, copies in itertools.groupby(self._merged(book, stream), _identity)
        )

    def add_ending(self, ending: Ending) -> None:
        name = f"{self._folder.scratch}/{_ENDINGS}/{stream_name(ending.path)}{ending.piece}"
        self._folder.write(name, json_line(ending._asdict()))

    def streams(self, book: str) -> list[str]:
        """The streams that have records, in order."""
        top = f"{self._folder.scratch}/{book}"
        pages = {name.partition("/")[0]: name for name in self._folder.names(top)}
        firsts = [self._folder.read(f"{top}/{page}").partition(b"\n")[0] for page in pages.values()]
        return sorted(json.loads(line)["stream"] for line in firsts)

    def endings(self) -> list[Ending]:
        return sorted(map(self.ending, self.ended()), key=lambda ending: ending.path)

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
            while waiting and _times(waiting[0][2])[0] < _page_times(page)[0]:
                yield heapq.heappop(waiting)[2]
            for record in _decoded(self._folder.read(f"{folder}/{page}")):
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
        self._count += 1 + len(record.get("data", "")) // _RECORD_BYTES
        if self._count >= _PAGE_RECORDS or time.monotonic() >= self._due:
            self.finish_bundle()

    def finish_bundle(self) -> None:
        for stream, records in self._held.items():
            self._journal.add(self._book, stream, records)
        self.start_bundle()


def _encoded(record: Record) -> bytes:
    """A line of JSON. It has only the size of any ``data``, whose bytes follow it."""
    if "data" not in record:
        return json_line(record)
    return json_line(record | {"data": len(record["data"])}) + record["data"]


def _decoded(page: bytes) -> Iterator[Record]:
    file = io.BytesIO(page)
    for record in map(json.loads, file):
        if "data" in record:
            record["data"] = file.read(record["data"])
        yield record


def _identity(record: Record) -> tuple[float, float, int, int, str]:
    return (
        *_times(record),
        record.get("channel", 0),
        record.get("window_start", 0),
        record.get("path") or record.get("message", ""),
    )


def _times(record: Record) -> tuple[float, float]:
    if "line" in record:
        return record["line"], record["line"]
    return record["start_time"], record["end_time"]


def _page_times(page: str) -> tuple[float, float]:
    start, end, _ = page.split("_")
    return float(start), float(end)
