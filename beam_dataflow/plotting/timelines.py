"""What a picture needs to know about a stream. Samples are reduced as they come, never kept."""

from array import array

import numpy as np

from beam_dataflow.frames import Batch, Frame
from beam_dataflow.times import MS, SLACK, is_int

_BINS = 4096
#: Data counts as sound if it has at least this many items a millisecond, of at most so many values.
_SOUND_RATE = 4
_SOUND_CHANNELS = 8


class Envelope:
    """The least and greatest sample in each of a fixed number of bins, which widen as needed."""

    def __init__(self, origin: float) -> None:
        self.origin = origin
        self.width = 1 / 8
        self.low = np.full(_BINS, np.nan, np.float32)
        self.high = self.low.copy()

    @property
    def times(self) -> np.ndarray:
        return self.origin + (np.arange(_BINS) + 0.5) * self.width

    def add(self, samples: np.ndarray, start: float, end: float) -> None:
        while end >= self.origin + _BINS * self.width:
            self._widen()
        values = samples.reshape(-1)
        first, last = (max(0, int((time - self.origin) / self.width)) for time in (start, end))
        bins = slice(first, max(last, first + 1))
        offsets = np.linspace(0, len(values), bins.stop - first, endpoint=False).astype(int)
        self.low[bins] = np.fmin(self.low[bins], np.fmin.reduceat(values, offsets))
        self.high[bins] = np.fmax(self.high[bins], np.fmax.reduceat(values, offsets))

    def _widen(self) -> None:
        self.width *= 2
        for bins, merge in ((self.low, np.fmin), (self.high, np.fmax)):
            bins[: _BINS // 2] = merge(bins[0::2], bins[1::2])
            bins[_BINS // 2 :] = np.nan


class Rows:
    """A table of floats that grows by rows, at 8 bytes a value."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._values = array("d")

    def __len__(self) -> int:
        return len(self._values) // self._columns

    def add(self, rows: object) -> None:
        self._values.frombytes(np.asarray(rows, float).tobytes())

    def table(self) -> np.ndarray:
        return np.array(self._values).reshape(-1, self._columns)


class Timeline:
    """One stream's batches and markers, which must be added in time order.

    Attributes:
        batches: Start and end of each batch.
        data_ends: Where each batch's real data ends.
        frames: Start, end and batch number of each frame, where the batch lists its frames.
        covered: Start and end of each stretch that has real data.
        padding: Start, end and batch number of each stretch of padding.
        empty: The number of each batch whose window has no frame.
        flags: Time and value of each set of flags.
        unbatched: Start and end of each input frame that is in no batch.
        envelope: The waveform, if the data is sound.
    """

    def __init__(self, *, sound: bool = False) -> None:
        self._sound = sound
        self.batches, self.covered, self.flags, self.unbatched = (Rows(2) for _ in range(4))
        self.data_ends, self.frames, self.padding = Rows(1), Rows(3), Rows(3)
        self.empty: list[int] = []
        self.envelope: Envelope | None = None

    def add(self, batch: Frame) -> None:
        if batch.is_marker:
            self._add_flags(batch.end_time, batch.flags)
            return
        number = len(self.batches)
        self.batches.add([batch.start_time, batch.end_time])
        if self._is_empty(batch):
            self.empty.append(number)
            self.data_ends.add(batch.end_time)
            return
        spans = batch.spans if isinstance(batch, Batch) else np.empty((0, 2))
        mask = batch.mask if isinstance(batch, Batch) else None
        if mask is not None:
            mask = np.asarray(mask.reshape(len(mask), -1).any(axis=1))
        self.frames.add(np.column_stack([spans, np.full(len(spans), number)]))

        real = np.array([[batch.start_time, batch.end_time]], float)
        if mask is not None:
            place = (batch.end_time - batch.start_time) / len(mask)
            real = batch.start_time + _true_runs(mask) * place
            for start, end in batch.start_time + _true_runs(~mask) * place:
                self.padding.add([start, end, number])
        real = merged(spans) if len(spans) else real
        self.covered.add(real)
        self.data_ends.add(real[-1, 1])
        # A padded batch ends with its window, but its flag came where its data ends.
        self._add_flags(real[-1, 1], batch.flags)
        if self._sound or _is_sound(batch):
            self._add_samples(batch, mask, real)

    def add_input(self, frames: list[Frame]) -> None:
        """Notes the input's flags, and what no batch holds of it. Call it after every ``add``."""
        held = merged(self.covered.table())
        between = np.concatenate([[-np.inf], held.reshape(-1), [np.inf]]).reshape(-1, 2)
        for frame in frames:
            start, end = frame.start_time, frame.end_time
            self._add_flags(end, frame.flags)
            if frame.is_marker:
                continue
            first = np.searchsorted(between[:, 1], start, "right")
            last = np.searchsorted(between[:, 0], end, "left")
            parts = np.clip(between[first:last], start, end)
            self.unbatched.add(parts[(np.diff(parts)[:, 0] > 2 * SLACK / MS) | (start == end)])

    def gaps(self) -> np.ndarray:
        """Where no frame was. Instants leave no gaps: there is nothing between any two."""
        spans = np.concatenate([self.covered.table(), self.unbatched.table()])
        return merged(spans[spans[:, 1] > spans[:, 0]]).reshape(-1)[1:-1].reshape(-1, 2)

    def times(self) -> np.ndarray:
        """Every time at which something is drawn."""
        spans = (self.batches.table(), self.covered.table(), self.unbatched.table())
        return np.concatenate([*(s.reshape(-1) for s in spans), self.flags.table()[:, 0]])

    def _is_empty(self, batch: Frame) -> bool:
        """A batch that was read from a folder may list no frames, though it has some."""
        if not isinstance(batch, Batch) or len(batch.spans):
            return False
        has_no_items = Frame(batch.data, 0).is_marker or not np.any(
            batch.mask is None or batch.mask
        )
        return has_no_items or len(self.frames) > 0

    def _add_flags(self, time: float, flags: int) -> None:
        if is_int(flags) and flags:
            self.flags.add([time, flags])

    def _add_samples(self, batch: Frame, mask: np.ndarray | None, stretches: np.ndarray) -> None:
        samples = np.asarray(batch.data)
        if mask is not None and len(mask) == len(samples):
            samples = samples[mask]
        durations = np.cumsum(stretches[:, 1] - stretches[:, 0])
        if not samples.size or not durations[-1]:
            return
        self.envelope = self.envelope or Envelope(batch.start_time)
        cuts = np.rint(durations[:-1] / durations[-1] * len(samples)).astype(int)
        for piece, (start, end) in zip(np.split(samples, cuts), stretches, strict=True):
            if piece.size:
                self.envelope.add(piece, start, end)


def merged(spans: np.ndarray, slack: float = 1.5 * SLACK / MS) -> np.ndarray:
    """Joins spans that overlap, or that are at most ``slack`` apart."""
    if not len(spans):
        return np.empty((0, 2))
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    reach = np.maximum.accumulate(spans[:, 1])
    breaks = spans[1:, 0] > reach[:-1] + slack
    return np.column_stack([spans[np.r_[True, breaks], 0], reach[np.r_[breaks, True]]])


def _true_runs(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _is_sound(batch: Frame) -> bool:
    data = batch.data
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "fiu" or data.ndim not in (1, 2):
        return False
    spans = batch.spans if isinstance(batch, Batch) else np.empty((0, 2))
    duration = np.diff(spans).sum() if len(spans) else batch.end_time - batch.start_time
    return bool(0 < duration * _SOUND_RATE <= len(data) >= data.size / _SOUND_CHANNELS)
