"""Word error, speed, memory and live delay of ``beam-dataflow transcribe``.

Run ``python -m benchmarks.speech [PART...]`` with the extras ``speech`` and ``test-speech``.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from tests.audio_samples import COMMAND, lines
from tests.engines import flink_engine, prism_engine, wait_for
from tests.recordings import MODEL, RATE, joined, sentences, word_error, write_stereo

_TRANSCRIPT = "out/transcript.jsonl"
#: What one writes without this project: the file in memory, and Whisper's own long-form decoding.
_BASELINE = """
import sys, soundfile, transformers
samples, _ = soundfile.read(sys.argv[1], dtype="float32")
pipeline = transformers.pipeline("automatic-speech-recognition", sys.argv[2])
print(pipeline(samples, return_timestamps=True, generate_kwargs={"num_beams": 1})["text"])
"""


class Run(NamedTuple):
    text: str
    seconds: float
    megabytes: float


def accuracy() -> None:
    speech = joined(sentences())
    soundfile.write("mono.wav", speech.samples, RATE)
    write_stereo("stereo.wav", speech.samples)
    print(f"{len(speech.samples) / RATE:.0f} s, {len(speech.text.split())} words")
    cases = {
        "utterances": ["mono.wav"],
        "utterances, 44.1 kHz stereo": ["stereo.wav"],
        "5 s windows": ["mono.wav", "--time-window=5000"],
        "30 s windows": ["mono.wav", "--time-window=30000"],
    }
    for model in (MODEL, "openai/whisper-base"):
        for name, words in cases.items():
            error = word_error(speech.text, _transcribe(*words, model=model).text)
            print(f"{model}, {name}: word error {error:.1%}")


def speed() -> None:
    path, text, seconds = _repeated(minutes=6)
    runs = {
        "transformers alone": lambda: _run(sys.executable, "-c", _BASELINE, path, MODEL),
        "utterances": lambda: _transcribe(path),
        "5 s windows": lambda: _transcribe(path, "--time-window=5000"),
        "30 s windows": lambda: _transcribe(path, "--time-window=30000"),
        "utterances, whisper-base": lambda: _transcribe(path, model="openai/whisper-base"),
    }
    baseline = 0.0
    for name, start in runs.items():
        run = start()
        baseline = baseline or run.seconds
        print(
            f"{name}: {run.seconds:.0f} s for {seconds:.0f} s, {run.seconds / baseline:.2f}× the "
            f"baseline's time, word error {word_error(text, run.text):.1%}"
        )


def memory() -> None:
    baseline = 0.0
    for minutes in (6, 60):
        path, text, _ = _repeated(minutes)
        run = _transcribe(path)
        baseline = baseline or run.megabytes
        print(
            f"{minutes} minutes: peak {run.megabytes:,.0f} MB ({run.megabytes / baseline:.2f}x), "
            f"word error {word_error(text, run.text):.1%}"
        )


def prism() -> None:
    _live(prism_engine().flags())


def flink() -> None:
    with flink_engine() as engine:
        _live(engine.flags())


def _live(flags: list[str]) -> None:
    samples = np.pad(joined(sentences()).samples, (0, 10 * RATE))
    soundfile.write("live.wav", samples, RATE)
    command = _command("live.wav", "--live", *flags, model=MODEL)
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        ThreadPoolExecutor() as threads,
    ):
        arrivals = threads.submit(lambda: [time.time() for _ in process.stdout or ()])
        # The source reports the file's end at once, as nothing else is at work by then.
        wait_for(lambda: list(Path("out").glob(".unfinished/*/endings/*")), "the end", 300)
        started = time.time() - len(samples) / RATE
    delays = [
        arrival - started - line["end_time"] / 1000
        for arrival, line in zip(arrivals.result()[:-1], lines(_TRANSCRIPT), strict=True)
    ]
    print(f"delay: median {statistics.median(delays):.1f} s, longest {max(delays):.1f} s")


def _repeated(minutes: int) -> tuple[str, str, float]:
    """Writes the recordings over and over. Returns the file, its words and its seconds."""
    speech = joined(sentences())
    times = round(minutes * 60 * RATE / len(speech.samples))
    with soundfile.SoundFile("long.wav", "w", RATE, 1) as file:
        for _ in range(times):
            file.write(speech.samples)
    return "long.wav", " ".join([speech.text] * times), times * len(speech.samples) / RATE


def _command(*words: str, model: str) -> list[str]:
    return [*COMMAND, "transcribe", *words, f"--model={model}", "--output=out", "--overwrite"]


def _transcribe(*words: str, model: str = MODEL) -> Run:
    run = _run(*_command(*words, model=model))
    return run._replace(text=" ".join(line["text"] for line in lines(_TRANSCRIPT)))


def _run(*command: str) -> Run:
    began = time.monotonic()
    with open("stdout", "w") as stdout, open("stderr", "w") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path("stderr").read_text())
    # Linux counts it in kilobytes.
    return Run(Path("stdout").read_text(), time.monotonic() - began, usage.ru_maxrss / 1000)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed, memory, prism, flink)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {' '.join(parts)}")
    names = parser.parse_args().parts or ["accuracy", "speed", "memory"]
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {' '.join(unknown)}")
    for name in names:
        print(f"## {name}")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            parts[name]()


if __name__ == "__main__":
    main()
