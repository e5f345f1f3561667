"""Which files in an output folder are a command's, and which run may write them."""

import contextlib
import json
import os
import re
from collections.abc import Iterator

from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.folder import UNFINISHED, OutputFolder, json_line, stream_name
from beam_dataflow.transforms.io.batch_folders import FORMAT, LABEL, MANIFEST
from beam_dataflow.transforms.io.files import system_path

REJECTED = "rejected.jsonl"
_STREAM = r"[\w-]+-[0-9a-f]{12}"
_BATCH = r"\d{12,}-\d{12,}|-?\d+_-?\d+|empty"
#: For each command: its index, its inner folder, and the names of the files that it writes there.
_WRITES = {
    "batch": (
        MANIFEST,
        "batches",
        rf"{_STREAM}/(\d+/)?(-?\d+\+)?({_BATCH})\.npy|part-\d{{5,}}\.parquet",
    ),
    "transcribe": ("transcript.jsonl", "subtitles", rf"{_STREAM}(\.\d+)?\.srt"),
}


class Ownership:
    """One run's claim on a folder. Only what the folder's label vouches for is ever removed."""

    def __init__(
        self, folder: OutputFolder, command: str, overwrite: bool, inputs: list[str]
    ) -> None:
        self._folder, self._command = folder, command
        self._overwrite, self._inputs = overwrite, inputs
        self._claim = f"{folder.scratch}/claim"

    def check_free(self) -> str | None:
        """Raises if the run would replace what it may not. Returns the command that was here."""
        folder = self._folder
        if folder.is_local and os.path.exists(folder.root) and not os.path.isdir(folder.root):
            raise CommandError(f"--output {folder.root} is a file: name a folder.")
        earlier = self._labelled_command()
        vouched = _names(earlier) if earlier else []
        for name in _names(self._command):
            if name not in vouched and folder.exists(name):
                raise CommandError(
                    f"{folder.path(name)} was not written by this command, and is in its way. "
                    "Move it, or choose another --output."
                )
        if earlier and not self._overwrite:
            what = "an unfinished run" if folder.exists(UNFINISHED) else "an earlier result"
            raise CommandError(
                f"{folder.root} holds {what}. Add --overwrite to replace it, "
                "or choose another --output."
            )
        resolve = os.path.realpath if folder.is_local else str
        doomed = tuple(os.path.join(resolve(folder.path(name)), "") for name in vouched)
        for path in self._inputs if doomed else []:
            if resolve(system_path(path)).startswith(doomed):
                raise CommandError(f"--overwrite would delete the input {path}. Move it first.")
        return earlier

    @contextlib.contextmanager
    def held(self, version: int, columns: list[str] | None = None) -> Iterator[None]:
        """Removes an earlier result, labels the folder, and holds it for this run."""
        label = {"writer": "beam-dataflow", "command": self._command, "format": version}
        if columns:
            label["columns"] = columns
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._lock())
                if earlier := self.check_free():
                    self._remove(earlier)
                self._folder.write(LABEL, json_line(label))
                self._folder.write(self._claim, b"\n")
            except OSError as error:
                raise CommandError(f"cannot write to {self._folder.root}: {error}") from error
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):
                    self._release_if_empty()
                raise

    def note_partial(self, losses: dict[str, str]) -> None:
        """Adds to the label which inputs were read only in part, and why."""
        label = json.loads(self._folder.read(LABEL))
        self._folder.write(LABEL, json_line(label | {"partial": losses}))

    def discard(self, stream: str) -> None:
        """Removes the files that this run has written for a stream."""
        _, inner, _ = _WRITES[self._command]
        name = f"{inner}/{stream_name(stream)}"
        if self._folder.exists(name):
            self._folder.delete([f"{name}/"])

    def complete(self) -> None:
        """Call it once the index is written. An object store has no lock, so this may fail."""
        folder = self._folder
        names = [f"{UNFINISHED}/{name}" for name in folder.names(UNFINISHED)]
        if self._claim not in names or any(not n.startswith(folder.scratch) for n in names):
            index, _, _ = _WRITES[self._command]
            folder.delete([index])
            raise CommandError(
                f"another run has written to {folder.root}, so the result is unfinished. "
                "Give each run its own --output.",
                status=1,
            )
        folder.delete([f"{UNFINISHED}/"])

    def check_claim(self) -> None:
        """Raises if another run has taken the folder over."""
        if not self._folder.exists(self._claim):
            raise CommandError(
                f"another run has taken over {self._folder.root}, so this one has no result. "
                "Give each run its own --output.",
                status=1,
            )

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        if not self._folder.is_local or os.name != "posix":
            yield
            return
        import fcntl

        os.makedirs(self._folder.root, exist_ok=True)
        descriptor = os.open(self._folder.root, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # Some network drives have no locks.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise CommandError(
                        f"another run is writing to {self._folder.root}. Wait for it to end, or "
                        "choose another --output."
                    ) from None
            yield
        finally:
            os.close(descriptor)

    def _labelled_command(self) -> str | None:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            label = json.loads(self._folder.read(LABEL) if self._folder.exists(LABEL) else b"")
            ours = label["writer"] == "beam-dataflow" and label["command"] in _WRITES
            return label["command"] if ours and label["format"] <= FORMAT else None
        return None

    def _remove(self, command: str) -> None:
        index, inner, pattern = _WRITES[command]
        # The index goes first, so that an interrupt leaves none behind whose files are gone.
        self._folder.delete([index, REJECTED])
        names = self._folder.names(inner)
        ours = [f"{inner}/{name}" for name in names if re.fullmatch(pattern, name)]
        self._folder.delete(
            [*(ours if len(ours) < len(names) else [f"{inner}/"]), f"{UNFINISHED}/"]
        )

    def _release_if_empty(self) -> None:
        """Lets a run that failed before it wrote a result be repeated without --overwrite."""
        index, inner, _ = _WRITES[self._command]
        claim = self._claim.removeprefix(f"{UNFINISHED}/")
        untouched = self._folder.names(UNFINISHED) == [claim]
        if untouched and not self._folder.names(inner) and not self._folder.exists(index):
            self._folder.delete([f"{inner}/", f"{UNFINISHED}/", LABEL])


def _names(command: str) -> list[str]:
    index, inner, _ = _WRITES[command]
    return [index, inner, REJECTED, UNFINISHED, LABEL]
