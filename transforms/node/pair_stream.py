"""The step of a ``FlowNode`` on unbounded input."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.pairing.live import Pairing
from beam_dataflow.streaming.shards import Releases
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY, Keys
from beam_dataflow.transforms.node.calls import Call, Wiring
from beam_dataflow.transforms.state.node_state import NODE_BAGS
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.steps.cut_stream import Cutting
from beam_dataflow.transforms.steps.keeper import key_in
from beam_dataflow.transforms.steps.mismatch import check_key_type
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec

_WAITING, _HEAD, _BAG0, _BAG1, _BAG2, _BAG3, _PARKED0, _PARKED1, _PARKED2 = map(
    bag_param, NODE_BAGS
)
_SPEC = timer_spec()
_TIMER = beam.DoFn.TimerParam(_SPEC)


class PairStream(Call, Cutting):
    """Cuts the streams of a node's inputs, pairs their batches, and calls its function."""

    def __init__(
        self, wiring: Wiring, keys: Keys, keeps_rejected: bool, lag: int | None = 0
    ) -> None:
        super().__init__(wiring, keys, keeps_rejected)
        self._use(Opener(wiring.inputs, is_node=True, lag=lag))

    def process(
        self,
        element: tuple[bytes, tuple[int, bytes]],
        timer: Any = _TIMER,
        waiting: Any = _WAITING,
        head: Any = _HEAD,
        bag0: Any = _BAG0,
        bag1: Any = _BAG1,
        bag2: Any = _BAG2,
        bag3: Any = _BAG3,
        parked0: Any = _PARKED0,
        parked1: Any = _PARKED1,
        parked2: Any = _PARKED2,
    ) -> Iterator[Any]:
        key, (input, frames) = element
        if key == KEEPER_KEY and self._drops_unpaired and (stream := key_in(frames)):
            check_key_type(head, self._wiring.names, input, self._keys.decode(stream))
        bags = waiting, head, bag0, bag1, bag2, bag3, parked0, parked1, parked2
        return self._receive(key, input, frames, timer, bags)

    @on_timer(_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _TIMER,
        waiting: Any = _WAITING,
        head: Any = _HEAD,
        bag0: Any = _BAG0,
        bag1: Any = _BAG1,
        bag2: Any = _BAG2,
        bag3: Any = _BAG3,
        parked0: Any = _PARKED0,
        parked1: Any = _PARKED1,
        parked2: Any = _PARKED2,
    ) -> Iterator[Any]:
        bags = waiting, head, bag0, bag1, bag2, bag3, parked0, parked1, parked2
        return self._wake(key, now, tag, timer, bags)

    def _outputs(self, released: Releases[Pairing]) -> Iterator[Any]:
        for key, pairing in released:
            decoded = self._keys.decode(key)
            for outcome, settings in pairing.outcomes:
                yield from self._account(decoded, outcome, settings)
            yield from self._deliver(decoded, pairing.settlement, pairing.due)
