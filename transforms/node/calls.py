"""The steps of a ``FlowNode`` that need no state: calling its function, and bounded input."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_dataflow.copying import copied
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.joining import output_stamp
from beam_dataflow.cutting.ordering import in_order
from beam_dataflow.cutting.outcomes import CALLS, CALLS_FAILED, COPIES, UNPAIRED, Counts, Outcome
from beam_dataflow.elements import key_and_frame, keyed, stream_text, times_text, type_text
from beam_dataflow.errors import InvalidFrameError, UnpairedError
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.pairing.matching import (
    UNBATCHED,
    InputBatch,
    Inputs,
    Settlement,
    batches_of_cuts,
    batches_of_frames,
    settle,
    shared_clock,
)
from beam_dataflow.pairing.merging import merged, result_of
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_STAMP, to_millis
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.steps.bounded import cut_group, streams_in
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.mismatch import Verdicts
from beam_dataflow.transforms.steps.rejecting import set_aside
from beam_dataflow.transforms.steps.windowing import stamped


@dataclasses.dataclass(frozen=True)
class Wiring:
    """A node's function, and how it is connected."""

    #: None for a ``TimeBatch`` with several inputs, whose batches are only put together.
    function: Any
    inputs: Inputs
    #: The node's input for each of the function's arguments.
    arguments: Sequence[int]
    #: The function's result for each of the node's outputs.
    results: Sequence[int]
    #: For such a ``TimeBatch``, the name of each input.
    names: Sequence[Any] = ()


def output_tag(number: int) -> str:
    return f"output{number}"


class Call(Emit):
    """The part that all of a node's last steps share."""

    def __init__(self, wiring: Wiring, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._wiring = wiring
        self._by_window = shared_clock(wiring.inputs) is not None
        #: Sensors seldom start and stop together.
        self._drops_unpaired = bool(wiring.names) and not keeps_rejected

    def setup(self) -> None:
        if hasattr(self._wiring.function, "setup"):
            self._wiring.function.setup()

    def teardown(self) -> None:
        if hasattr(self._wiring.function, "teardown"):
            self._wiring.function.teardown()

    def _deliver(self, key: Any, settlement: Settlement, due: int) -> Iterator[Any]:
        for batch in settlement.unpaired:
            yield from self._unpaired(key, batch, batch.time in settlement.paired)
        for batches in [*settlement.pairs, *[(marker,) for marker in settlement.markers]]:
            stamp = max(batch.stamp for batch in batches)
            if not self._by_window:
                stamp = min(max(stamp, due), LAST_STAMP)
            for output in self._call(key, batches):
                yield beam.pvalue.TaggedOutput(output.tag, stamped(output.value, stamp))

    def _call(self, key: Any, batches: Sequence[InputBatch]) -> list[beam.pvalue.TaggedOutput]:
        """What one call gives, or what a marker does."""
        frames = [batch.load() for batch in batches]
        for batch, frame in zip(batches, frames, strict=True):
            if (settings := self._wiring.inputs[batch.input]) and isinstance(frame, Batch):
                self._review(key, frame, settings)
        results: Sequence[Any] = [None] * len(self._wiring.results)
        if not frames[0].is_marker:
            if names := self._wiring.names:
                return [beam.pvalue.TaggedOutput(output_tag(0), keyed(key, merged(names, frames)))]
            self._counts[CALLS] += 1
            try:
                results = self._results(frames)
            except Exception as error:
                return [self._failed(key, batches, error)]
        return [
            beam.pvalue.TaggedOutput(output_tag(number), keyed(key, result_of(data, frames)))
            for number, data in enumerate(results)
        ]

    def _results(self, frames: list[Frame]) -> list[Any]:
        wiring = self._wiring
        count = len(wiring.results)
        returned = wiring.function(*[frames[input].data for input in wiring.arguments])
        several = isinstance(returned, tuple) or (count > 1 and isinstance(returned, list))
        results = returned if several else [returned]
        if not count:
            return []
        if len(results) != count:
            raise ValueError(
                f"py_func returned {len(results)} value(s), but the node has output_num={count}. "
                "Return one for each output, in a tuple."
            )
        if any(result is None for result in results):
            raise TypeError("py_func returned None. Return an array for each output.")
        # The function may fill the same buffer again while a later step still holds this result.
        return [copied(results[index]) for index in wiring.results]

    def _failed(self, key: Any, batches: Sequence[InputBatch], error: Exception) -> Any:
        self._counts[CALLS_FAILED] += 1
        frames = tuple(each.load() for each in batches)  # The function may have changed its own.
        error.add_note(f"In a node's function, on {stream_text(key)}: {times_text(frames[0])}")
        element = keyed(key, frames if frames[1:] else frames[0])
        return set_aside(element, error, self._keeps_rejected)

    def _unpaired(self, key: Any, unpaired: InputBatch, is_surplus: bool) -> Iterator[Any]:
        self._counts[UNPAIRED] += 1
        batch, names = unpaired.load(), self._wiring.names
        input = repr(names[unpaired.input]) if names else unpaired.input
        where = "in its window" if self._by_window else "with its start time"
        cause = (
            f"another input has no batch {where}. Give the inputs the same keys, times and flags; "
            "in streaming, max_delay waits longer."
        )
        if is_surplus:
            cause = (
                f"another input has fewer batches {where}. Give the inputs the same flags, and "
                "room for a whole window: raise pad_to or max_batch_bytes, or use resample_to."
            )
        error = UnpairedError(
            f"{stream_text(key)}: {times_text(batch)} of input {input} has no partner: {cause}"
        )
        if self._drops_unpaired and not is_surplus:
            self._advisor.once("Left out a window, and will only count others: %s", error)
        else:
            yield set_aside(keyed(key, batch), error, self._keeps_rejected)


class CallEach(Call):
    """For one input without a ``TimeBatch``. Results keep their frames' windows and timestamps."""

    def setup(self) -> None:
        super().setup()
        self._checker = Checker(UNBATCHED)

    def start_bundle(self) -> None:
        super().start_bundle()
        self._checker.counts = self._counts

    def process(self, element: Any) -> Iterator[Any]:
        try:
            key, frame = key_and_frame(element)
        except InvalidFrameError as error:
            self._checker.count_stranger()
            yield set_aside(element, error, self._keeps_rejected)
            return
        checked, invalid = self._checker.check(key, frame, 0, frame.meta)
        for rejected, fault in invalid:
            yield set_aside(keyed(key, rejected), fault, self._keeps_rejected)
        for batch in batches_of_frames(0, checked, is_live=False):
            yield from self._call(key, [batch])


class PairGroup(Call):
    """Cuts and pairs all that the inputs have of the streams in a group."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._verdicts = Verdicts()

    def process(self, element: tuple[bytes, Iterable[tuple[int, bytes]]]) -> Iterator[Any]:
        (address, group), inputs = element, self._wiring.inputs
        parcels = list(group)
        batches: dict[bytes, list[InputBatch]] = defaultdict(list)
        for input, settings in enumerate(inputs):
            own = [each for number, each in parcels if number == input]
            for key, outcome, found in self._cut(address, own, input):
                yield from self._account(self._keys.decode(key), outcome, settings or UNBATCHED)
                batches[key] += found
        for key, waiting in batches.items():
            settlement = settle(len(inputs), [], waiting, lambda _: True, lambda _: True)
            yield from self._deliver(
                decoded := self._keys.decode(key), settlement, BEGINNING_OF_TIME
            )
            if self._drops_unpaired and (settlement.pairs or settlement.unpaired):
                yield from self._verdicts.say(
                    "" if settlement.pairs else self._alone(decoded, settlement.unpaired[0])
                )

    def _alone(self, key: Any, batch: InputBatch) -> str:
        return (
            "No window has a batch of every input, so there is no output. For one, the input "
            f"{self._wiring.names[batch.input]!r} has {stream_text(key)} ({type_text(key)}) at "
            f"{to_millis(batch.time)} ms. Give the inputs the same keys, of one type, and times "
            "on one clock."
        )

    def _cut(
        self, address: bytes, parcels: list[bytes], input: int
    ) -> Iterator[tuple[bytes, Outcome, Iterable[InputBatch]]]:
        if settings := self._wiring.inputs[input]:
            for key, outcome in cut_group(address, parcels, rule_for(settings)):
                cuts, stamps = outcome.cuts, [output_stamp(cut, settings) for cut in outcome.cuts]
                yield key, outcome, batches_of_cuts(input, cuts, stamps, settings, self._by_window)
        else:
            for key, unordered in streams_in(parcels).items():
                frames, copies = in_order(unordered)
                yield (
                    key,
                    Outcome(counts=Counts({COPIES: copies})),
                    batches_of_frames(input, frames, is_live=False),
                )
