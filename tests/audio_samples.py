"""Audio files for tests, and a reader of the command's results."""

import contextlib
import io
import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from apache_beam.io.filesystem import FileMetadata, FileSystem

SPEECH = Path(__file__).parent.parent / "examples" / "speech.wav"
COMMAND = [sys.executable, str(Path(sys.executable).with_name("beam-dataflow"))]


def speech():
    return soundfile.read(SPEECH, dtype="float32")[0]


def write_noise(path, seconds, rate=16_000, channels=1, **format):
    """Writes 16-bit noise, and returns it as the reader should give it."""
    shape = (round(seconds * rate), channels)[: 1 + (channels > 1)]
    samples = np.random.default_rng([rate, *shape]).integers(-(2**14), 2**14, shape, np.int16)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(samples, rate, **{"format": path.suffix[1:], **format}))
    return samples.astype(np.float32) / 2**15


def encoded(samples, rate=16_000, **format):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, **format)
    return buffer.getvalue()


def with_wav_sizes(wav, size):
    """The file with the sizes that a writer leaves when it cannot seek back."""
    at = wav.index(b"data") + 4
    field = struct.pack("<I", size)
    return wav[:4] + field + wav[8:at] + field + wav[at + 4 :]


@contextlib.contextmanager
def running(*words, **streams):
    """Starts the command, and in the end kills whatever is left of it and of its children."""
    with subprocess.Popen([*COMMAND, *words], text=True, process_group=0, **streams) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def manifest(folder):
    """The manifest's lines, each with its array as ``data``."""
    records = lines(Path(folder) / "manifest.jsonl")
    return [{**record, "data": np.load(Path(folder) / record["path"])} for record in records]


def contents(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class MemoryFileSystem(FileSystem):
    """An object store: no folders, and a file appears when it is closed."""

    files = {}  # noqa: RUF012

    @classmethod
    def scheme(cls):
        return "memory"

    def join(self, basepath, *paths):
        return "/".join([basepath.rstrip("/"), *paths])

    def split(self, path):
        return tuple(path.rsplit("/", 1))

    def mkdirs(self, path):
        pass

    def has_dirs(self):
        return False

    def _list(self, dir_or_prefix):
        return [self.metadata(path) for path in list(self.files) if path.startswith(dir_or_prefix)]

    def create(self, path, mime_type=None, compression_type=None):
        class Upload(io.BytesIO):
            def close(upload):
                if not upload.closed:
                    self.files[path] = upload.getvalue()
                super().close()

        return Upload()

    def open(self, path, mime_type=None, compression_type=None):
        return io.BytesIO(self.files[path])

    def copy(self, source_file_names, destination_file_names):
        for source, destination in zip(source_file_names, destination_file_names, strict=True):
            self.files[destination] = self.files[source]

    def rename(self, source_file_names, destination_file_names):
        self.copy(source_file_names, destination_file_names)
        self.delete(source_file_names)

    def exists(self, path):
        return path in self.files

    def size(self, path):
        return len(self.files[path])

    def last_updated(self, path):
        return 0.0

    def checksum(self, path):
        return str(hash(self.files[path]))

    def metadata(self, path):
        return FileMetadata(path, self.size(path))

    def delete(self, paths):
        for path in paths:
            del self.files[path]
