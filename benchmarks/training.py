"""Epochs over ``load_batches``, and what sorting saves a model: ``python -m benchmarks.training``.

It needs the speech extra and the Hugging Face hub.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import apache_beam as beam
import numpy as np
import psutil
import soundfile
import torch
import transformers

import beam_dataflow as df
from beam_dataflow.transforms.model import sorting
from benchmarks.racing import compare

RATE = 16_000


def own_megabytes(elements: list[Any]) -> tuple[int, float]:
    """A worker's ``collate_fn``. The memory is what the worker shares with no other process."""
    is_last = len(elements) < 64  # Measuring is slow.
    return len(elements), psutil.Process().memory_full_info().uss / 1e6 if is_last else 0


def epoch(folder: str, shuffle: bool) -> tuple[float, float]:
    """Its seconds, and a worker's memory at its end."""
    batches, began = df.load_batches(folder), time.perf_counter()
    loader = torch.utils.data.DataLoader(
        batches, 64, shuffle, num_workers=2, collate_fn=own_megabytes
    )
    counts, sizes = zip(*loader, strict=True)
    assert sum(counts) == len(batches)
    return time.perf_counter() - began, max(sizes)


def epochs(folder: str) -> None:
    """Windows of 500 ms, which have 32 kB."""
    program = Path(sys.executable).with_name("beam-dataflow")
    for kind in ("npy", "parquet"):
        sizes = []
        for count in (1000, 10_000):
            noise = np.random.default_rng(0).random(count * RATE // 2, np.float32) - 0.5
            soundfile.write(f"{folder}/a.wav", noise, RATE)
            flags = f"--time-window 500 --format {kind} --runner FnApiRunner --overwrite --output"
            words = [program, "batch", f"{folder}/a.wav", *flags.split(), f"{folder}/out"]
            subprocess.run(words, check=True, capture_output=True)
            runs = [
                [epoch(f"{folder}/out", shuffle) for shuffle in (False, True)] for _ in range(3)
            ]
            in_order, shuffled = np.median(runs, axis=0)
            sizes.append(shuffled[1])
        compare(f"{kind}: an epoch in order, and shuffled", "s", in_order[0], shuffled[0])
        compare(f"{kind}: a worker with 1,000 windows, and 10,000", "MB", *sizes)


class Wav2Vec2:
    def setup(self) -> None:
        self.model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")

    @torch.inference_mode()
    def __call__(self, data: np.ndarray, mask: np.ndarray) -> list[Any]:
        began = time.perf_counter()
        self.model(torch.from_numpy(data))
        seconds = (time.perf_counter() - began) / len(data)
        return [(seconds, row.sum(), len(row)) for row in mask]


def transcribing(calls_in_the_buffer: int, folder: str) -> tuple[float, float]:
    """The model's seconds on 200 short utterances, and the share of real samples."""
    lengths = (np.random.default_rng(0).lognormal(-1.2, 0.9, 200) * RATE).astype(int) + 400
    utterances = [df.Frame(np.full(length, 0.1, np.float32), 0) for length in lengths]
    path = f"{folder}/calls{calls_in_the_buffer}"
    with (
        mock.patch.object(sorting, "CALLS", calls_in_the_buffer),
        beam.Pipeline("FnApiRunner") as p,
    ):
        results = p | beam.Create(utterances) | df.RunModel(Wav2Vec2(), batch_size=8, collate=True)
        lines = results | beam.Map(lambda result: " ".join(map(str, result.data)))
        _ = lines | beam.io.WriteToText(path, shard_name_template="")
    seconds, real, padded = np.loadtxt(path).sum(axis=0)
    return seconds, 100 * real / padded


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        epochs(folder)
        unsorted, in_order = transcribing(1, folder), transcribing(sorting.CALLS, folder)
    compare("Real samples as they come, and sorted", "%", unsorted[1], in_order[1])
    compare("wav2vec2's time", "s", unsorted[0], in_order[0])


if __name__ == "__main__":
    main()
