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
import pyarrow.parquet as pq
import soundfile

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


def stored(folder):
    """As ``contents``, with a Parquet file as its table, since its bytes name their library."""
    return {
        name: pq.read_table(Path(folder, name)) if name.endswith(".parquet") else data
        for name, data in contents(folder).items()
    }
