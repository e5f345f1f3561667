"""Reads a folder on any of Beam's file systems."""

import os
from typing import BinaryIO

from beam_dataflow.transforms.io import file_systems


class Folder:
    """Names are relative to the folder, with "/"."""

    def __init__(self, path: str) -> None:
        self.is_local = file_systems.is_local(path)
        self.root = os.path.abspath(path) if self.is_local else path.rstrip("/")

    def path(self, name: str) -> str:
        if not self.is_local:
            return f"{self.root}/{name}"
        # Names are UTF-8 on disk whatever the locale, so every machine reads the same folder.
        inner = os.fsdecode(name.encode(errors="surrogateescape"))
        return os.path.join(self.root, *inner.split("/"))

    def open(self, name: str) -> BinaryIO:
        return file_systems.open_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def names(self, folder: str) -> list[str]:
        """The files under an inner folder, to any depth, relative to that folder."""
        top = self.path(folder)
        if not self.is_local:
            return [path[len(top) + 1 :] for path in file_systems.files_under(top)]
        walk = os.walk(top, onerror=_raise_unless_missing)
        paths = [os.path.join(inner, name) for inner, _, names in walk for name in names]
        names = [path[len(top) + 1 :].replace(os.sep, "/") for path in paths]
        return [os.fsencode(name).decode(errors="surrogateescape") for name in names]

    def exists(self, name: str) -> bool:
        """Whether there is a file or an inner folder of that name."""
        if self.is_local:
            return os.path.lexists(self.path(name))
        return file_systems.exists(self.path(name)) or bool(self.names(name))


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
