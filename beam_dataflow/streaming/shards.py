"""Many streams under one set of timers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrame, CheckedFrames
from beam_dataflow.cutting.layouts import Layout
from beam_dataflow.cutting.rows import Row, frames_of
from beam_dataflow.streaming.tails import Tail
from beam_dataflow.streaming.timers import SharedTimers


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

    def opening_tail(self, layout: Layout) -> Tail | None: ...

    def tail_after(self, frame: CheckedFrame, input: int) -> Tail | None: ...

    def cut_tail(self, tail: Tail) -> R | None: ...

    def save(self) -> None: ...


class Shard(Generic[R]):
    """Hands frames and timers to its streams. The same calls give the same state.

    The invariant: a stream's frames are those that it has been given, and then those in its tail.
    So whatever else happens to a stream, it is first given its tail. Between two calls, no tail is
    over, and each stream's timer is its tail's or else its own.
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
        #: The memory that their rows take.
        self.tail_bytes = 0
        self._calls = 0
        self.timers = SharedTimers()

    def add(self, key: bytes) -> Live[R]:
        stream = self._streams[key] = self._start(key)
        self.timers.move(key, stream.timer)
        return stream

    def receive(
        self, rows: Iterable[Row], others: dict[bytes, CheckedFrames], input: int, overhead: int
    ) -> Releases[R]:
        """Takes new frames. Those of one stream arrive together.

        Rows that plainly continue their stream are only added to its tail, and in most calls that
        is all. Otherwise a tail that is over is cut, and all other frames go to their streams.

        Args:
            others: Each stream's frames after its rows.
            overhead: The memory that a row takes beside its data.
        """
        self._calls += 1
        refused, over = self._collect(rows, input, overhead)
        if not (refused or over or others):
            return iter(())
        return self._hand_on(refused, over, others, input)

    def wake(self, now: int) -> Releases[R]:
        """Wakes every stream that is due. That is safe at any time, and twice."""
        for key in self.timers.take_due(now):
            yield from self.wake_stream(key, now)

    def wake_stream(self, key: bytes, now: int) -> Releases[R]:
        yield from self.flush_tails(key)
        yield key, self._streams[key].wake(now)
        self._move_timer(key)

    def settle(self) -> Releases[R]:
        """Leaves a shard that its streams' stores and ``open_rows`` are enough to build again."""
        tails = [each for own in self._tails.values() for each in own.items()]
        for key in [key for key, tail in tails if tail.timer is None]:
            yield from self.flush_tails(key)
        for stream in self._streams.values():
            stream.save()

    def open_rows(self) -> Iterator[list[Row]]:
        """Those of each tail that began while its stream was idle."""
        return (tail.rows for tail in self._tails[0].values())

    def _collect(
        self, rows: Iterable[Row], input: int, overhead: int
    ) -> tuple[dict[bytes, list[Row]], dict[bytes, None]]:
        """Adds rows to tails. Returns each stream's refused rows, and whose tails are over."""
        tails, call = self._tails[input], self._calls
        refused: dict[bytes, list[Row]] = {}
        over: dict[bytes, None] = {}
        for row in rows:
            key = row[0]
            # No row may overtake one that was refused.
            tail = None if key in refused else tails.get(key) or self._opening_tail(row)
            if tail is None or not tail.add(row):
                refused.setdefault(key, []).append(row)
                continue
            if key not in tails:
                tails[key] = tail
                self.timers.move(key, tail.timer)
            size = len(row[8]) + overhead
            tail.size += size
            self.tail_bytes += size
            tail.call = call
            if tail.end >= tail.until or len(tail.rows) > tail.most_rows:
                over[key] = None
        return refused, over

    def _opening_tail(self, row: Row) -> Tail | None:
        stream = self._streams.get(row[0])
        return stream.opening_tail(row[6]) if stream else None

    def _hand_on(
        self,
        refused: dict[bytes, list[Row]],
        over: Iterable[bytes],
        others: dict[bytes, CheckedFrames],
        input: int,
    ) -> Releases[R]:
        """Deals with all that ``_collect`` could not leave in a tail."""
        others = others | {
            key: frames_of(rows) + others.get(key, NO_FRAMES) for key, rows in refused.items()
        }
        for key in over:
            if key not in others:  # Or else its stream gets the tail together with those frames.
                yield from self._cut_tail(key, input)
        for key, frames in others.items():
            yield from self._give_after_tail(key, frames, input)

    def _cut_tail(self, key: bytes, input: int) -> Releases[R]:
        """Cuts a tail's complete windows. Its other rows are then collected afresh."""
        tail = self._tails[input][key]
        overhead = tail.size // len(tail.rows) - tail.layout.nbytes
        if (release := self._streams[key].cut_tail(tail)) is None:  # Only the rules can cut it.
            yield from self._give_after_tail(key, NO_FRAMES, input)
            return
        self._pop_tail(key, input)
        self._move_timer(key)
        yield key, release
        if tail.rows:
            refused, over = self._collect(tail.rows, input, overhead)
            yield from self._hand_on(refused, over, {}, input)

    def _give_after_tail(self, key: bytes, frames: CheckedFrames, input: int) -> Releases[R]:
        """Gives a stream its tails and then these frames, and starts a new tail if it can."""
        stream, tail = self._streams.get(key) or self.add(key), self._tails[input].get(key)
        # The stream takes what it is given in one call as having arrived together. That is harmless
        # if the frames came with the tail's last row, or reach past it. Otherwise it must see that
        # they came behind.
        if tail and (tail.call == self._calls or frames.starts[-1] > tail.start):
            frames = frames_of(self._pop_tail(key, input).rows) + frames
        yield from self.flush_tails(key)
        yield key, self._give(key, frames, input)
        if stream.timer is not None and (tail := stream.tail_after(frames[-1], input)):
            self._tails[input][key] = tail

    def flush_tails(self, key: bytes) -> Releases[R]:
        """A tail releases no batch, but storing it may find copies among the earlier frames."""
        for input, tails in self._tails.items():
            if key in tails and (rows := self._pop_tail(key, input).rows):
                yield key, self._give(key, frames_of(rows), input)

    def _pop_tail(self, key: bytes, input: int) -> Tail:
        tail = self._tails[input].pop(key)
        self.tail_bytes -= tail.size
        return tail

    def _give(self, key: bytes, frames: CheckedFrames, input: int) -> R:
        release = self._streams[key].receive(frames, input)
        self._move_timer(key)
        return release

    def _move_timer(self, key: bytes) -> None:
        self.timers.move(key, time := self._streams[key].timer)
        if time is None:
            del self._streams[key]
            self._forget(key)
