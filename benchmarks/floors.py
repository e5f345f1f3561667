"""Pipelines that do less than any rival, and so show what no ratio can pass."""

import time

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec

import beam_dataflow as df
from benchmarks.jobs import CLOCK
from benchmarks.rivals import Build

SHUFFLE = "the source and a bare shuffle"
_UNUSED = BagStateSpec("unused", beam.coders.BytesCoder())


def _drop(element: object) -> None:
    return None


def _shuffle(frames: beam.PCollection) -> beam.PCollection:
    """Moves the data as cheaply as Beam can, and batches nothing."""
    shuffle = beam.GroupByKey() if frames.is_bounded else beam.ParDo(_Keyed())
    return frames | beam.ParDo(_Blocks()) | shuffle | beam.ParDo(_Arrived())


class _Blocks(beam.DoFn):
    def start_bundle(self) -> None:
        self._parts: list[bytes] = []
        self._count = 0

    def process(self, element: tuple[str, df.Frame]) -> list[tuple[int, bytes]]:
        self._parts.append(element[1].data.tobytes())
        if len(self._parts) * len(self._parts[0]) < 32_000:
            return []
        block, self._parts, self._count = b"".join(self._parts), [], self._count + 1
        return [(self._count, block)]


class _Keyed(beam.DoFn):
    """Unused state makes a streaming runner shuffle by key."""

    def process(
        self, element: tuple[int, bytes], unused: object = beam.DoFn.StateParam(_UNUSED)
    ) -> list[tuple[int, bytes]]:
        return [element]


class _Arrived(beam.DoFn):
    def process(self, element: object) -> None:
        CLOCK["last"] = time.perf_counter()


FLOORS: dict[str, Build] = {
    "the source alone": lambda frames: frames | beam.FlatMap(_drop),
    SHUFFLE: _shuffle,
}
