"""A file as the decoders see it."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO, TypeVar

T = TypeVar("T")
_SEARCH_BYTES = 2**20


class Undecodable(Exception):
    """Says why a file's contents cannot be read."""


class NoTrack(Undecodable):
    """The file has only pictures where sound is wanted, or the other way round."""


class Storage:
    """A decoder would take an exception for the end of the file, so it is kept in ``failure``.

    It has no name, so a file's extension says nothing to the decoder.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self.failure: BaseException | None = None
        file.seek(0, io.SEEK_END)
        self.size = file.tell()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 2**62:
            return -1  # A size that a pipe has left leads nowhere.
        self._position = position
        return position

    def read(self, count: int) -> bytes:
        data = self.at(self._position, count)
        self._position += len(data)
        return data

    def at(self, offset: int, count: int) -> bytes:
        """Some bytes, without a change of position."""
        if self.failure or offset >= self.size:
            return b""
        try:
            self._file.seek(max(0, offset))
            return self._file.read(count)
        except BaseException as failure:
            self.failure = failure
            return b""

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Raises what the file has raised, in place of what a decoder made of that."""
        try:
            yield
        finally:
            if self.failure:
                raise self.failure

    def guarded(self, decoded: Iterator[T]) -> Iterator[T]:
        """If a decoder gives up in mid-file, that ends this file and not the job.

        Any other error is our own. It is raised, so that the file is not blamed for it.
        """
        import av

        try:
            yield from decoded
        except av.FFmpegError as error:
            self.failure = self.failure or Undecodable(f"the decoder gave up ({error})")

    def second_file(self, offset: int) -> str | None:
        """A warning, if the bytes that begin this file come again after ``offset``."""
        head = self.at(0, 12)
        mark = head[4:] if head[4:8] == b"ftyp" else head[:4]
        for start in range(offset, self.size, _SEARCH_BYTES):
            if mark in self.at(start, _SEARCH_BYTES + len(mark)):
                return "it was joined from several files, and only the first was read. Give those"
        return None
