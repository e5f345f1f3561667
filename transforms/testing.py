"""The Beam side of ``beam_dataflow.testing``."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam import typehints
from apache_beam.testing.test_stream import TestStream
from apache_beam.testing.util import BeamAssertException
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.elements import BARE, keyed, unkeyed
from beam_dataflow.frames import Frame
from beam_dataflow.testing.matching import differences
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.times import plain_duration
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.encoding.frame_bytes import primitives

_MOST_LINES = 10


def equal_to_batches(
    expected: Iterable[Any], *, rtol: float = 0, atol: float = 0
) -> Callable[[Iterable[Any]], None]:
    """A matcher for ``assert_that``. Its failure says which batches differ, and how.

    Args:
        expected: ``(key, Frame)`` pairs or bare frames, in any order. Where one is a ``Batch``
            with spans, as ``time_batch`` gives, its spans, lengths, metas and mask must match too.
        rtol, atol: How far floating-point data may be off, as for ``np.isclose``.
    """
    expected = list(expected)

    def match(actual: Iterable[Any]) -> None:
        if lines := differences(expected, actual, rtol, atol):
            more = [f"... and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
            heading = f"{len(lines)} difference(s) from the {len(expected)} expected batch(es):"
            raise BeamAssertException("\n  ".join([heading, *lines[:_MOST_LINES], *more]))

    return match


class ShuffledTestStream(beam.PTransform):
    """An unbounded source that delivers frames out of order, under a true watermark.

    Each frame is stamped with its start time (a marker with its end time), and the watermark
    stays 1 ms behind the earliest frame still to come. A marker or an instant comes with the frame
    that follows it, so valid frames give the batches that bounded input gives.

    Args:
        frames: ``(key, Frame)`` pairs or bare frames. A block goes as one, stamped with its start.
        seed: The same seed gives the same order, bundles and watermarks.
        disorder: The longest delay of a frame, in milliseconds.
        bundle_size: The most frames that arrive together, apart from such companions.
    """

    def __init__(
        self, frames: Iterable[Any], seed: int = 0, *, disorder: float = 1000, bundle_size: int = 8
    ) -> None:
        super().__init__()
        disorder = plain_duration("disorder", disorder)
        if not 0 <= disorder < float("inf"):
            raise ValueError(f"disorder must be 0 or more milliseconds, not {disorder}.")
        if bundle_size < 1:
            raise ValueError(f"bundle_size must be at least 1, not {bundle_size}.")
        self._deliveries = list(deliveries(frames, seed, disorder, bundle_size))

    def expand(self, begin: Any) -> beam.PCollection:
        return play(begin, self._deliveries)


def play(begin: Any, script: Iterable[tuple[list[tuple[Any, int]], int | None]]) -> Any:
    """A ``TestStream`` of bundles of stamped elements, each with the watermark after it, in µs."""
    # Flink decodes a TestStream in Java, which knows only the standard coders.
    stream = TestStream(coder=beam.coders.BytesCoder())
    types, watermark = set(), None
    for elements, after in script:
        types |= {_type_of(element) for element, _ in elements}
        if elements:
            stream.add_elements(
                [beam.window.TimestampedValue(_encode(e), Timestamp(micros=t)) for e, t in elements]
            )
        if after is not None and (watermark is None or after > watermark):
            stream.advance_watermark_to(Timestamp(micros=(watermark := after)))
    stream.advance_watermark_to_infinity()
    decode = beam.Map(_decode).with_output_types(types.pop() if len(types) == 1 else Any)
    return begin | "Play" >> stream.with_output_types(bytes) | "Decode" >> decode


def _type_of(element: Any) -> Any:
    key, frame = unkeyed(element)
    if not isinstance(frame, Frame):
        return Any
    return Frame if key is BARE else typehints.Tuple[Any, Frame]


def _encode(element: Any) -> bytes:
    key, frame = unkeyed(element)
    return primitives.encode((key, FrameCoder().encode(frame)))


def _decode(encoded: bytes) -> Any:
    key, frame = primitives.decode(encoded)
    return keyed(key, FrameCoder().decode(frame))
