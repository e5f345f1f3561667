"""What the command says on stderr, and what it keeps quiet."""

import contextlib
import logging
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import TextIO

from beam_dataflow.warning import Warner

PROGRAM = "beam-dataflow"
#: Takes a terminal's cursor to the start of its line, and wipes the line.
WIPE = "\r\x1b[K"

_screen: TextIO | None = None


def screen() -> TextIO:
    """Where the command's own messages go."""
    return _screen or sys.stderr


def say(kind: str, message: str) -> None:
    """Writes one line, over the progress line if there is one."""
    wipe = WIPE if screen().isatty() else ""
    line = " ".join(message.splitlines())
    print(f"{wipe}{PROGRAM}: {kind}: {line}", file=screen(), flush=True)


def show(line: str) -> None:
    """Writes a line of the result to stdout."""
    # The progress line may be there, and the terminal may lack some of the letters.
    wipe = WIPE if sys.stdout.isatty() else ""
    encoding = sys.stdout.encoding or "utf-8"
    text = line.encode(encoding, "backslashreplace").decode(encoding)
    print(f"{wipe}{text}\n", end="", flush=True)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


@contextlib.contextmanager
def in_background(follow: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs a display in a thread. On leaving, sets its event and waits for it to return."""
    stop = threading.Event()
    thread = threading.Thread(target=follow, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def silence_libraries() -> None:
    """For the rest of the process, drops what decoders, gRPC and child processes write."""
    global _screen
    sys.stderr.flush()
    _screen = sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)


def silence_workers() -> None:
    """After ``silence_libraries``, also drops what Python code prints to ``sys.stderr``.

    Beam's worker threads print tracebacks when a job fails or is stopped, even after its end. A
    failure that matters reaches the main thread too.
    """
    if _screen:
        sys.stderr = sys.__stderr__
        sys.excepthook = lambda _, error, __: traceback.print_exception(error, file=_screen)


@contextlib.contextmanager
def logging_for(verbose: bool) -> Iterator[None]:
    """Shows the product's own warnings, each once. With ``verbose``, shows every log."""
    root = logging.getLogger()
    handler = logging.StreamHandler() if verbose else _OwnWarnings()
    handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    before = root.handlers, root.level
    root.handlers = [handler]
    root.setLevel(logging.INFO if verbose else logging.WARNING)
    try:
        with warnings.catch_warnings(action=None if verbose else "ignore"):
            yield
    finally:
        # Beam logs as it stops its servers at exit, and would install a handler if there was none.
        root.handlers = before[0] or [handler]
        root.setLevel(before[1])


class _OwnWarnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.addFilter(logging.Filter("beam_dataflow"))
        self._warner = Warner()

    def emit(self, record: logging.LogRecord) -> None:
        if self._warner.is_new(message := record.getMessage()):
            say("warning", message)
