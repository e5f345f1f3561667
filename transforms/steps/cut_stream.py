"""The steps that cut live streams.

The state is in the global window, where no runner drops a late element before it is seen.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.pairing.matching import longest_delay, shared_shards
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release
from beam_dataflow.streaming.shards import Releases
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.state.backends import Backend
from beam_dataflow.transforms.state.cutting_backends import CuttingShardBackend, StreamBackend
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.stream_state import STREAM_BAGS
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec
from beam_dataflow.transforms.steps.stateful import Stateful

HEAD, BAG0, BAG1, BAG2, BAG3 = map(bag_param, STREAM_BAGS)
_SPEC = timer_spec()
_TIMER = beam.DoFn.TimerParam(_SPEC)


class Cutting(Emit, Stateful):
    """What the live steps of a ``TimeBatch``, a ``CountBatch`` and a node share."""

    def _use(self, opener: Opener) -> None:
        self._opener = opener
        self._keep_state(longest_delay(opener.inputs), shared_shards(opener.inputs))

    def _new_backend(self) -> Backend:
        if self._num_shards:
            return CuttingShardBackend(self._sharding(), self._opener)
        return StreamBackend(self._opener)


class CutStream(Cutting):
    """Cuts the streams of a ``TimeBatch`` or ``CountBatch``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._settings = settings
        self._use(Opener([settings], is_node=False))

    def process(
        self,
        element: tuple[bytes, bytes],
        timer: Any = _TIMER,
        head: Any = HEAD,
        bag0: Any = BAG0,
        bag1: Any = BAG1,
        bag2: Any = BAG2,
        bag3: Any = BAG3,
    ) -> Iterator[Any]:
        return self._receive(element[0], 0, element[1], timer, (head, bag0, bag1, bag2, bag3))

    @on_timer(_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _TIMER,
        head: Any = HEAD,
        bag0: Any = BAG0,
        bag1: Any = BAG1,
        bag2: Any = BAG2,
        bag3: Any = BAG3,
    ) -> Iterator[Any]:
        return self._wake(key, now, tag, timer, (head, bag0, bag1, bag2, bag3))

    def _outputs(self, released: Releases[Release]) -> Iterator[Any]:
        for key, release in released:
            yield from self._emit(key, release.outcome, self._settings, release.stamps)


class CutShard(CutStream):
    """The same with shards, which have a head and a log. Each parameter costs time on each call.

    ``wake`` still declares all the bags, so that state of the other kind is restored and refused.
    """

    def process(  # type: ignore[override]
        self,
        element: tuple[bytes, bytes],
        timer: Any = _TIMER,
        head: Any = HEAD,
        recent: Any = BAG0,
        old: Any = BAG1,
    ) -> Iterator[Any]:
        return self._receive(element[0], 0, element[1], timer, (head, recent, old))
