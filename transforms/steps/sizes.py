"""Streaming Dataflow stalls on an element that is too large to shuffle (apache/beam#30558)."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.elements import stream_text, times_text, unkeyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.transforms.runners import is_streaming_dataflow
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs

#: Its limit is 80 MiB, and a batch has more than its data.
MOST_BYTES = 76 * 2**20
#: A frame's span, length and meta, at the least.
_FRAME_BYTES = 25


def within_size(
    batches: beam.PCollection, label: str, keeps_rejected: bool
) -> list[beam.PCollection]:
    """Gives the batches that the runner can shuffle, and then any dead letters."""
    if not is_streaming_dataflow(batches):
        return [batches]
    return split_outputs(batches, label, beam.ParDo(_Weigh(keeps_rejected)), batches.element_type)


class _Weigh(beam.DoFn):
    def __init__(self, keeps_rejected: bool) -> None:
        self._keeps_rejected = keeps_rejected

    def process(self, element: Any) -> Iterator[Any]:
        if (size := size_of(element)) <= MOST_BYTES:
            yield element
            return
        key, batch = unkeyed(element)
        error = InvalidFrameError(
            f"{stream_text(key)}: {times_text(batch)} has {size >> 20} MiB, and streaming Dataflow "
            f"cannot shuffle over {MOST_BYTES >> 20}. Give max_batch_bytes=64 * 2**20 or less to "
            "the step that cuts it. A running job can be updated with that."
        )
        yield set_aside(element, error, self._keeps_rejected)


def size_of(output: Any) -> int:
    """About how many bytes a step's output has, if it is a frame, a block or a batch."""
    while isinstance(output, TaggedOutput | TimestampedValue | WindowedValue):
        output = output.value
    _, batch = unkeyed(output)
    frames = len(getattr(batch, "spans", ())) + 1
    tensors = getattr(batch, "data", None), getattr(batch, "mask", None)
    return sum(map(_bytes_in, tensors)) + _FRAME_BYTES * frames


def _bytes_in(data: Any) -> int:
    if isinstance(data, Mapping):
        return sum(map(_bytes_in, data.values()))
    return int(getattr(data, "nbytes", 0))
