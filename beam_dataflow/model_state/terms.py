"""The parameters of a model with state, and what the rules need from their caller."""

import dataclasses
import math
from collections.abc import MutableMapping
from typing import Annotated, Any, Protocol

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.parameters import Flags, Millis, Parameters, Whole

#: A stream's key, one of the kinds below, and for a batch some ints.
Name = tuple[Any, ...]
#: A shard's *ledger* has all that must outlast a worker.
#: Its values are bytes, or tuples of plain values.
Ledger = MutableMapping[Name, Any]
ORDER, WAITING, SEQUENCE, SNAPSHOT, RUN, READY, WAIT = range(7)

#: The default ``max_wait`` on Dataflow, where each bundle has the batches of one stream.
WAIT_ON_DATAFLOW = 100


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ShardParameters(Parameters):
    """Those of every transform that is a model with state."""

    num_shards: Annotated[
        int,
        Whole(
            "The streams are spread over so many shards, and a call has streams of one. No more "
            "workers than this do the work. It cannot change during the life of a job."
        ),
    ] = 4
    max_delay: Annotated[
        int,
        Millis(
            "On live input, how many milliseconds behind the source's watermark a frame may come. "
            "Batches from an earlier step of this package need none."
        ),
    ] = 0


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class WaitParameters(Parameters):
    max_wait: Annotated[
        int | None,
        Millis(
            "On live input, how many milliseconds a call of the model waits to fill. Without it, a "
            "call takes what its bundle has, but on Dataflow a model with state waits "
            f"{WAIT_ON_DATAFLOW}."
        ),
    ] = None


@dataclasses.dataclass(kw_only=True)
class ModelSettings(WaitParameters, ShardParameters):
    """All that the rules know of a model with state."""

    batch_size: Annotated[int, Whole()] = 64
    reset_on: Annotated[int, Flags("The flags that end a sequence.")] = FlowFlag.SEG | FlowFlag.EOS
    max_replay_bytes: Annotated[
        int,
        Whole(
            "A state that does not pickle is rebuilt from its sequence's batches. On live input, "
            "so many bytes of the newest are kept.",
            least=0,
            most=math.inf,
        ),
    ] = 4 * 2**20
    idle_time: Annotated[
        int,
        Millis(
            "On live input, a sequence ends when its stream has been silent for so many "
            "milliseconds."
        ),
    ] = 600_000
    #: No user sets this. An open sequence waits so much longer for earlier steps, or with None for
    #: ever: see ``streaming.timing``.
    lag: Annotated[int | None, Millis()] = 0


class Model(Protocol):
    has_finish: bool
    #: Whether it gets markers as it gets batches. If not, they go round it.
    takes_markers: bool

    def loaded(self) -> "Model":
        """Each worker process calls it once."""

    def start(self) -> Any:
        """A fresh state."""

    def step(
        self, keys: list[Any], batches: list[Frame], states: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """A result and a state for each batch."""

    def finish(self, state: Any) -> Any:
        """A sequence's last result, or None."""


class Codec(Protocol):
    def frame(self, encoded: bytes) -> Frame:
        """A new copy of a batch."""

    def key(self, encoded: bytes) -> Any: ...

    def pickle(self, state: Any) -> bytes: ...
