"""Runs the commands of a page of the docs, each in a shell of its own, as a reader would."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from tests.engines import ROOT, wait_for


def block(page, words, language="sh"):
    """The one block of code on a page that has these words."""
    text = (ROOT / "docs" / page).read_text()
    [found] = [b for b in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) if words in b]
    return found.strip()


def replaced(text, old, new):
    assert old in text, f"The page no longer says {old}."
    return text.replace(old, str(new))


class Terminal:
    """A running script. Its ``python`` is that of the tests."""

    def __init__(self, script, folder, log, **variables):
        self.script, self.log = script, log
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with log.open("w") as output:
            self.process = psutil.Popen(
                ["bash", "-ec", script],
                cwd=folder,
                env=os.environ | {"PATH": path} | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def __str__(self):
        return f"$ {self.script}\n{self.log.read_text()[-5000:]}"

    def wait_for(self, condition, what):
        """Gives up at once if the script ends first."""

        def checked():
            assert self.process.poll() is None, str(self)
            return condition()

        return wait_for(checked, what, 240)

    def finish(self):
        """Waits for the script to succeed, and returns what it printed."""
        assert self.process.wait(300) == 0, str(self)
        return self.log.read_text()

    def close(self):
        if self.process.poll() is None:
            family = [self.process, *self.process.children(recursive=True)]
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


@contextlib.contextmanager
def terminals(logs):
    """Gives a function that opens a ``Terminal``. All are closed at the end."""
    logs.mkdir()
    with contextlib.ExitStack() as stack:

        def start(script, folder, **variables):
            log = logs / f"{len(list(logs.iterdir()))}.log"
            terminal = Terminal(script, folder, log, **variables)
            stack.callback(terminal.close)
            return terminal

        yield start
