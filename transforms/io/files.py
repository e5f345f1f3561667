"""Finds and opens files, on any of Beam's file systems."""

import dataclasses
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, BinaryIO, cast

from beam_dataflow.media import telephony
from beam_dataflow.parameters import CheckedBy, Parameters
from beam_dataflow.transforms.io import file_systems

Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_VIDEO: tuple[str, ...] = (
    ".3g2",
    ".3gp",
    ".asf",
    ".avi",
    ".flv",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
)
_VIDEO += (".mpg", ".mts", ".ogv", ".webm", ".wmv")
_AUDIO: tuple[str, ...] = (
    ".3ga",
    ".aac",
    ".ac3",
    ".aif",
    ".aifc",
    ".aiff",
    ".amr",
    ".ape",
    ".au",
    ".awb",
    ".caf",
)
_AUDIO += (".flac", ".m4a", ".m4b", ".mka", ".mp2", ".mp3", ".oga", ".ogg", ".opus", ".rf64")
_AUDIO += (".sph", ".spx", ".w64", ".wav", ".wave", ".weba", ".wma", ".wv")
_AUDIO += (*telephony.UNCODED, *telephony.CODED)
_TABLE = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq")

_ESCAPE = re.compile(r"\\x(5c|[89a-f][0-9a-f])")


@dataclasses.dataclass(frozen=True)
class FileKind:
    """The files that a search takes."""

    name: str
    extensions: tuple[str, ...]
    examples: str

    def includes(self, path: str) -> bool:
        return path.lower().endswith(self.extensions)

    def none_in(self, patterns: list[str]) -> str:
        return (
            f"no {self.name} found in {', '.join(map(repr, patterns))}: give {self.examples} "
            "files, folders that hold some, or globs."
        )


AUDIO = FileKind("audio", _AUDIO + _VIDEO, "WAV, MP3, M4A or other audio")
VIDEO = FileKind("video", _VIDEO, "MP4, MOV, MKV or other video")
TABLES = FileKind(
    "table", (*_TABLE, *(f"{each}.gz" for each in _TABLE)), "CSV, TSV, JSON Lines or Parquet"
)


@dataclasses.dataclass(frozen=True)
class FoundFiles:
    #: Sorted, and each file once.
    paths: list[str]
    #: The patterns that gave none.
    barren: list[str]
    #: How many files were passed over: of each other extension, or as hidden.
    skipped: Counter[str]

    def skipped_text(self) -> str:
        counts = sorted(self.skipped.items(), key=lambda each: (-each[1], each[0]))
        return ", ".join(f"{count:,} {name or 'without extension'}" for name, count in counts)


def _as_patterns(_: str, inputs: Patterns) -> list[str]:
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


@dataclasses.dataclass(eq=False, repr=False)
class FileParameters(Parameters):
    """Those of every transform that reads files."""

    inputs: Annotated[
        Patterns,
        CheckedBy(
            "A file, folder or glob on one of Beam's file systems, or a list of those.",
            check=_as_patterns,
        ),
    ]

    def _given_patterns(self) -> list[str]:
        return cast(list[str], self.inputs)


def find(patterns: Iterable[str], kind: FileKind) -> FoundFiles:
    """A name that exists is never read as a glob. A file that is named counts, whatever it is."""
    found: dict[str, str] = {}
    barren, skipped = [], dict[str, str]()
    for pattern in patterns:
        local = file_systems.is_local(pattern)
        real = os.path.realpath if local else str
        if _is_local_file(pattern) if local else _is_remote_file(pattern):
            paths = [pattern]
        else:
            paths = sorted(_local_files(pattern) if local else _remote_files(pattern))
            # macOS leaves a "._" file of attributes beside each file that it copies.
            paths = [path for path in paths if not os.path.basename(path).startswith("._")]
            hidden = {path for path in paths if kind is TABLES and _is_hidden(path, pattern)}
            # Hidden files of other kinds are a dataset's marks and checksums: nobody misses them.
            skipped |= {
                real(path): "hidden" if path in hidden else _extension(path)
                for path in paths
                if kind.includes(path) == (path in hidden)
            }
            paths = [path for path in paths if kind.includes(path) and path not in hidden]
        if not paths:
            barren.append(pattern)
        for path in paths:
            found.setdefault(real(path), _escaped(path))
    reasons = (reason for path, reason in skipped.items() if path not in found)
    return FoundFiles(sorted(found.values()), barren, Counter(reasons))


def _extension(path: str) -> str:
    return os.path.splitext(_escaped(path))[1].lower()


def _is_hidden(path: str, pattern: str) -> bool:
    """Whether a name under the folder, or under what the glob matches, starts with _ or a dot."""
    given, names = (re.findall(rf"[^/{re.escape(os.sep)}]+", each) for each in (pattern, path))
    return any(name.startswith(("_", ".")) for name in names[len(given) :])


def open_file(path: str) -> BinaryIO:
    """Opens a file that was found. Its storage fails with ``OSError``."""
    name = system_path(path)
    if _is_local_file(name) and not os.path.isfile(name):
        raise OSError("it is a pipe or a device. Save it to a file first")
    return file_systems.open_file(name)


def _is_local_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _escaped(path: str) -> str:
    """Beam's keys are UTF-8. A byte of a name that is not is written as ``\\xe9``.

    So that no two names get one key, a backslash that would read as such is written as ``\\x5c``.
    """
    if not _has_bytes(path):
        return path
    return os.fsencode(_ESCAPE.sub(r"\\x5cx\1", path)).decode(errors="backslashreplace")


def system_path(path: str) -> str:
    """The path of a file that was found, as the system takes it in this process's locale."""
    if not _has_bytes(path):
        return path
    name = _ESCAPE.sub(lambda byte: bytes.fromhex(byte[1]).decode(errors="surrogateescape"), path)
    return os.fsdecode(name.encode(errors="surrogateescape"))


def _has_bytes(path: str) -> bool:
    """Whether its file system takes any bytes as a name."""
    return os.name == "posix" and file_systems.is_local(path)


def _local_files(pattern: str) -> Iterator[str]:
    """Beam's own matching finds nothing for "*.wav", and cannot be told that "[" is a letter."""
    if os.path.isdir(pattern):
        matches = [pattern]
    else:
        matches = _matches(pattern.replace("[", "[[]")) or _matches(pattern)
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


def _matches(pattern: str) -> list[str]:
    """``glob`` passes over a folder that it cannot list, so each one on its way is tried first."""
    head = pattern
    while glob.has_magic(head.replace("[[]", "")):
        head, name = os.path.split(head)
        searched = os.path.join(head, name if name == "**" else "", "")
        for folder in glob.glob(searched or os.curdir, recursive=True):
            try:
                os.scandir(folder).close()
            except OSError as error:
                _cannot_list(error)
    return glob.glob(pattern, recursive=True)


def _cannot_list(error: OSError) -> None:
    raise type(error)(
        f"cannot list the folder {error.filename}: {error.strerror}. Check its permissions, or "
        "give inputs that do not include it."
    ) from error


def _is_remote_file(pattern: str) -> bool:
    return (
        not pattern.endswith("/")
        and file_systems.exists(pattern)
        and not file_systems.files_under(pattern)
    )


def _remote_files(pattern: str) -> list[str]:
    is_glob = "*" in pattern or "?" in pattern
    found = [] if is_glob else file_systems.files_under(pattern)
    return found or (file_systems.matching(pattern) if glob.has_magic(pattern) else [])
