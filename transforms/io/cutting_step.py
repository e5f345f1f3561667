"""The step that cuts files while it reads them, so that no frame is shuffled."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting.as_read import InOrder, NearlyInOrder
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, NEVER
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.portions import reading_step
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.rejecting import set_aside, split_outputs
from beam_dataflow.transforms.steps.sizes import within_size
from beam_dataflow.transforms.steps.windowing import into_windows


class Part(NamedTuple):
    """The next frames of a stream, in the order of their starts."""

    key: Any
    frames: Frame | FrameBlock
    #: The time at which a later file takes the stream up.
    resumes: int = NEVER


class StreamEnd(NamedTuple):
    key: Any


class CutWhileReading(Emit):
    """Each element names the files that some streams are in, whole.

    Args:
        read: Takes an element. Gives ``Part``s, tagged outputs, and perhaps a ``StreamEnd`` for a
            stream that need not wait for the element's end.
        is_decoded: Whether the frames come from a decoder, which gives them in order, and never
            touches their data again.
    """

    _drops_late_frames = False

    def __init__(
        self,
        read: Callable[[Any], Iterable[Any]],
        settings: Settings,
        keys: Keys,
        keeps_rejected: bool,
        *,
        is_decoded: bool,
    ) -> None:
        super().__init__(keys, keeps_rejected)
        self._read, self._settings, self._is_decoded = read, settings, is_decoded

    def applied_to(self, files: beam.PCollection) -> list[beam.PCollection]:
        """Returns ``(key, Batch)``, the ``Ending``s, and then the dead letters of each step."""
        step = reading_step(files, self)
        batches, endings, rejected = split_outputs(files, "Cut", step, Any, ["main", ENDINGS])
        batches.element_type = self._keys.element_type(Batch)
        batches, *too_large = within_size(batches, "Weigh", self._keeps_rejected)
        return [into_windows(batches, self._settings, "Window"), endings, rejected, *too_large]

    def process(self, files: Any) -> Iterator[Any]:
        checker = Checker(self._settings, copies=not self._is_decoded)
        kind, rule = InOrder if self._is_decoded else NearlyInOrder, rule_for(self._settings)
        streams: dict[bytes, InOrder | NearlyInOrder] = defaultdict(lambda: kind(rule))
        for item in self._read(files):
            if isinstance(item, Part):
                key, frames, resumes = item
                checked, invalid = checker.check(key, frames, BEGINNING_OF_TIME, frames.meta)
                for frame, error in invalid:
                    yield set_aside((key, frame), error, self._keeps_rejected)
                name = self._keys.encode(key)
                yield from self._outputs(name, streams[name].add(checked, resumes))
            elif isinstance(item, StreamEnd):
                name = self._keys.encode(item.key)
                yield from self._outputs(name, streams.pop(name).end())
            else:
                yield item
        for name, stream in streams.items():
            yield from self._outputs(name, stream.end())
        self._counts.add(checker.counts)

    def _outputs(self, key: bytes, outcomes: Iterable[Outcome]) -> Iterator[Any]:
        for outcome in outcomes:
            yield from self._emit(key, outcome, self._settings)
