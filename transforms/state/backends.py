"""What a live step asks of its *backend*, and the part that all backends with shards share.

A backend lasts for one bundle. It hands parcels and timers to the rules, sets the timers that the
rules ask for, and gives what they released. ``cutting_backends`` has the two ways to keep a
cutter's streams, and ``model_backend`` the one way to keep a model's.
"""

import abc
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.transforms.encoding.versions import Format
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.shard_cache import Cached, Lease
from beam_dataflow.transforms.state.timers import Timers

S = TypeVar("S", bound=Cached)


class Backend(Protocol):
    def receive(
        self, key: bytes, parcel: bytes, input: int, timers: Timers, bags: Sequence[Bag]
    ) -> Iterable[Any]: ...

    def wake(
        self, key: bytes, now: int, tag: str, timers: Timers, bags: Sequence[Bag]
    ) -> Iterable[Any]: ...

    def finish(self) -> Sequence[Cached]:
        """Call it when the bundle has finished. Returns the shards that the bundle has touched."""


class Sharding(NamedTuple):
    """What a backend with shards needs to know of its step."""

    #: Equal in all the copies that a runner makes of the step.
    step: str
    num_shards: int
    #: False after --no_shard_limit.
    is_limited: bool
    counts: Counts


@dataclasses.dataclass(slots=True)
class OpenShard(Generic[S]):
    """A shard that this bundle has touched."""

    lease: Lease
    shard: S
    #: Those that this bundle has set, and that have not fired in it.
    watermark_timers: set[int] = dataclasses.field(default_factory=set)


class ShardBackend(abc.ABC, Generic[S]):
    """Keeps each shard in memory, and its log in state.

    A subclass gets a shard from ``_open``, and must call ``_conclude`` after each change to it. The
    runner's timers then match the shard's, and the state has a token that no other copy has.

    Args:
        parameters: For the shard's head.
        more_seconds: How much longer than usual the process keeps a shard that gets no bundle.
    """

    def __init__(
        self, sharding: Sharding, format: Format, parameters: bytes = b"", more_seconds: float = 0
    ) -> None:
        self._sharding, self._format = sharding, format
        self._parameters, self._more_seconds = parameters, more_seconds
        self._opened: dict[bytes, OpenShard[S]] = {}

    def finish(self) -> list[S]:
        opened, self._opened = self._opened.values(), {}
        for each in opened:
            each.lease.give_back(each.shard, self._more_seconds)
        return [each.shard for each in opened]

    @abc.abstractmethod
    def _load(self, lease: Lease, timers: Timers) -> S:
        """Gives the shard as the state has it, from the lease's copy if there is one."""

    def _open(self, key: bytes, timers: Timers, bags: Sequence[Bag]) -> OpenShard[S]:
        """For a key that is not in ``_opened`` yet. ``bags`` are those that a ``Lease`` takes."""
        lease = Lease((self._sharding.step, key), bags, self._format, self._sharding.num_shards)
        self._opened[key] = OpenShard(lease, self._load(lease, timers))
        return self._opened[key]

    def _conclude(
        self, opened: OpenShard[S], watermark_timers: Iterable[int], timers: Timers
    ) -> None:
        for time in watermark_timers:
            if time not in opened.watermark_timers:
                opened.watermark_timers.add(time)
                timers.set(time, str(time))
        timers.set_changed(opened.shard.timers)
        if opened.shard.is_empty:
            opened.lease.clear()
        else:
            opened.lease.renew(self._parameters)
