"""The version of each stored format. Each is raised alone, and keeps a reader for all past ones."""

from typing import NamedTuple


class Format(NamedTuple):
    name: str
    #: The version that is written.
    version: int

    def check(self, found: int) -> int:
        """Returns a version that this release can read, or raises."""
        if not 1 <= found <= self.version:
            raise ValueError(
                f"{self.name} has format version {found}, and this release of beam-dataflow reads "
                f"up to version {self.version}. Use the release that wrote it, or a later one."
            )
        return found


FRAME = Format("An encoded frame", 1)
BLOCK = Format("An encoded block", 1)
CHECKED_FRAMES = Format("A list of checked frames", 3)
HEAD = Format("A stream's header", 4)
PENDING = Format("A stream's pending frames", 2)
PARCEL = Format("A parcel of frames", 1)
SHARD = Format("A shard's state", 3)
NODE_INDEX = Format("A node's list of waiting batches", 2)
NODE_BATCH = Format("A node's waiting batch", 1)
CALL = Format("A batch that waits for its model", 1)
BATCHES = Format("A parcel of batches", 1)
SEQUENCES = Format("The state of a model's sequences", 1)
PLAYHEAD = Format("The live source's checkpoint", 1)
