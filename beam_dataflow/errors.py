"""The errors that bad frames and files give.

Stored pickles name this module and its classes: keep their paths.
"""

from beam_dataflow.messages import NamesParameters


class FrameError(ValueError):
    """A frame cannot be batched. The message names its stream, its times and the remedy."""


class InvalidFrameError(FrameError):
    """The frame is wrong by itself, whatever its neighbours are."""


class MismatchError(FrameError):
    """The frame's dtype, shape or tensor names differ from those of its batch's first frame."""


class OverlapError(FrameError):
    """The frame starts before the previous one ends, or takes another frame's place."""


class LateFrameError(FrameError):
    """In streaming, the frame belongs in or before a batch that has already left."""


class ShardFullError(FrameError):
    """In streaming, the shard of the frame's stream holds as much as a runner can read back."""


class UnpairedError(FrameError):
    """A batch on one input of a ``FlowNode`` has no partner on another."""


class InexactStateError(RuntimeError):
    """A model's state was rebuilt from part of its sequence. It is only ever a dead letter."""


class AudioError(ValueError):
    """An audio file cannot be read. The message names the file and the cause."""


class VideoError(ValueError):
    """A video file cannot be read. The message names the file and the cause."""


class TableError(NamesParameters, ValueError):
    """A table, or one of its rows, cannot be read. The message names the place and the remedy."""
