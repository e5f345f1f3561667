"""What the model speaks of: parameters, and pieces of a stream. Times are whole microseconds."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

import beam_dataflow as df

SEG, EOS = 2, 1
#: Times that are this close count as equal.
SLACK = 1
DURATIONS = (
    "time_window",
    "hop",
    "max_overlap",
    "max_gap",
    "max_duration",
    "timeout",
    "max_delay",
    "offset",
    "fill_gaps",
)


def micros(milliseconds):
    return round(Fraction(milliseconds) * 1000)


def nearest(number):
    """Halves are rounded up."""
    return (2 * number + 1) // 2


def before(time, other):
    return time < other - SLACK


@dataclass(frozen=True)
class Rules:
    """The parameters of both transforms, with the manual's defaults. 0 stands for "off"."""

    time_window: int = 0
    batch_dim: int = -1
    drop_remainder: bool = False
    align: str = "clock"
    straddle: str = "keep"
    hop: int = 0
    offset: int = 0
    fill_gaps: int | None = None
    pad_to: int = 0
    pad_value: int = 0
    resample_to: int = 0
    max_overlap: int = 0
    max_gap: int = 0
    max_duration: int = 0
    max_batch_bytes: int = 256 * 2**20
    max_delay: int = 0
    batch_size: int = 0
    slide_stride: int = 0
    timeout: int = 0
    padding: bool = False

    @classmethod
    def of(cls, settings):
        return cls(**{n: micros(v) if n in DURATIONS else v for n, v in settings.items()})

    @property
    def stacks(self):
        return self.batch_dim == -1

    @property
    def on_clock(self):
        return self.time_window > 0 and self.align == "clock"

    @property
    def splits(self):
        return self.straddle == "split" or (self.batch_size > 0 and not self.stacks)

    @property
    def overhangs(self):
        """Frames are judged whole, but a batch has only its window's items."""
        return self.resample_to and not self.stacks and not self.splits

    @property
    def padded_size(self):
        return self.batch_size if self.padding else self.pad_to


@dataclass(frozen=True, eq=False)
class Piece:
    """A frame, a part of one, or a marker, which has no tensors."""

    start: int
    end: int
    flags: int
    seq: int
    meta: object
    #: A lone array has the name None.
    tensors: dict
    mask: object = None
    #: For a part: the frame that it was split from, and where in that it begins.
    whole: "Piece | None" = None
    first_item: int = 0
    #: Whether it has been in a batch already.
    carried: bool = False
    #: Whether it did not fit its batch.
    is_set_aside: bool = False
    #: If so, the meta of the last one that did.
    meta_before: object = None
    #: False for the flags of an invalid frame that had data.
    is_sent_as_marker: bool = False

    @property
    def is_marker(self):
        return not self.tensors

    @property
    def size(self):
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def as_marker(self):
        return replace(self, start=self.end, tensors={}, mask=None)

    def as_frame(self):
        times = self.start / 1000, self.end / 1000
        return df.Frame(
            data_of(self.tensors), *times, flags=self.flags, seq=self.seq, meta=self.meta
        )


def data_of(tensors):
    if not tensors:
        return None
    return tensors.get(None, tensors)


def tensors_of(data):
    if data is None:
        return {}
    named = data if isinstance(data, dict) else {None: data}
    tensors = {name: np.asarray(tensor) for name, tensor in named.items()}
    return tensors if any(tensor.size for tensor in tensors.values()) else {}
