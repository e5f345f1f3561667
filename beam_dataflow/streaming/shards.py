"""Many streams under one set of timers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from beam_dataflow.cutting.checked import CheckedFrame, CheckedFrames
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.streaming.timers import SharedTimers

#: A stream takes more frames at once faster than its tail takes them one by one.
_MOST_FOR_A_TAIL = 16


class Released(Protocol):
    @property
    def watermark_timers(self) -> list[int]: ...


R = TypeVar("R", bound=Released, covariant=True)
#: What streams release, each with its key. It is lazy, so that frames are freed as batches leave.
Releases = Iterator[tuple[bytes, R]]


class Live(Protocol[R]):
    """A ``Stream``, or one stream of all a node's inputs."""

    @property
    def timer(self) -> int | None: ...

    def receive(self, frames: CheckedFrames, input: int) -> R: ...

    def wake(self, now: int) -> R: ...

    def tail_after(self, frame: CheckedFrame, input: int) -> Tail | None: ...


class Shard(Generic[R]):
    """Hands frames and timers to its streams. The same calls give the same state.

    Once it has used up a call's releases, the caller sets the ``timers`` that have changed.

    Args:
        start: Gives the stream of a key.
        forget: Is told of each key that has no state any more.
    """

    def __init__(self, start: Callable[[bytes], Live[R]], forget: Callable[[bytes], object]):
        self._start, self._forget = start, forget
        self._streams: dict[bytes, Live[R]] = {}
        #: For each input, by key.
        self._tails: dict[int, dict[bytes, Tail]] = defaultdict(dict)
        #: The memory that their frames take.
        self.tail_bytes = 0
        self.timers = SharedTimers()

    def add(self, key: bytes) -> Live[R]:
        stream = self._streams[key] = self._start(key)
        self.timers.move(key, stream.timer)
        return stream

    def receive(
        self,
        frames: CheckedFrames,
        streams: Iterable[tuple[bytes, int, int]],
        input: int,
        overhead: int,
    ) -> Releases[R]:
        """Takes new frames.

        Args:
            streams: Each key, and the slice of the frames that is its own.
            overhead: The memory that a frame takes beside its data.
        """
        tails = self._tails[input]
        for key, first, stop in streams:
            tail, at = tails.get(key), first
            while tail and at < stop <= first + _MOST_FOR_A_TAIL and tail.add(frames, at):
                if not tail.size and tail.timer is not None:
                    self.timers.move(key, tail.timer)
                size = tail.layout.nbytes + overhead
                tail.size += size
                self.tail_bytes += size
                at += 1
            if at == stop:
                continue
            stream, own = self._streams.get(key) or self.add(key), frames.slice(at, stop)
            # One call serves for both, unless the stream must see that a frame came behind.
            if tail and (at > first or own.starts[-1] > tail.last[0]):
                own = self._frames_of(tails.pop(key)) + own
            yield from self._flush_tails(key)
            yield key, self._give(key, own, input)
            if stream.timer is not None and (tail := stream.tail_after(own[-1], input)):
                tails[key] = tail

    def flush_tails(self) -> Releases[R]:
        """Gives every stream its tails, so that its own state is complete."""
        for key in [key for tails in self._tails.values() for key in tails if tails[key].size]:
            yield from self._flush_tails(key)

    def wake(self, now: int) -> Releases[R]:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        for key in self.timers.take_due(now):
            yield from self._flush_tails(key)
            yield key, self._streams[key].wake(now)
            self._move_timer(key)

    def _flush_tails(self, key: bytes) -> Releases[R]:
        """A tail releases no batch, but storing it may find copies among the earlier frames."""
        for input, tails in self._tails.items():
            if (tail := tails.pop(key, None)) and tail.size:
                yield key, self._give(key, self._frames_of(tail), input)

    def _frames_of(self, tail: Tail) -> CheckedFrames:
        self.tail_bytes -= tail.size
        return tail.collector.frames()

    def _give(self, key: bytes, frames: CheckedFrames, input: int) -> R:
        release = self._streams[key].receive(frames, input)
        self._move_timer(key)
        return release

    def _move_timer(self, key: bytes) -> None:
        self.timers.move(key, time := self._streams[key].timer)
        if time is None:
            del self._streams[key]
            self._forget(key)
