"""``DetectVoice`` as a model with state: from packets in order to the frames of utterances.

The samples are the clock. They are counted from the start of the first packet, and a packet's own
time only shows whether others are missing before it. Times are milliseconds.

Stored pickles name this module and its ``Listener``: keep their paths.
"""

from collections import deque
from typing import Any

import numpy as np

from beam_dataflow.elements import stream_text
from beam_dataflow.errors import OverlapError
from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.silero import CHUNK_TIME, Detector, rate_next
from beam_dataflow.media.utterances import UtteranceLimits, Utterances

_FORMAT = 1


class Listener:
    """One stream. Give it packets, then ``take`` a rating for each ``next_chunk``.

    Savepoints hold pickles of it, so its module and its name must stay.
    """

    def __init__(self, rate: int, limits: UtteranceLimits) -> None:
        self.rate, self._limits = rate, limits
        self.detector, self._utterances = Detector(rate), Utterances(limits)
        #: Since the last pause: the time of the first sample, and how many have come.
        self._origin, self._count = -np.inf, 0
        #: The last of them, which make no whole chunk yet, and the meta of their first's packet.
        self._rest: np.ndarray = np.zeros(0)
        self._meta: Any = None
        #: Where the last packet ended by its own times.
        self._stamped_end = -np.inf
        #: The newest frame of an open utterance. It waits, since a pause would give it SEG.
        self._last: Frame | None = None
        #: Chunks that are yet to be rated, with None for a pause. It is empty between batches.
        self._queue: deque[Frame | None] = deque()
        self.frames: list[Frame] = []

    @property
    def end(self) -> float:
        """Where the samples so far end."""
        return self._time(self._count)

    def add(self, key: Any, packets: Any) -> None:
        """Takes a batch of packets that were concatenated."""
        spans, lengths = packets.spans.tolist(), packets.lengths.tolist()
        if (
            spans[0][0] - self.end >= self._limits.min_pause
            or packets.data.dtype != self._rest.dtype
        ):
            self.pause()
        if not self._count:
            self._origin, self._rest = max(spans[0][0], self._origin), packets.data[:0]
        parts, metas, first = [self._rest], [self._meta] if len(self._rest) else [], 0
        size = CHUNK_TIME * self.rate // 1000
        cut = self._count - len(self._rest)
        for (start, end), length, meta in zip(spans, lengths, packets.metas, strict=True):
            if missing := self._missing_before(key, start, end):
                parts.append(np.zeros(missing, packets.data.dtype))
            parts.append(packets.data[first : (first := first + length)])
            self._count += missing + length
            self._stamped_end = end
            metas += [meta] * (-((cut - self._count) // size) - len(metas))
        samples = np.concatenate(parts)
        for meta in metas[: len(samples) // size]:
            self._queue.append(
                Frame(samples[:size], self._time(cut), self._time(cut + size), meta=meta)
            )
            samples, cut = samples[size:], cut + size
        self._rest, self._meta = samples.copy(), metas[-1]

    def pause(self) -> None:
        """Ends any utterance. The silence fills up its last frame."""
        if len(self._rest):
            missing = CHUNK_TIME * self.rate // 1000 - len(self._rest)
            self._rest, self._count = np.pad(self._rest, (0, missing)), self._count + missing
        self.flush()
        self._queue.append(None)
        self._origin, self._count = self.end, 0

    def flush(self) -> None:
        """Makes a chunk of the samples that are left."""
        if len(rest := self._rest):
            start = self._time(self._count - len(rest))
            self._queue.append(Frame(rest, start, self.end, meta=self._meta))
            self._rest = rest[:0]

    def skip_to(self, time: float) -> None:
        """Takes the time of a marker."""
        if not self._count:
            self._origin = max(self._origin, time)

    def next_chunk(self) -> Frame | None:
        while self._queue and self._queue[0] is None:
            self._queue.popleft()
            self.release_last(FlowFlag.SEG)
            self.detector, self._utterances = Detector(self.rate), Utterances(self._limits)
        return self._queue[0] if self._queue else None

    def take(self, chunk: Frame, probability: float) -> None:
        self._queue.popleft()
        for frame, is_speech in self._utterances.push(chunk, probability):
            own = frame.meta if isinstance(frame.meta, dict) else {}
            frame.meta = own | {"sample_rate": self.rate, "is_speech": is_speech}
            self.release_last()
            self._last = frame
            if frame.flags:
                self.release_last()

    def release_last(self, flags: int = 0) -> None:
        if self._last:
            self._last.flags |= flags
            self.frames.append(self._last)
            self._last = None

    def _missing_before(self, key: Any, start: float, end: float) -> int:
        """How many samples were lost before a packet."""
        late = start - self.end
        if late <= -self._limits.min_pause:
            raise OverlapError(
                f"{stream_text(key)}: frame [{start}, {end}) ms starts {-late:.0f} ms before the "
                "samples so far end. Give each source its own key, and check sample_rate "
                f"({self.rate})."
            )
        if late <= (end - start) / 2 or start == self._stamped_end:
            return 0
        return round(late * self.rate / 1000)

    def _time(self, sample: int) -> float:
        return self._origin + sample * 1000 / self.rate

    def __getstate__(self) -> tuple[Any, ...]:
        """Format 1."""
        frames = [self._last, *self._utterances.held]
        return (
            _FORMAT,
            (self.rate, *self._limits.arguments().values()),
            (self._origin, self._count, self._rest, self._meta, self._stamped_end),
            (self.detector.memory, self.detector.context, self._utterances.save()),
            [each and (each.data, each.start_time, each.end_time, each.meta) for each in frames],
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != _FORMAT:
            raise ValueError(
                f"DetectVoice's state has format {state[0]}, and this release reads up to format "
                f"{_FORMAT}. Use the release that wrote it, or a later one."
            )
        _, (rate, threshold, min_pause, pre_roll), samples, detection, frames = state
        limits = UtteranceLimits(threshold=threshold, min_pause=min_pause, pre_roll=pre_roll)
        Listener.__init__(self, rate, limits)
        self._origin, self._count, self._rest, self._meta, self._stamped_end = samples
        self.detector.memory, self.detector.context, utterance = detection
        self._last, *held = [each and Frame(*each[:3], meta=each[3]) for each in frames]
        self._utterances.restore(utterance, held)


class Listening:
    """A result is a list of frames. A batch with SEG is the last before a pause."""

    has_finish = takes_markers = True

    def __init__(self, rate: int, limits: UtteranceLimits) -> None:
        self._rate, self._limits = rate, limits

    def loaded(self) -> "Listening":
        return self

    def start(self) -> Listener:
        return Listener(self._rate, self._limits)

    def step(
        self, keys: list[Any], batches: list[Frame], states: list[Listener]
    ) -> tuple[list[list[Frame]], list[Listener]]:
        for key, batch, listener in zip(keys, batches, states, strict=True):
            if batch.data is None:
                listener.skip_to(batch.end_time)
                continue
            listener.add(key, batch)
            if batch.flags & FlowFlag.SEG:
                listener.pause()
        self._listen(states)
        return list(map(_frames_of, states)), states

    def finish(self, state: Listener) -> list[Frame]:
        state.flush()
        self._listen([state])
        state.release_last()
        return [*_frames_of(state), Frame(None, state.end, flags=FlowFlag.EOS)]

    def _listen(self, listeners: list[Listener]) -> None:
        """Each call of the detector has the next chunk of every stream that has one."""
        while due := [(each, chunk) for each in listeners if (chunk := each.next_chunk())]:
            listeners, sounds = [each for each, _ in due], [chunk.data for _, chunk in due]
            ratings = rate_next([each.detector for each in listeners], sounds, self._rate)
            for (listener, chunk), probability in zip(due, ratings, strict=True):
                listener.take(chunk, probability)


def _frames_of(listener: Listener) -> list[Frame]:
    frames, listener.frames = listener.frames, []
    return frames
