"""A file as the decoders see it, and what went wrong in reading it."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO, TypeVar

T = TypeVar("T")
_MOST_LOSSES = 3


class Undecodable(Exception):
    """Says why a file's contents cannot be read."""


class NoTrack(Undecodable):
    """The file has only pictures where sound is wanted, or the other way round."""


class Incomplete(Exception):
    """Says why a file can be read only in part."""


class Storage:
    """It has no name, so a file's extension says nothing to the decoder.

    Attributes:
        failure: What ended the reading. A decoder would take an exception for the end of the file.
        stop: Where ``read`` has met the mark of ``stop_at``, once it has.
        losses: With ``allow_partial``, the first few causes for which a part was not read.
    """

    def __init__(self, file: BinaryIO, *, allow_partial: bool) -> None:
        self._file, self._allows_partial = file, allow_partial
        self._start = self._position = 0
        self._mark, self._mark_from = b"", 0
        self.stop: int | None = None
        self.failure: BaseException | None = None
        self.losses: list[str] = []
        file.seek(0, io.SEEK_END)
        self.size = file.tell()

    def lose(self, cause: str) -> None:
        """Call it before passing over a part of the file. Raises unless that is allowed."""
        if not self._allows_partial:
            raise Incomplete(cause)
        if len(self.losses) < _MOST_LOSSES and cause not in self.losses:
            self.losses.append(cause)

    def narrow(self, start: int, end: int) -> None:
        """From now on, the file is just these bytes."""
        self._start, self.size = self._start + start, end - start
        self._mark, self.stop = b"", None

    def stop_at(self, mark: bytes, offset: int) -> None:
        """Makes ``read`` end where these bytes first come, from ``offset`` on."""
        self._mark, self._mark_from = mark, offset

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 2**62:
            return -1  # A size that a pipe has left leads nowhere.
        self._position = position
        return position

    def read(self, count: int) -> bytes:
        at = self._position
        data = self.at(at, count + len(self._mark))
        if self._mark and self.stop is None:
            found = data.find(self._mark, max(0, self._mark_from - at))
            self.stop = None if found < 0 else at + found
        data = data[: count if self.stop is None else max(0, min(count, self.stop - at))]
        self._position += len(data)
        return data

    def at(self, offset: int, count: int) -> bytes:
        """Some bytes, without a change of position."""
        if self.failure or offset >= self.size:
            return b""
        try:
            self._file.seek(self._start + max(0, offset))
            return self._file.read(min(count, self.size - offset))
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
        """A loss in mid-file, or a decoder that gives up there, ends this file and not the job.

        Any other error is our own. It is raised, so that the file is not blamed for it.
        """
        import av

        try:
            try:
                yield from decoded
            except av.FFmpegError as error:
                self.lose(f"the decoder gave up ({error})")
        except Incomplete as error:
            self.failure = self.failure or error
