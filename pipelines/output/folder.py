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

from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.io.files import is_local, remote_files_under

#: The version of the folder's layout and of the fields in its files.
FORMAT = 1
LABEL = "format.json"
REJECTED = "rejected.jsonl"
#: Holds the journal and half-written files. It is gone once a run has finished.
UNFINISHED = ".unfinished"
# All that any subcommand writes. The indexes come first, so that an interrupted --overwrite
# leaves none behind whose files are gone.
_FILES = ("manifest.jsonl", "transcript.jsonl", REJECTED)
_FOLDERS = ("batches", "subtitles", UNFINISHED)


class OutputFolder:
    """Names are relative to the folder, with "/". A file appears whole or not at all."""

    def __init__(self, path: str) -> None:
        self._local = is_local(path)
        self.root = os.path.abspath(path) if self._local else path.rstrip("/")

    def path(self, name: str) -> str:
        return FileSystems.join(self.root, *name.split("/"))

    def check_free(self, overwrite: bool, inputs: list[str]) -> None:
        """Raises ``CommandError`` if a run would replace what it may not."""
        if self._local and os.path.exists(self.root) and not os.path.isdir(self.root):
            raise CommandError(f"--output {self.root} is a file: name a folder.")
        present = [name for name in (*_FILES, *_FOLDERS, LABEL) if self._exists(name)]
        foreign = [name for name in present if name in (*_FOLDERS, LABEL)]
        if foreign and not self._is_labelled():
            raise CommandError(
                f"{self.path(foreign[0])} was not written by this command, and is in its way. "
                "Move it, or choose another --output."
            )
        if present and not overwrite:
            what = "an unfinished run" if UNFINISHED in present else "an earlier result"
            raise CommandError(
                f"{self.root} holds {what}. Add --overwrite to replace it, "
                "or choose another --output."
            )
        resolve = os.path.realpath if self._local else str
        doomed = tuple(FileSystems.join(resolve(self.path(name)), "") for name in foreign)
        for path in inputs if doomed else []:
            if resolve(path).startswith(doomed):
                raise CommandError(f"--overwrite would delete the input {path}. Move it first.")

    def begin(self, command: str) -> None:
        """Removes an earlier result, and nothing else, and labels the folder."""
        for name in (*_FILES, *_FOLDERS):
            self.delete(name)
        self.write(
            LABEL, json_line({"writer": "beam-dataflow", "command": command, "format": FORMAT})
        )

    def release_if_empty(self) -> None:
        """Lets a run that failed before it wrote a result be repeated without --overwrite."""
        if not any(self.names(name) for name in _FOLDERS):
            for name in (*_FOLDERS, LABEL):
                self.delete(name)

    def write(self, name: str, data: bytes) -> None:
        """Writes a file. Workers may do so twice, or at once."""
        # An object store shows a file only once it is complete, and charges for a rename.
        with self.writing(name) if self._local else _create(self.path(name)) as file:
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
        draft, target = self.path(f"{UNFINISHED}/{uuid.uuid4().hex}.draft"), self.path(name)
        with _create(draft) as file:
            yield file
        if self._local:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft, target)
        else:
            FileSystems.rename([draft], [target])

    def read(self, name: str) -> bytes:
        plain = CompressionTypes.UNCOMPRESSED
        with FileSystems.open(self.path(name), compression_type=plain) as file:
            return file.read()

    def names(self, folder: str) -> list[str]:
        """The files under an inner folder, to any depth, relative to that folder."""
        top = self.path(folder)
        if not self._local:
            return [path[len(top) + 1 :] for path in remote_files_under(top)]
        return [
            os.path.join(inner, name)[len(top) + 1 :].replace(os.sep, "/")
            for inner, _, names in os.walk(top)
            for name in names
        ]

    def delete(self, name: str) -> None:
        """Removes a file or an inner folder, if it is there."""
        if not self._local and name in _FOLDERS:
            if paths := remote_files_under(self.path(name)):
                FileSystems.delete(paths)
        elif not self._local:
            if self._exists(name):
                FileSystems.delete([self.path(name)])
        elif os.path.isdir(self.path(name)) and not os.path.islink(self.path(name)):
            shutil.rmtree(self.path(name))
        elif self._exists(name):
            os.remove(self.path(name))

    def _exists(self, name: str) -> bool:
        if self._local:
            return os.path.lexists(self.path(name))
        return bool(self.names(name)) if name in _FOLDERS else FileSystems.exists(self.path(name))

    def _is_labelled(self) -> bool:
        return self._exists(LABEL) and b'"beam-dataflow"' in self.read(LABEL)


def stream_name(path: str) -> str:
    """A file name for a stream. Files of one name in different folders get different ones."""
    stem = os.path.splitext(re.split(r"[/\\]", path)[-1])[0]
    readable = re.sub(r"[^\w-]+", "_", stem).strip("_-")[:48] or "audio"
    return f"{readable}-{hashlib.sha256(path.encode()).hexdigest()[:12]}"


def json_line(record: Any) -> bytes:
    return (json.dumps(record, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _create(path: str) -> BinaryIO:
    return FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED)
