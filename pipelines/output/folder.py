"""The folder that a run writes, on any of Beam's file systems."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_dataflow.transforms.io import file_systems
from beam_dataflow.transforms.io.folders import Folder

#: Holds a folder for each run, with its journal and half-written files, until the run has finished.
UNFINISHED = ".unfinished"


class OutputFolder(Folder):
    """A file appears whole or not at all."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        #: The inner folder that only this run writes to.
        self.scratch = f"{UNFINISHED}/{uuid.uuid4().hex}"

    def write(self, name: str, data: bytes) -> None:
        """Writes a file. Workers may do so twice, or at once."""
        # An object store shows a file only once it is complete, and charges for a rename.
        direct = not self.is_local and not file_systems.has_folders(self.root)
        with _create(self.path(name)) if direct else self.writing(name) as file:
            file.write(data)

    def write_lines(self, name: str, records: Iterable[dict[str, Any]]) -> int:
        """Writes JSON lines, one at a time, and returns their number."""
        count = 0
        with self.writing(name) as file:
            for record in records:
                file.write(json_line(record))
                count += 1
        return count

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        draft, target = self.path(f"{self.scratch}/{uuid.uuid4().hex}.draft"), self.path(name)
        with _create(draft) as file:
            yield file
        if self.is_local:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft, target)
        else:
            file_systems.rename(draft, target)

    def delete(self, names: list[str]) -> None:
        """Removes files, and inner folders whose names end in "/", if they are there."""
        paths = [self.path(name) for name in names]
        if not self.is_local:
            file_systems.delete(paths)
            return
        for path in map(os.path.normpath, paths):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.remove(path)


def stream_name(path: str) -> str:
    """A file name for a stream. Files of one name in different folders get different ones."""
    stem = os.path.splitext(re.split(r"[/\\]", path)[-1])[0]
    readable = re.sub(r"[^\w-]+", "_", stem).strip("_-")[:48] or "audio"
    return f"{readable}-{hashlib.sha256(path.encode()).hexdigest()[:12]}"


def json_line(record: Any) -> bytes:
    return (json.dumps(record, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


@contextlib.contextmanager
def _create(path: str) -> Iterator[BinaryIO]:
    plain = CompressionTypes.UNCOMPRESSED
    with (
        file_systems.failing_as_os_error(path),
        FileSystems.create(path, compression_type=plain) as file,
    ):
        yield file
