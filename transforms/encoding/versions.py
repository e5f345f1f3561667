"""The version of each stored format. Each is raised alone, and keeps a reader for all past ones."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from beam_dataflow.transforms.migrations import upgraders


class Format(NamedTuple):
    name: str
    #: The version that is written.
    version: int
    #: For each past version that today's reader cannot take as it is.
    upgraders: Mapping[int, Callable[[bytes], bytes]] = MappingProxyType({})

    def current(self, encoded: bytes) -> bytes:
        """Takes bytes that begin with their version, and gives what today's reader can take."""
        while upgrade := self.upgraders.get(self.check(encoded[0])):
            encoded = upgrade(encoded)
        return encoded

    def check(self, found: int) -> int:
        """Returns a version that this release can read, or raises."""
        if not 1 <= found <= self.version:
            raise ValueError(
                f"{self.name} has format version {found}, and this release of beam-dataflow reads "
                f"up to version {self.version}. Use the release that wrote it, or a later one."
            )
        return found


FRAME = Format("An encoded frame", 2, {1: upgraders.frame_to_2})
BLOCK = Format("An encoded block", 1)
CHECKED_FRAMES = Format(
    "A list of checked frames", 3, dict.fromkeys((1, 2), upgraders.checked_frames_to_3)
)
HEAD = Format(
    "A stream's header", 5, dict.fromkeys((1, 2, 3), upgraders.head_to_4) | {4: upgraders.head_to_5}
)
PENDING = Format("A stream's pending frames", 2)
PARCEL = Format("A parcel of frames", 2)
SHARD = Format("A shard's state", 4, dict.fromkeys((1, 2, 3), upgraders.shard_entry_to_4))
NUDGE = Format("A nudge for a step's keeper", 1)
KEEPER = Format("The record of a step's keeper", 1)
KEY_TYPE = Format("The type of an input's keys", 1)
NODE_INDEX = Format(
    "A node's list of waiting batches",
    3,
    {1: upgraders.node_index_to_2, 2: upgraders.node_index_to_3},
)
NODE_BATCH = Format("A node's waiting batch", 1)
PARKED = Format("A node's parked batch", 1)
CALL = Format("A batch that waits for its model", 1)
BATCHES = Format("A parcel of batches", 1)
SEQUENCES = Format("The state of a model's sequences", 2, {1: upgraders.sequences_to_2})
PLAYHEAD = Format("The live source's checkpoint", 1)
