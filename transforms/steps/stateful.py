"""What all steps with state and timers share."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.times import MS
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY
from beam_dataflow.transforms.state.backends import Backend, Sharding
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.timers import Timers
from beam_dataflow.transforms.steps.keeper import Keeper
from beam_dataflow.transforms.steps.metrics import Counting, observe
from beam_dataflow.transforms.steps.rejecting import stamped_letter


class Stateful(Counting):
    """Hands its backend what Beam gives, and Beam what the backend releases.

    One key is the ``keeper``'s, which keeps the output watermark ``max_delay`` behind the input's.
    Beam finds state and timers in a step's signatures, so a subclass declares those.
    """

    #: False if ``KeepAfter`` holds it.
    holds_watermark = True
    #: False after --no_shard_limit.
    limits_shards = True

    def _keep_state(self, max_delay: int, num_shards: int | None) -> None:
        """Call it in the constructor."""
        self.max_delay, self._num_shards = max_delay, num_shards
        self._name = uuid.uuid4().hex

    def start_bundle(self) -> None:
        super().start_bundle()
        self._backend = self._new_backend()
        self._held_by = self.max_delay if self.holds_watermark else 0

    def finish_bundle(self) -> None:
        super().finish_bundle()
        for shard in self._backend.finish():
            observe("shard_bytes", shard.size)
            observe("shard_streams", shard.streams)

    def _new_backend(self) -> Backend:
        raise NotImplementedError

    def _outputs(self, released: Any) -> Iterator[Any]:
        """Turns all that one call of the backend gives into Beam's outputs."""
        raise NotImplementedError

    def _sharding(self) -> Sharding:
        return Sharding(self._name, self._num_shards or 0, self.limits_shards, self._counts)

    def _receive(
        self,
        key: bytes,
        input: int,
        parcel: bytes,
        timer: Any,
        bags: Sequence[Bag],
        clock: Any = None,
    ) -> Iterator[Any]:
        timers = Timers(timer, self._held_by, clock)
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._num_shards).nudge(parcel)
            return iter(())
        return self._outputs(self._backend.receive(key, parcel, input, timers, bags))

    def _wake(
        self,
        key: bytes,
        now: Timestamp,
        tag: str,
        timer: Any,
        bags: Sequence[Bag],
        clock: Any = None,
    ) -> Iterator[Any]:
        time, timers = now.micros - now.micros % MS, Timers(timer, self._held_by, clock)
        if key == KEEPER_KEY:
            Keeper(bags[0], timers, self._num_shards).wake(tag)
            return
        for output in self._outputs(self._backend.wake(key, time, tag, timers, bags)):
            # A dead letter would have the timer's time, which may be the end of all time.
            if isinstance(output, TaggedOutput) and not isinstance(output.value, WindowedValue):
                output = stamped_letter(output, timers.due_at(time))
            yield output
