"""``TimeBatcher`` and ``CountBatcher``: the streaming rules in a service, with no pipeline.

A batcher is one shard. It stamps each frame with its start, and gives each stream a watermark of
its own. A pickle is format 1: see ``__getstate__``.

Stored pickles name this module and its two batchers: keep their paths.
"""

import dataclasses
import heapq
import itertools
from collections.abc import Hashable, Iterable
from typing import Any

from beam_dataflow.copying import copied
from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.joining import join
from beam_dataflow.cutting.rows import RowChecker
from beam_dataflow.cutting.splitting import origin_of
from beam_dataflow.cutting_parameters import CountParameters, TimeParameters
from beam_dataflow.elements import identity, key_and_frame, keyed, plain_key
from beam_dataflow.errors import FrameError, InvalidFrameError, LateFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.functions import OnError, settings_from
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.in_memory import MemoryStore
from beam_dataflow.streaming.releasing import Release, Stream
from beam_dataflow.streaming.shards import Shard
from beam_dataflow.times import LAST_ALARM, MS, NEVER, to_micros

_FORMAT = 1
_ALL: Any = object()


@dataclasses.dataclass(slots=True)
class _Known:
    """A stream that has state."""

    key: Any
    #: Its key in the shard.
    name: bytes
    store: MemoryStore = dataclasses.field(default_factory=MemoryStore)
    stream: Stream = dataclasses.field(init=False)
    #: Its watermark: the latest start that is trusted.
    newest: int = -NEVER
    #: The start of its last frame, if that jumped ahead. A stream's first frame does.
    jump: int | None = None

    def see(self, start: int, idle_time: int) -> None:
        if self.jump is not None and start != self.jump:
            if start >= self.jump - idle_time:
                self.newest = self.jump
            self.jump = None
        if start > self.newest + idle_time:
            self.jump = start
        elif start > self.newest:
            self.newest = start


class _Batcher:
    def __init__(self, settings: Settings, on_error: OnError | None) -> None:
        self._settings, self._on_error = settings, on_error
        self._checker, self._advisor = RowChecker(settings), Advisor()
        self._rule, self._numbers = rule_for(settings, is_live=True), itertools.count()
        self._by_key: dict[Hashable, _Known] = {}
        self._by_name: dict[bytes, _Known] = {}
        self._shard: Shard[Release] = Shard(self._start, self._forget)
        #: What ``advance`` has said of all streams.
        self._watermark = -NEVER
        #: Batches that have left the rules, and are yet to be returned.
        self._ready: list[Any] = []
        self._errors: list[tuple[Any, FrameError]] = []

    def push(self, element: Any) -> list[Any]:
        """Takes a frame or a block, with a key or without. Returns the batches that can leave.

        Each stream's watermark follows the start of its own newest frame. A frame that is over
        ``idle_time`` ahead moves it only when the next frame agrees.
        """
        try:
            key, value = key_and_frame(element)
        except InvalidFrameError as error:
            self._errors.append((element, error))
            return self._conclude()
        meta = value.meta if value.meta is None else copied(value.meta)
        if isinstance(value, Frame) and (fields := self._checker.fields_of_row(value)):
            start, end, seq, rank, layout, data = fields
            known = self._known(key)
            row = known.name, start, end, seq, rank, start, layout, meta, data
            self._take(self._shard.receive([row], {}, 0, 0))
            self._follow(known, [start], start if rank else None)
            return self._conclude()

        frames, invalid = self._checker.check(key, value, 0, meta)
        self._errors += [(keyed(key, frame), error) for frame, error in invalid]
        if frames:
            frames.stamps = frames.starts[:]
            if self._settings.splits:
                for at, frame in enumerate(frames):
                    frames.stamps[at] = origin_of(frame).start
            known, newest = self._known(key), heapq.nlargest(2, set(frames.stamps))
            flagged = max(itertools.compress(frames.starts, frames.ranks), default=None)
            self._take(self._shard.receive([], {known.name: frames}, 0, 0))
            self._follow(known, newest[::-1], flagged)
        return self._conclude()

    def advance(self, time: Any) -> list[Any]:
        """Says that no stream will have a frame before this time, less ``max_delay``.

        That closes the batches of silent streams, and forgets idle ones. Returns those batches.
        """
        if (micros := to_micros(time)) is None:
            raise ValueError(f"time must be milliseconds or a datetime, not {time!r}.")
        self._watermark = max(self._watermark, micros)
        now = _passed(self._watermark)
        while self._shard.timers.is_due(now):
            self._take(self._shard.wake(now))
        return self._conclude()

    def flush(self, key: Any = _ALL) -> list[Any]:
        """Ends one stream, or all, and forgets them. Returns their last batches."""
        if key is _ALL:
            ending, self._watermark = list(self._by_key.values()), -NEVER
        else:
            known = self._by_key.get(identity(plain_key(key)))
            ending = [known] if known else []
        for known in ending:
            self._take(self._shard.flush_tails(known.name))
            self._take([(known.name, known.stream.end())])
            self._take(self._shard.wake_stream(known.name, LAST_ALARM))  # So the shard forgets it.
        return self._conclude()

    def _known(self, key: Any) -> _Known:
        own = (str, key) if type(key) is str else identity(key)
        if (known := self._by_key.get(own)) is None:
            known = _Known(copied(key), b"%020d" % next(self._numbers))
            self._by_key[own] = self._by_name[known.name] = known
        return known

    def _start(self, name: bytes) -> Stream:
        known = self._by_name[name]
        known.stream = Stream(self._rule, known.store)
        return known.stream

    def _forget(self, name: bytes) -> None:
        del self._by_key[identity(self._by_name.pop(name).key)]

    def _follow(self, known: _Known, starts: list[int], flagged: int | None) -> None:
        """Moves a stream's watermark. ``flagged`` is the start of a new piece with flags."""
        is_first = known.newest == -NEVER and known.jump is None
        for start in starts:
            known.see(start, self._settings.idle_time * MS)
        now = _passed(known.newest if known.newest > self._watermark else self._watermark)
        if (
            flagged is not None
            and not self._settings.max_delay
            and (is_first or known.jump is None)
        ):
            # Nothing comes before the flag any more, not even in its own millisecond.
            now = max(now, _passed(flagged + MS))
        while self._shard.timers.of.get(known.name, NEVER) <= now:
            self._take(self._shard.wake_stream(known.name, now))

    def _take(self, releases: Iterable[tuple[bytes, Release]]) -> None:
        for name, release in releases:
            key, outcome, settings = self._by_name[name].key, release.outcome, self._settings
            for rejection in outcome.rejections:
                error = rejection.error(key)
                if isinstance(error, LateFrameError):
                    error.add_note("In a batcher, flush(key) lets a stream start again at once.")
                self._errors.append((keyed(key, rejection.frame.to_frame()), error))
            self._advisor.review(key, outcome.counts, settings)
            for cut in outcome.cuts:
                self._advisor.review_batch(key, batch := join(cut, settings), settings)
                self._ready.append(keyed(key, batch))

    def _conclude(self) -> list[Any]:
        """If it raises, the batches stay for the next call."""
        self._shard.timers.changed.clear()
        if self._errors and not self._on_error:
            (_, error), *others = self._errors
            self._errors = []
            if others:
                error.add_note(f"{len(others)} more were set aside. on_error would get each.")
            if self._ready:
                error.add_note(f"The next call returns the {len(self._ready)} finished batch(es).")
            raise error
        while self._errors and self._on_error:
            self._on_error(*self._errors.pop(0))
        ready, self._ready = self._ready, []
        return ready

    def __getstate__(self) -> dict[str, Any]:
        for name in self._by_name:
            self._take(self._shard.flush_tails(name))
        defaults = vars(Settings())
        return {
            "format": _FORMAT,
            "parameters": {n: v for n, v in vars(self._settings).items() if v != defaults[n]},
            "on_error": self._on_error,
            "watermark": self._watermark,
            "ready": self._ready,
            "errors": self._errors,
            "streams": [
                (each.key, each.store.plain(), each.newest, each.jump)
                for each in self._by_name.values()
            ],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise ValueError(
                f"This batcher was pickled in format {state['format']}, and this release of "
                f"beam-dataflow reads up to {_FORMAT}. Upgrade beam-dataflow."
            )
        _Batcher.__init__(self, Settings(**state["parameters"]), state["on_error"])
        self._watermark = state["watermark"]
        self._ready, self._errors = list(state["ready"]), list(state["errors"])
        for key, store, newest, jump in state["streams"]:
            known = self._known(key)
            known.store, known.newest, known.jump = MemoryStore.of(store), newest, jump
            self._shard.add(known.name)


def _passed(watermark: int) -> int:
    """The latest timer that has fired. A frame may still come in the watermark's millisecond."""
    return min(watermark - watermark % MS - MS, LAST_ALARM)


class TimeBatcher(_Batcher):
    """Cuts frames as they come, into the batches that a live ``TimeBatch`` gives.

    It takes the parameters of ``TimeBatch``, and pickles with its open batches. One thread may use
    it at a time.

    Args:
        on_error: Called with the element and the ``FrameError`` for each bad or late frame. Without
            it the call raises, and the next call returns the batches that it had finished.
    """

    def __init__(
        self,
        time_window: int,
        batch_dim: int = TimeParameters.batch_dim,
        drop_remainder: bool = TimeParameters.drop_remainder,
        *,
        on_error: OnError | None = None,
        **parameters: Any,
    ) -> None:
        settings = settings_from(
            TimeParameters, time_window, batch_dim, drop_remainder, **parameters
        )
        super().__init__(settings, on_error)


class CountBatcher(_Batcher):
    """As ``TimeBatcher``, for the batches of a live ``CountBatch``."""

    def __init__(
        self,
        batch_size: int,
        slide_stride: int = CountParameters.slide_stride,
        timeout: int = CountParameters.timeout,
        padding: bool = CountParameters.padding,
        *,
        on_error: OnError | None = None,
        **parameters: Any,
    ) -> None:
        settings = settings_from(
            CountParameters, batch_size, slide_stride, timeout, padding, **parameters
        )
        super().__init__(settings, on_error)
