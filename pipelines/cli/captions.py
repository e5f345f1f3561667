"""Prints each line of a live transcript as soon as a worker has written it."""

import contextlib
import json
import threading
import time

from beam_dataflow.pipelines.cli.console import in_background, show
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.pipelines.output.journal import RESULTS
from beam_dataflow.pipelines.output.subtitles import clock_time

_INTERVAL = 0.1


def showing_captions(folder: OutputFolder) -> contextlib.AbstractContextManager[None]:
    """Follows the journal, so it works wherever the workers run. A retried line is shown once."""
    return in_background(_Captions(folder).follow)


class _Captions:
    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder
        self._book = f"{folder.scratch}/{RESULTS}"
        self._pages: set[str] = set()
        self._shown: set[tuple[str, float]] = set()

    def follow(self, stop: threading.Event) -> None:
        pause, stopped = 0.0, False
        while not stopped:
            stopped = stop.wait(pause)
            began = time.monotonic()
            # The next look makes up for one that fails, and the transcript has every line anyway.
            with contextlib.suppress(OSError):
                self._show_new()
            pause = max(_INTERVAL, 10 * (time.monotonic() - began))

    def _show_new(self) -> None:
        pages = set(self._folder.names(self._book)) - self._pages
        texts = [self._folder.read(f"{self._book}/{page}") for page in pages]
        self._pages |= pages
        lines = [json.loads(line) for text in texts for line in text.splitlines()]
        for line in sorted(lines, key=lambda line: (line["start_time"], line["stream"])):
            name = line["stream"] + (f" channel {line['channel']}" if "channel" in line else "")
            if (identity := (name, line["start_time"])) not in self._shown:
                self._shown.add(identity)
                show(f"{clock_time(line['start_time'])}\t{name}\t{line['text']}")
