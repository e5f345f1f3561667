"""The steps of ``RunModel`` with ``state``: one packs batches by shard, and one runs the model.

A parcel of batches, format 1: a version byte, and in Beam's primitives coding a list with a tuple
for each batch: its key, and the fields of its ``Queued``.
"""

import logging
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms.userstate import on_timer
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue, create

from beam_dataflow.cutting.outcomes import Counts
from beam_dataflow.elements import keyed, plain_key, unkeyed
from beam_dataflow.errors import InvalidFrameError, LateFrameError
from beam_dataflow.sequences.live import LiveShard
from beam_dataflow.sequences.order import turns_of
from beam_dataflow.sequences.queued import Queued, Queuer
from beam_dataflow.sequences.rules import Model, Rules, Store
from beam_dataflow.sequences.running import Output, Runner
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_STAMP, MS, to_micros
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.model.labelling import checked_batch
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.frame_bytes import PART_BYTES, primitives
from beam_dataflow.transforms.state.keys import KEEPER_KEY, Keys, shard_key
from beam_dataflow.transforms.state.logged_store import LoggedStore
from beam_dataflow.transforms.state.shard_log import MOST_SHARD_BYTES
from beam_dataflow.transforms.state.versions import BATCHES
from beam_dataflow.transforms.steps.counters import report
from beam_dataflow.transforms.steps.keeper import Keeper, Nudger
from beam_dataflow.transforms.steps.keeping import Kept
from beam_dataflow.transforms.steps.rejecting import set_aside, stamped_letter
from beam_dataflow.transforms.steps.shard_cache import Lease
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec
from beam_dataflow.transforms.steps.timers import Timers
from beam_dataflow.transforms.steps.windowing import GLOBAL, stamped

_HEAD, _LOG = bag_param("head"), bag_param("log")
_SPEC = timer_spec()
_TIMER = beam.DoFn.TimerParam(_SPEC)
_FRAMES = FrameCoder()
_LOGGER = logging.getLogger(__name__)


class PackBatches(beam.DoFn):
    """Gives a parcel for each shard that a bundle has batches for, in the global window."""

    def __init__(self, keys: Keys, num_shards: int, is_live: bool, keeps_rejected: bool) -> None:
        self._keys, self._num_shards = keys, num_shards
        self._is_live, self._keeps_rejected = is_live, keeps_rejected

    def setup(self) -> None:
        self._queuer, self._nudger = Queuer(), Nudger()

    def start_bundle(self) -> None:
        self._held: dict[bytes, list[tuple[bytes, Queued]]] = defaultdict(list)
        self._sizes: dict[bytes, int] = defaultdict(int)

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Iterator[Any]:
        key, batch = unkeyed(element)
        key, stamp = plain_key(key), whole.timestamp_micros
        ends = [0 if type(each) is GlobalWindow else each.end.micros for each in whole.windows]
        if (own_end := to_micros(getattr(batch, "window_end", None))) is not None:
            ends = [own_end]
        try:
            encoded = _FRAMES.encode(checked_batch(batch))
            queued = [self._queuer.queued(key, batch, encoded, stamp, end) for end in ends]
        except (InvalidFrameError, TypeError) as error:
            yield _letter(element, error, stamp, self._keeps_rejected)
            return
        key_bytes = self._keys.encode(key)
        shard = shard_key(key_bytes, self._num_shards)
        self._held[shard] += [(key_bytes, each) for each in queued]
        self._sizes[shard] += len(encoded) * len(queued)
        if self._sizes[shard] >= PART_BYTES:
            yield from self._parcel(shard)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for shard in list(self._held):
            yield from self._parcel(shard)

    def _parcel(self, shard: bytes) -> Iterator[Any]:
        batches, _ = self._held.pop(shard), self._sizes.pop(shard)
        parcel = bytes((BATCHES.version,)) + primitives.encode([(k, *b) for k, b in batches])
        # Prism keeps watermarks on bounded input too, and this holds them back.
        stamp = min(batch.stamp for _, batch in batches) if self._is_live else BEGINNING_OF_TIME
        if self._is_live:
            yield from self._nudger.before_parcel(stamp)
        yield create((shard, parcel), stamp, GLOBAL)


def _unpacked(parcel: bytes) -> list[tuple[bytes, Queued]]:
    BATCHES.check(parcel[0])
    return [(fields[0], Queued._make(fields[1:])) for fields in primitives.decode(parcel[1:])]


def _letter(element: Any, error: Exception, stamp: int, keeps_rejected: bool) -> Any:
    return stamped_letter(set_aside(element, error, keeps_rejected), stamp)


class _Codec:
    def __init__(self, keys: Keys) -> None:
        # Plain pickle would refuse a state that has a lambda, or a class of the main script.
        self.frame, self.key, self.pickle = _FRAMES.decode, keys.decode, cloudpickle.dumps


class _Run(beam.DoFn):
    def __init__(self, model: Model, rules: Rules, keys: Keys, keeps_rejected: bool) -> None:
        self._given, self._shared = model, Shared()
        self._rules, self._keys, self._keeps_rejected = rules, keys, keeps_rejected

    def setup(self) -> None:
        self._model = self._shared.acquire(self._given.loaded)

    def _runner(self, store: Store | None) -> Runner:
        return Runner(self._model, _Codec(self._keys), self._rules, store, self._keeps_rejected)

    def _emit(self, outputs: Iterable[Output]) -> Iterator[Any]:
        dropped = []
        for key, frame, stamp, error in outputs:
            element, stamp = keyed(self._keys.decode(key), frame), min(stamp, LAST_STAMP)
            if error is None:
                yield stamped(element, stamp)
            elif isinstance(error, LateFrameError) and not self._keeps_rejected:
                dropped.append(error)
            else:
                yield _letter(element, error, stamp, self._keeps_rejected)
        if dropped:
            _LOGGER.warning("Dropped %d late batch(es). The first: %s", len(dropped), dropped[0])


class RunGroup(_Run):
    """For bounded input."""

    def process(self, element: tuple[bytes, Iterable[bytes]]) -> Iterator[Any]:
        streams = defaultdict(list)
        for parcel in element[1]:
            for key, batch in _unpacked(parcel):
                streams[key].append(batch)
        # The longest go first, so that few calls at the end are short.
        keys = sorted(streams, key=lambda key: (-len(streams[key]), key))
        runner = self._runner({} if self._keeps_rejected else None)
        yield from self._emit(runner.run({key: turns_of(streams.pop(key)) for key in keys}))
        report(runner.counts)


class _Cached(NamedTuple):
    shard: LiveShard
    store: LoggedStore

    @property
    def memory(self) -> int:
        return self.shard.memory


class RunShard(_Run, Kept):
    """For streaming. ``slides`` says that the batches of a stream may overlap in time."""

    def __init__(self, *arguments: Any, slides: bool) -> None:
        super().__init__(*arguments)
        self._slides, self.max_delay = slides, self._rules.max_delay
        #: Equal in all the copies that a runner makes of this step.
        self._name = uuid.uuid4().hex

    def start_bundle(self) -> None:
        self._counts = Counts()
        self._open: dict[bytes, tuple[Lease, _Cached]] = {}

    def process(
        self, element: tuple[bytes, bytes], timer: Any = _TIMER, head: Any = _HEAD, log: Any = _LOG
    ) -> Iterator[Any]:
        (key, parcel), timers = element, self._timers(timer)
        if key == KEEPER_KEY:
            Keeper(head, timers, self._rules.num_shards).nudge(parcel)
            return
        shard, store = self._shard(key, head, log)
        size = store.size
        yield from self._emit(shard.receive(_unpacked(parcel)))
        self._write(key, timers)
        if store.size > max(size, MOST_SHARD_BYTES):
            raise ValueError(
                f"A shard of sequences keeps over {MOST_SHARD_BYTES >> 20} MiB, which a runner "
                f"could not read back. Lower max_replay_bytes ({self._rules.max_replay_bytes}), or "
                f"drain the job and start it with a larger num_shards ({self._rules.num_shards})."
            )

    @on_timer(_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _TIMER,
        head: Any = _HEAD,
        log: Any = _LOG,
    ) -> Iterator[Any]:
        timers = self._timers(timer)
        if key == KEEPER_KEY:
            Keeper(head, timers, self._rules.num_shards).wake(tag)
            return
        shard, time = self._shard(key, head, log).shard, now.micros - now.micros % MS
        if shard.timers.is_due(time):
            yield from self._emit(shard.wake(time))
            self._write(key, timers)

    def finish_bundle(self) -> None:
        # Losing a state that does not pickle costs more than a replay, so it outlasts a pause.
        pause = math.inf if self._rules.lag is None else self._rules.idle_time + self._rules.lag
        while self._open:
            _, (lease, cached) = self._open.popitem()
            lease.give_back(cached, more_seconds=pause / 1000)
        report(self._counts)

    def _shard(self, key: bytes, head: Bag, log: Bag) -> _Cached:
        if key not in self._open:
            lease = Lease((self._name, key), head, self._rules.num_shards, self._counts)
            if (cached := lease.cached) is None:
                store = LoggedStore(log, is_new=lease.head is None)
                shard = LiveShard(self._runner(store), self._rules, self._slides, store)
                cached = _Cached(shard, store)
            cached.store.bag = log
            self._open[key] = lease, cached
        return self._open[key][1]

    def _write(self, key: bytes, timers: Timers) -> None:
        lease, (shard, store) = self._open[key]
        store.write()
        timers.set_changed(shard.timers)
        while shard.watermark_timers:
            time = shard.watermark_timers.pop()
            timers.set(time, str(time))
        if store.size:
            lease.renew()
        else:
            lease.clear()
        self._counts.add(shard.counts)
        shard.counts.clear()
