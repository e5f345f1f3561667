"""Finds and opens files, on any of Beam's file systems."""

import glob
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_dataflow.media.decoding import AudioReader, unreadable
from beam_dataflow.transforms.io import stores

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

AUDIO_EXTENSIONS = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".aif", ".aifc", ".aiff", ".au", ".caf", ".rf64", ".w64"),
)
TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq")
_UNSUPPORTED_EXTENSIONS = (".aac", ".amr", ".m4a", ".m4b", ".wma")

_ESCAPE = re.compile(r"\\x(5c|[89a-f][0-9a-f])")
_LOG = logging.getLogger(__name__)


def as_patterns(inputs: Inputs) -> list[str]:
    """Returns one input or several as a list of strings."""
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
    patterns: list[Any] = list(inputs) if several else [inputs]  # type: ignore[arg-type]
    for pattern in patterns:
        if not isinstance(pattern, str | os.PathLike):
            raise TypeError(
                f"inputs must be files, folders or globs, not {type(pattern).__name__} {pattern!r}."
            )
    if not patterns:
        raise ValueError("inputs is empty: give at least one file, folder or glob.")
    return [os.fspath(pattern) for pattern in patterns]


def find_audio(patterns: Iterable[str]) -> tuple[list[str], list[str]]:
    return _find(patterns, _audio_among)


def find_tables(patterns: Iterable[str]) -> tuple[list[str], list[str]]:
    return _find(patterns, _tables_among)


def is_table(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(TABLE_EXTENSIONS)


def _find(
    patterns: Iterable[str], among: Callable[[Iterable[str]], list[str]]
) -> tuple[list[str], list[str]]:
    """Returns the sorted paths of the files, each once, and the patterns that gave none.

    A name that exists is never read as a glob. A file that is named counts whatever its extension.
    """
    found: dict[str, str] = {}
    barren = []
    for pattern in patterns:
        local = stores.is_local(pattern)
        if _is_local_file(pattern) if local else _is_remote_file(pattern):
            paths = [pattern]
        else:
            paths = among(_local_files(pattern) if local else _remote_files(pattern))
        if not paths:
            barren.append(pattern)
        for path in paths:
            found.setdefault(os.path.realpath(path) if local else path, _escaped(path))
    return sorted(found.values()), barren


def nothing_found(patterns: list[str]) -> str:
    """Words the failure to find audio."""
    return (
        f"no audio found in {', '.join(map(repr, patterns))}: give WAV, FLAC, Ogg or MP3 files, "
        "folders that hold some, or globs."
    )


def no_tables_found(patterns: list[str]) -> str:
    return (
        f"no table found in {', '.join(map(repr, patterns))}: give CSV, TSV, JSON Lines or Parquet "
        "files, folders that hold some, or globs."
    )


def open_file(path: str) -> BinaryIO:
    """Opens a file that was found. Each file system raises errors of its own."""
    name = _unescaped(path)
    if _is_local_file(name) and not os.path.isfile(name):
        raise OSError("it is a pipe or a device. Save it to a file first")
    return FileSystems.open(name, compression_type=CompressionTypes.UNCOMPRESSED)


def open_audio(path: str, start: int = 0) -> AudioReader:
    """Opens a file at a sample. Raises ``AudioError`` if it cannot be read."""
    try:
        file = open_file(path)
    except Exception as error:
        raise unreadable(path, error) from error
    return AudioReader(file, path, start)


def _is_local_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _escaped(path: str) -> str:
    """Beam's keys are UTF-8. A byte of a name that is not is written as ``\\xe9``.

    So that no two names get one key, a backslash that would read as such is written as ``\\x5c``.
    """
    if not _has_bytes(path):
        return path
    path = _ESCAPE.sub(r"\\x5cx\1", path)
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _unescaped(path: str) -> str:
    if not _has_bytes(path):
        return path
    return _ESCAPE.sub(lambda byte: bytes.fromhex(byte[1]).decode(errors="surrogateescape"), path)


def _has_bytes(path: str) -> bool:
    """Whether its file system takes any bytes as a name."""
    return os.name == "posix" and stores.is_local(path)


def _tables_among(paths: Iterable[str]) -> list[str]:
    return [
        path for path in paths if is_table(path) and not os.path.basename(path).startswith("._")
    ]


def _audio_among(paths: Iterable[str]) -> list[str]:
    audio, unsupported = [], []
    for path in sorted(paths):
        # macOS leaves a "._" file of attributes beside each file that it copies.
        if os.path.basename(path).startswith("._"):
            continue
        if path.lower().endswith(AUDIO_EXTENSIONS):
            audio.append(path)
        elif path.lower().endswith(_UNSUPPORTED_EXTENSIONS):
            unsupported.append(path)
    if unsupported:
        _LOG.warning(
            "skipped %d file(s) in a format that cannot be decoded, such as %s. "
            "Convert them to WAV, FLAC, Ogg or MP3.",
            len(unsupported),
            unsupported[0],
        )
    return audio


def _local_files(pattern: str) -> Iterator[str]:
    """Beam's own matching finds nothing for "*.wav", and cannot be told that "[" is a letter."""
    if os.path.isdir(pattern):
        matches = [pattern]
    else:
        plain_brackets = pattern.replace("[", "[[]")
        matches = glob.glob(plain_brackets, recursive=True) or glob.glob(pattern, recursive=True)
    seen: set[str] = set()
    for match in matches:
        if not os.path.isdir(match):
            yield match
            continue
        for folder, inner, names in os.walk(match, onerror=_cannot_list, followlinks=True):
            inner.sort()
            if (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            yield from (os.path.join(folder, name) for name in names)


def _cannot_list(error: OSError) -> None:
    _LOG.warning("skipped the folder %s: %s.", error.filename, error.strerror)


def _is_remote_file(pattern: str) -> bool:
    return not pattern.endswith("/") and stores.exists(pattern) and not stores.files_under(pattern)


def _remote_files(pattern: str) -> list[str]:
    is_glob = "*" in pattern or "?" in pattern
    found = [] if is_glob else stores.files_under(pattern)
    return found or (stores.matching(pattern) if glob.has_magic(pattern) else [])
