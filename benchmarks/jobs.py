"""The jobs that are measured: their frames, and how their batches are checked."""

import dataclasses
import functools
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.metrics import Metrics

import beam_dataflow as df

FRAMES = tuple[str, df.Frame]
_VARIANTS = 7
#: When the first frame was made and the last batch seen. Workers are threads of this process.
CLOCK: dict[str, float] = {}


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    streams: int = 50
    frames: int = 2000
    shape: tuple[int, ...] = (320,)
    dtype: str = "float32"
    #: Milliseconds from one frame's start to the next, and from its start to its end.
    period: int = 20
    length: int = 20
    time_window: int = 1000
    batch_dim: int = 0
    #: With ``time_window=-1``, the frames in a segment.
    segment: int = 0
    num_shards: int | None = None

    @property
    def total(self) -> int:
        return self.streams * self.frames

    def ours(self, frames: beam.PCollection) -> beam.PCollection:
        return frames | df.TimeBatch(self.time_window, self.batch_dim, num_shards=self.num_shards)

    def make_frames(self, stream: int, numbers: Iterable[int]) -> Iterator[tuple[str, df.Frame]]:
        """Each frame has an array of its own, as if it had just been decoded."""
        key, arrays = f"stream-{stream}", _arrays(self.shape, self.dtype)
        period, length, segment = self.period, self.length, self.segment
        for n in numbers:
            frame = df.Frame(
                arrays[(stream + n) % _VARIANTS].copy(), n * period, n * period + length
            )
            if segment and n % segment == segment - 1:
                frame.flags = df.FlowFlag.SEG
            yield key, frame

    def whole_stream(self, stream: int) -> Iterator[tuple[str, df.Frame]]:
        return self.make_frames(stream, range(self.frames))

    def source(self) -> beam.PTransform:
        read = beam.FlatMap(self.whole_stream)
        return "Streams" >> beam.Create(range(self.streams)) | "Frames" >> read


AUDIO = Job("Audio, 1,000 ms windows")
SEGMENTS = Job("Audio, a SEG every 150 frames", time_window=-1, segment=150)
CALLS = Job("1,000 calls, 1,000 ms windows", streams=1000, frames=300, num_shards=4)
SHORT = Job("10,000 streams of 5 frames", streams=10_000, frames=5)
VIDEO = Job("Video, 200 ms windows", 4, 100, (360, 640, 3), "uint8", 40, 40, 200, -1)


@functools.cache
def _arrays(shape: tuple[int, ...], dtype: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, shape).astype(dtype) for _ in range(_VARIANTS)]


class Check(beam.DoFn):
    """Sums a checksum of every batch into a counter.

    A timed run looks at each batch's key, times, shape and a sample of its values. With
    ``every_byte`` it looks at all of them.
    """

    def __init__(self, every_byte: bool) -> None:
        self._every_byte = every_byte
        self._sum = Metrics.counter("benchmark", "checksum")

    def process(self, element: tuple[str, df.Frame]) -> None:
        key, batch = element
        data = batch.data
        described = f"{key} {batch.start_time} {batch.end_time} {data.shape} {data.dtype.char}"
        values = data.ravel() if self._every_byte else data.ravel()[:: data.size // 61 + 1].copy()
        self._sum.inc(zlib.crc32(values, zlib.crc32(described.encode())))
        CLOCK["last"] = time.perf_counter()


def checksum(result: Any) -> int:
    counters = result.metrics().query()["counters"]
    return sum(each.result for each in counters if each.key.metric.name == "checksum")
