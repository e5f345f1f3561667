"""The steps of ``RunModel`` with ``state``: one packs batches by shard, and one runs the model."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.shared import Shared
from apache_beam.utils.windowed_value import WindowedValue, create

from beam_dataflow.elements import checked_batch, keyed, plain_key, unkeyed
from beam_dataflow.errors import InvalidFrameError, LateFrameError
from beam_dataflow.model_state.order import turns_of
from beam_dataflow.model_state.queued import Queued, Queuer
from beam_dataflow.model_state.running import Output, Runner
from beam_dataflow.model_state.terms import Ledger, Model, ModelSettings
from beam_dataflow.times import BEGINNING_OF_TIME, LAST_STAMP, to_micros
from beam_dataflow.transforms.coders import FrameCoder
from beam_dataflow.transforms.encoding.batch_parcels import decode_batches, encode_batches
from beam_dataflow.transforms.encoding.frame_bytes import PART_BYTES
from beam_dataflow.transforms.encoding.keys import Keys, shard_key
from beam_dataflow.transforms.model.pinning import Pin
from beam_dataflow.transforms.steps.keeper import Nudger
from beam_dataflow.transforms.steps.metrics import report, timed_call
from beam_dataflow.transforms.steps.rejecting import set_aside, stamped_letter
from beam_dataflow.transforms.steps.windowing import GLOBAL, stamped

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
        parcel = encode_batches(batches)
        # Prism keeps watermarks on bounded input too, and this holds them back.
        stamp = min(batch.stamp for _, batch in batches) if self._is_live else BEGINNING_OF_TIME
        if self._is_live:
            yield from self._nudger.before_parcel(stamp)
        yield create((shard, parcel), stamp, GLOBAL)


def _letter(element: Any, error: Exception, stamp: int, keeps_rejected: bool) -> Any:
    return stamped_letter(set_aside(element, error, keeps_rejected), stamp)


class _Codec:
    def __init__(self, keys: Keys) -> None:
        # Plain pickle would refuse a state that has a lambda, or a class of the main script.
        self.frame, self.key, self.pickle = _FRAMES.decode, keys.decode, cloudpickle.dumps


class Run(beam.DoFn):
    """What the steps for bounded input and for streaming share."""

    def __init__(
        self, model: Model, settings: ModelSettings, keys: Keys, keeps_rejected: bool, pin: Pin
    ) -> None:
        self._given, self._shared, self._pin = model, Shared(), pin
        self._settings, self._keys, self._keeps_rejected = settings, keys, keeps_rejected

    def setup(self) -> None:
        self._model = self._pin.hold(self._shared.acquire(self._given.loaded))

    def _runner(self, ledger: Ledger | None) -> Runner:
        codec, keeps = _Codec(self._keys), self._keeps_rejected
        return Runner(self._model, codec, self._settings, ledger, keeps, timed_call)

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


class RunGroup(Run):
    """For bounded input."""

    def process(self, element: tuple[bytes, Iterable[bytes]]) -> Iterator[Any]:
        streams = defaultdict(list)
        for parcel in element[1]:
            for key, batch in decode_batches(parcel):
                streams[key].append(batch)
        # The longest go first, so that few calls at the end are short.
        keys = sorted(streams, key=lambda key: (-len(streams[key]), key))
        runner = self._runner({} if self._keeps_rejected else None)
        yield from self._emit(runner.run({key: turns_of(streams.pop(key)) for key in keys}))
        report(runner.counts)
