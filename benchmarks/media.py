"""Reading files into batches, on FnApiRunner: ``python -m benchmarks.media``."""

import importlib
import logging
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import av
import numpy as np
import soundfile
from apache_beam.options.pipeline_options import PipelineOptions

import beam_dataflow as df
from benchmarks.racing import compare

RATE, FPS, ROUNDS = 16_000, 30, 5
#: The shape of each batch that a contender has made.
SHAPES: list[tuple[int, ...]] = []


def write_sound(path: Path, minutes: int) -> None:
    minute = np.random.default_rng(0).integers(-9999, 9999, 60 * RATE, np.int16)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(minutes):
            file.write(minute)


def write_video(path: Path, minutes: int) -> None:
    """H.264 of 360p, in which a coarse texture moves sideways."""
    texture = np.random.default_rng(0).integers(0, 256, (45, 160, 3), np.uint8)
    texture = texture.repeat(8, 0).repeat(8, 1)
    with av.open(path, "w") as file:
        track = file.add_stream("libx264", FPS, options={"preset": "superfast"})
        track.width, track.height = 640, 360
        for number in range(60 * FPS * minutes):
            picture = np.ascontiguousarray(texture[:, number % 640 :][:, :640])
            file.mux(track.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(track.encode(None))


def _note(element: Any) -> None:
    SHAPES.append(element[1].data.shape)


def _run(source: beam.PTransform) -> None:
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"])) as pipeline:
        _ = pipeline | source | beam.FlatMap(_note)


def sound_batched(path: Path) -> None:
    _run(df.ReadAudio(path).batched(df.TimeBatch(1000, 0, straddle="split")))


def sound_by_hand(path: Path) -> None:
    def blocks(name: str) -> Iterator[tuple[str, df.Frame]]:
        for block in soundfile.blocks(name, RATE, dtype="float32"):
            yield name, df.Frame(block, 0)

    _run(beam.Create([str(path)]) | beam.FlatMap(blocks))


def video_batched(path: Path) -> None:
    _run(df.ReadVideo(path).batched(df.CountBatch(16)))


def video_by_hand(path: Path) -> None:
    """No pipeline. Its decoder has threads, as ours has."""
    with av.open(path) as file:
        file.streams.video[0].thread_type, clip = "AUTO", []
        for picture in file.decode(video=0):
            clip.append(picture.to_ndarray(format="rgb24"))
            if len(clip) == 16:
                SHAPES.append(np.stack(clip).shape)
                clip = []
        SHAPES.extend([np.stack(clip).shape] if clip else [])


def race(what: str, path: Path, *contenders: Callable[[Path], None]) -> None:
    best, shapes = dict.fromkeys(contenders, float("inf")), set()
    for contender in contenders * ROUNDS:
        SHAPES.clear()
        began = time.perf_counter()
        contender(path)
        best[contender] = min(best[contender], time.perf_counter() - began)
        shapes.add(tuple(SHAPES))
    if len(shapes) != 1 or not SHAPES:
        raise SystemExit(f"{what}: the contenders gave different batches.")
    compare(f"{what}, by hand and batched", "ms", *(1000 * each for each in best.values()))


def peak_megabytes(contender: Callable[[Path], None], path: Path) -> float:
    contender(path)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    logging.disable(logging.WARNING)
    jobs = [
        ("An hour of WAV", "wav", 60, write_sound, sound_by_hand, sound_batched),
        ("A minute of 360p", "mp4", 1, write_video, video_by_hand, video_batched),
    ]
    for what, extension, minutes, write, by_hand, batched in jobs:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{name}.{extension}") for name in ("short", "long")]
            for path, times in zip(paths, (1, 10), strict=True):
                write(path, minutes * times)
            race(what, paths[0], by_hand, batched)
            # A child of this process would begin with its peak.
            with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
                peaks = [pool.apply(peak_megabytes, (batched, path)) for path in paths]
            compare("  and ten times that: peak memory", "MB", *peaks)


if __name__ == "__main__":
    # The pipeline must find SHAPES by its module's name.
    importlib.import_module("benchmarks.media").main()
