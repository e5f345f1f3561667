"""Beam's file systems that are not local, made to behave alike. Names are never read as globs."""

import contextlib
import glob
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import BeamIOError, CompressionTypes, FileMetadata
from apache_beam.io.filesystems import FileSystems


def is_local(path: str) -> bool:
    return FileSystems.get_scheme(path) is None


@contextlib.contextmanager
def failing_as_os_error(path: str) -> Iterator[None]:
    """Each file system has errors of its own."""
    try:
        yield
    except Exception as error:
        cause: Any = error
        while isinstance(getattr(cause, "exception_details", None), dict):
            cause = next(iter(cause.exception_details.values()))
        if cause is error and isinstance(error, OSError):
            raise
        raise OSError(f"{path}: {cause}") from error


def open_file(path: str) -> BinaryIO:
    """Opens a file for reading. Whatever goes wrong with its storage is an ``OSError``."""
    with failing_as_os_error(path):
        file = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    return file if is_local(path) else io.BufferedReader(_RemoteFile(file, path))


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with failing_as_os_error(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with failing_as_os_error(self._path):
            return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()


def has_folders(path: str) -> bool:
    with failing_as_os_error(path):
        return bool(FileSystems.get_filesystem(path).has_dirs())


def exists(path: str) -> bool:
    is_bucket = "/" not in path.rstrip("/").partition("://")[2]
    with failing_as_os_error(path):
        return not (is_bucket and not has_folders(path)) and FileSystems.exists(path)


def files_under(folder: str) -> list[str]:
    """Lists a folder, to any depth."""
    folder = folder.rstrip("/") + "/"
    if not has_folders(folder):
        # Beam's patterns cannot quote a character, but "?" matches it.
        matches = _match(re.sub(r"[\[*]", "?", folder) + "**")
        return [each.path for each in matches if each.path.startswith(folder)]
    return _walk(folder) or [] if exists(folder) else []


def matching(pattern: str) -> list[str]:
    """The files that a glob matches, or that are in the folders that it matches."""
    matches = _match(pattern)
    return _with_contents(matches) if has_folders(pattern) else [each.path for each in matches]


def delete(paths: list[str]) -> None:
    """Removes files, and folders whose paths end in "/"."""
    if not paths:
        return
    if FileSystems.get_scheme(paths[0]) == "gs":  # It alone reads a file's path as a glob.
        paths = [path if path.endswith("/") else glob.escape(path) for path in paths]
    with failing_as_os_error(paths[0]):
        FileSystems.delete(paths)


def rename(source: str, target: str) -> None:
    """Moves a file, over any that is there."""
    with failing_as_os_error(target):
        if has_folders(target):
            parent = target.rpartition("/")[0]
            if exists(target):
                FileSystems.delete([target])
            with contextlib.suppress(BeamIOError):  # It is there already.
                FileSystems.mkdirs(parent)
        FileSystems.rename([source], [target])


def _walk(path: str) -> list[str] | None:
    """The files under a path, or None if it is a file itself."""
    try:
        with failing_as_os_error(path):
            # Matching sees one level only, and none past a bracket, so nothing public serves.
            entries = list(FileSystems.get_filesystem(path)._list(path))
    except OSError as error:
        if "not a directory" in str(error):
            return None
        raise
    return _with_contents(entries)


def _with_contents(entries: list[FileMetadata]) -> list[str]:
    paths: list[str] = []
    for entry in entries:
        # Beam lists a folder as it does an empty file.
        inner = None if entry.size_in_bytes else _walk(entry.path)
        paths += [entry.path] if inner is None else inner
    return paths


def _match(pattern: str) -> list[FileMetadata]:
    with failing_as_os_error(pattern):
        return list(FileSystems.match([pattern])[0].metadata_list)
