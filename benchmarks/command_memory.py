"""Peak memory of ``beam-dataflow batch`` on one hour of audio and on ten.

Run ``python -m benchmarks.command_memory``. It needs 4 GB in the temporary folder.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import soundfile

# Nothing here may import Beam: a child's peak memory starts at its parent's.
_COMMAND = str(Path(sys.executable).with_name("beam-dataflow"))
_SPEECH = Path(__file__).parent.parent / "examples" / "speech.wav"
_GOAL = 1.5
_WINDOW = 500


def _measure(seconds: int) -> tuple[float, float]:
    """Batches one file of that length. Returns the command's peak megabytes and its seconds."""
    speech, rate = soundfile.read(_SPEECH, dtype="int16")
    total = seconds * rate
    with tempfile.TemporaryDirectory() as name:
        audio, output = Path(name, "speech.wav"), Path(name, "out")
        with soundfile.SoundFile(audio, "w", rate, 1) as file:
            for start in range(0, total, len(speech)):
                file.write(speech[: total - start])
        words = [_COMMAND, "batch", str(audio), f"--time-window={_WINDOW}", f"--output={output}"]
        began = time.monotonic()
        # The default runner works in the command's own process, so its peak is the whole cost.
        _, status, usage = os.wait4(os.posix_spawn(words[0], words, os.environ), 0)
        took = time.monotonic() - began
        if status:
            sys.exit("The command failed.")
        with open(output / "manifest.jsonl") as manifest:
            if sum(json.loads(line)["shape"][0] for line in manifest) != total:
                sys.exit("The batches do not hold every sample.")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), took


def main() -> None:
    peaks = []
    for label, seconds in {"1 second": 1, "1 hour": 3600, "10 hours": 36_000}.items():
        peak, took = _measure(seconds)
        peaks.append(peak)
        print(f"{label}: peak {peak:,.0f} MB, in {took:.1f} s", flush=True)
    ratio = peaks[2] / peaks[1]
    verdict = "met" if ratio <= _GOAL else "missed"
    print(f"Ten hours take {ratio:.2f}× the memory of one. The goal of {_GOAL}× is {verdict}.")


if __name__ == "__main__":
    main()
