"""The progress line, which follows the journal and so works with every runner."""

import contextlib
import functools
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from beam_dataflow.media.decoding import AudioReader
from beam_dataflow.pipelines.cli.console import WIPE, in_background, screen
from beam_dataflow.pipelines.output.journal import Journal
from beam_dataflow.transforms.io.files import TABLES, FileKind, open_file
from beam_dataflow.transforms.io.tracks import Ending

_INTERVAL = 0.25
#: Beyond this many files, their count says as much as their lengths, which take long to get.
_MOST_FILES_TO_MEASURE = 200


@contextlib.contextmanager
def showing_progress(journal: Journal, paths: list[str], kind: FileKind) -> Iterator[None]:
    """Keeps one line up to date on stderr, if that is a terminal."""
    if not screen().isatty():
        yield
        return
    try:
        with in_background(
            functools.partial(_follow_tables if kind is TABLES else _follow, journal, paths)
        ):
            yield
    finally:
        _show("")


def durations(paths: Iterable[str]) -> Iterator[float]:
    """Each file's seconds, by its header if that has them; 0 if it cannot be read."""
    for path in paths:
        try:
            with AudioReader(open_file(path), path, allow_partial=True) as reader:
                while reader.seconds is None and not reader.at_end:
                    reader.read(2**16)
                seconds = reader.seconds or reader.position / reader.sample_rate
        except Exception:  # The run itself reports it.
            seconds = 0
        yield seconds


def _follow(journal: Journal, paths: list[str], stop: threading.Event) -> None:
    began = time.monotonic()
    _show(f"0/{len(paths):,} files")
    total = 0.0
    for seconds in durations(paths if len(paths) <= _MOST_FILES_TO_MEASURE else []):
        total += seconds
        if stop.is_set():
            return
    ended: dict[str, float] = {}

    def look() -> None:
        for name in journal.ended():
            if name not in ended:
                ended[name] = journal.ending(name).seconds
        reached = {name: time / 1000 for name, time in journal.reached().items()}
        done = sum((reached | ended).values())
        share = done / total if total else len(ended) / len(paths)
        _show_bar(share, f"{len(ended):,}/{len(paths):,} files, {done:,.0f} s read", began)

    _repeat(look, stop)


def _follow_tables(journal: Journal, paths: list[str], stop: threading.Event) -> None:
    began, pieces = time.monotonic(), dict[str, Ending]()

    def look() -> None:
        pieces.update(
            {name: journal.ending(name) for name in journal.ended() if name not in pieces}
        )
        share = sum(piece.share for piece in pieces.values()) / len(paths)
        rows = sum(piece.rows for piece in pieces.values())
        _show_bar(share, f"{rows:,} rows read, {len(journal.reached()):,} streams cut", began)

    _repeat(look, stop)


def _repeat(look: Callable[[], None], stop: threading.Event) -> None:
    pause = 0.0
    while not stop.wait(pause):
        looked = time.monotonic()
        # A look that fails costs one update. The run itself reports storage that stays broken.
        with contextlib.suppress(OSError):
            look()
        pause = max(_INTERVAL, 20 * (time.monotonic() - looked))


def _show_bar(share: float, text: str, began: float) -> None:
    share = min(1, share)
    _show(
        f"{share:4.0%} [{'#' * int(share * 20):.<20}] {text} in {time.monotonic() - began:,.0f} s"
    )


def _show(line: str) -> None:
    width = shutil.get_terminal_size().columns - 1
    print(WIPE + line[:width], end="", file=screen(), flush=True)
