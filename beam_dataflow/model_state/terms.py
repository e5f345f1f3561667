"""The parameters of a model with state, and what the rules need from their caller."""

import dataclasses
from collections.abc import MutableMapping
from typing import Any, Protocol

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.settings import checked
from beam_dataflow.times import is_int

#: A stream's key, one of the kinds below, and for a batch some ints.
Name = tuple[Any, ...]
#: All that must outlast a worker. Its values are bytes, or tuples of plain values.
Ledger = MutableMapping[Name, Any]
ORDER, WAITING, SEQUENCE, SNAPSHOT, RUN, READY, WAIT = range(7)


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """``RunModel``'s parameters of the same names, with their defaults."""

    batch_size: int = 64
    #: With None it depends on the runner.
    max_wait: int | None = None
    reset_on: int = FlowFlag.SEG | FlowFlag.EOS
    max_replay_bytes: int = 4 * 2**20
    num_shards: int = 4
    max_delay: int = 0
    idle_time: int = 600_000
    #: Not a parameter. An open sequence waits so much longer for earlier steps, or with None for
    #: ever: see ``streaming.timing``.
    lag: int | None = 0

    def __post_init__(self) -> None:
        checked_flags("reset_on", self.reset_on)
        for name, value in vars(self).items():
            if not (name == "max_wait" and value is None):
                object.__setattr__(self, name, checked(name, value))


def checked_flags(name: str, flags: Any) -> int:
    if not is_int(flags) or not 0 <= flags <= 3:
        raise ValueError(f"{name} must be FlowFlag.SEG, FlowFlag.EOS, both or 0, not {flags!r}.")
    return int(flags)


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
