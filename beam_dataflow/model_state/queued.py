"""A batch on its way to a model with state, and its position in its stream. Times are µs."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.frame_columns import FLAGS_OF_RANK, MARKER_RANK, Position
from beam_dataflow.frames import Batch, FlowFlag, Frame
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS
from beam_dataflow.values import fingerprint

#: A model may take any data, such as the objects that another one gave. The checks get this.
_VALID_DATA = np.zeros(1)


class Queued(NamedTuple):
    """These tuples sort in the stream's order."""

    #: The span of its frames, which for a padded batch is not its own.
    start: int
    end: int
    seq: int
    rank: int
    #: These two part overlapping windows that have the same frames.
    window_end: int
    own_start: int
    #: Tells a copy from another batch at the same position.
    checksum: int
    #: Its Beam timestamp.
    stamp: int
    own_end: int
    encoded: bytes

    @property
    def position(self) -> Position:
        return self[:6]

    @property
    def is_marker(self) -> bool:
        return self.rank >= MARKER_RANK

    @property
    def flags(self) -> FlowFlag:
        return FLAGS_OF_RANK[self.rank]


class Queuer:
    def __init__(self) -> None:
        self._checker = Checker(Settings())

    def queued(self, key: Any, batch: Frame, encoded: bytes, stamp: int, window_end: int) -> Queued:
        """Raises ``InvalidFrameError`` if the batch's times, flags or seq give it no position."""
        stand_in = Frame(_VALID_DATA, batch.start_time, flags=batch.flags, seq=batch.seq)
        stand_in.end_time = batch.end_time
        checked, invalid = self._checker.check_frame(key, stand_in, stamp, None)
        if invalid:
            raise invalid[0][1]
        start, end, seq, rank = own_start, own_end, _, _ = checked[0].position
        if batch.is_marker:
            start, rank = end, MARKER_RANK + rank
        elif isinstance(batch, Batch) and len(batch.spans):
            start, end = _micros(batch.spans[0][0]), _micros(batch.spans[-1][1])
        position = start, end, int(seq), rank, window_end, own_start
        return Queued(*position, _checksum(batch.data), stamp, own_end, encoded)


def _micros(millis: Any) -> int:
    return round(float(millis) * MS)


def _checksum(data: Any) -> int:
    if type(data) is np.ndarray and not data.dtype.hasobject:
        return zlib.crc32(data.tobytes())
    return zlib.crc32(ascii(fingerprint(data)).encode())
