"""The steps for unbounded input, with state and event-time timers.

The state is in the global window, where no runner drops a late element before it is seen.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.userstate import on_timer
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.pairing.matching import longest_delay, shared_shards
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release
from beam_dataflow.times import MS
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY, Keys
from beam_dataflow.transforms.state.backends import ShardBackend, StreamBackend
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.opening import Opener
from beam_dataflow.transforms.state.stream_state import STREAM_BAGS
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.keeper import Keeper
from beam_dataflow.transforms.steps.keeper_after import Kept
from beam_dataflow.transforms.steps.rejecting import stamped_letter
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec

HEAD, BAG0, BAG1, BAG2, BAG3 = map(bag_param, STREAM_BAGS)
_SPEC = timer_spec()
_TIMER = beam.DoFn.TimerParam(_SPEC)


class Stateful(Emit, Kept):
    """Hands its state backend what Beam gives, and Beam what the backend releases."""

    _backend: ShardBackend | StreamBackend

    def _use(self, opener: Opener) -> None:
        self._opener = opener
        self.max_delay = longest_delay(opener.inputs)
        self._num_shards = shared_shards(opener.inputs)

    def start_bundle(self) -> None:
        super().start_bundle()
        if shards := self._num_shards:
            self._backend = ShardBackend(
                self._opener, shards, self._name, self._counts, self.limits_shards
            )
        else:
            self._backend = StreamBackend(self._opener)

    def finish_bundle(self) -> None:
        super().finish_bundle()
        self._backend.finish()

    def _receive(
        self, key: bytes, input: int, frames: bytes, timer: Any, bags: Sequence[Bag]
    ) -> Iterator[Any]:
        timers = self._timers(timer)
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._num_shards).nudge(frames)
            return
        for stream, release in self._backend.receive(key, frames, input, timers, bags):
            yield from self._outputs(stream, release)

    def _wake(
        self, key: bytes, now: Timestamp, tag: str, timer: Any, bags: Sequence[Bag]
    ) -> Iterator[Any]:
        time, timers = now.micros - now.micros % MS, self._timers(timer)
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._num_shards).wake(tag)
            return
        for stream, release in self._backend.wake(key, time, tag, timers, bags):
            for output in self._outputs(stream, release):
                # A dead letter would have the timer's time, which may be the end of all time.
                if isinstance(output, TaggedOutput) and not isinstance(output.value, WindowedValue):
                    output = stamped_letter(output, timers.due_at(time))
                yield output

    def _outputs(self, key: bytes, release: Any) -> Iterable[Any]:
        raise NotImplementedError


class CutStream(Stateful):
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

    def _outputs(self, key: bytes, release: Release) -> Iterator[Any]:
        return self._emit(key, release.outcome, self._settings, release.stamps)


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
