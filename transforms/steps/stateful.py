"""The steps for unbounded input, with state and event-time timers.

The state is in the global window, where no runner drops a late element before it is seen.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.cutting.pairing import shared_shards
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release
from beam_dataflow.streaming.shards import Releases
from beam_dataflow.times import MS
from beam_dataflow.transforms.state.bindings import Binding
from beam_dataflow.transforms.state.cells import STREAM_BAGS
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.shard_log import SHARD_BAGS
from beam_dataflow.transforms.steps.emitting import Emit
from beam_dataflow.transforms.steps.keepers import ShardKeeper, StreamKeeper


def _taking(cells: dict[str, Any], method: Callable[..., Any]) -> Callable[..., Any]:
    """Shows Beam a parameter for each cell, in place of the method's last."""
    *own, _ = inspect.signature(method).parameters.values()
    added = [inspect.Parameter(name, own[0].kind, default=cell) for name, cell in cells.items()]
    method.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    return method


class Stateful(Emit):
    """Hands its keeper what Beam gives, and Beam what the keeper releases.

    Beam finds a DoFn's state in the parameters of each method. So a subclass names its bags, as
    ``class Step(Stateful, bags=...)``, and gets a ``process`` and a ``wake`` that take them. Each
    parameter costs time on each call, so ``process`` takes only the bags in ``used``, if given.
    """

    def __init_subclass__(cls, bags: Sequence[str], used: Sequence[str] = ()) -> None:
        # The name is part of every savepoint.
        spec = TimerSpec("wake", beam.TimeDomain.WATERMARK)
        timers = beam.DoFn.TimerParam(spec)
        state = {
            name: beam.DoFn.StateParam(BagStateSpec(name, coders.BytesCoder())) for name in bags
        }

        def process(self: Stateful, element: Any, timer: Any = timers, *cells: Any) -> Any:
            key, value = element
            input, rows = (0, value) if type(value) is bytes else value
            return self._all_outputs(self._keeper.receive(key, rows, input, timer, cells))

        def wake(
            self: Stateful,
            key: bytes = beam.DoFn.KeyParam,
            now: Timestamp = beam.DoFn.TimestampParam,
            tag: str = beam.DoFn.DynamicTimerTagParam,
            timer: Any = timers,
            **cells: Any,
        ) -> Any:
            time, ordered = now.micros - now.micros % MS, [cells[name] for name in used or bags]
            return self._all_outputs(self._keeper.wake(key, time, tag, timer, ordered))

        cls.process = _taking({name: state[name] for name in used or bags}, process)
        cls.wake = on_timer(spec)(_taking(state, wake))

    def start_bundle(self) -> None:
        super().start_bundle()
        binding = self._binding()
        shards = shared_shards(binding.inputs)
        self._keeper: ShardKeeper | StreamKeeper = StreamKeeper(binding)
        if shards:
            self._keeper = ShardKeeper(binding, shards, self._name, self._counts)

    def finish_bundle(self) -> None:
        super().finish_bundle()
        self._keeper.finish()

    def _binding(self) -> Binding:
        raise NotImplementedError

    def _outputs(self, key: bytes, release: Any) -> Iterable[Any]:
        raise NotImplementedError

    def _all_outputs(self, releases: Releases) -> Iterator[Any]:
        for key, release in releases:
            yield from self._outputs(key, release)


class CutStream(Stateful, bags=STREAM_BAGS):
    """Cuts the streams of a ``TimeBatch``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._settings = settings

    def _binding(self) -> Binding:
        return Binding([self._settings], is_node=False)

    def _outputs(self, key: bytes, release: Release) -> Iterator[Any]:
        return self._emit(key, release.outcome, release.times, self._settings)


class CutShard(CutStream, bags=STREAM_BAGS, used=SHARD_BAGS):
    """The same with shards. It declares all the bags, so that state of either kind is restored."""
