"""The steps for unbounded input, with state and event-time timers.

The state is in the global window, where no runner drops a late element before it is seen.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Release, Stream
from beam_dataflow.transforms.state.bags import Bag, CachedBag
from beam_dataflow.transforms.state.cells import STREAM_BAGS, Cells
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.runs import decode_run
from beam_dataflow.transforms.steps.emitting import Emit


def _taking(cells: dict[str, Any], method: Callable[..., Any]) -> Callable[..., Any]:
    """Shows Beam a parameter for each cell, in place of the method's last."""
    *own, _ = inspect.signature(method).parameters.values()
    added = [inspect.Parameter(name, own[0].kind, default=cell) for name, cell in cells.items()]
    method.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    return method


class Stateful(Emit):
    """Moves runs, state and timers between Beam and the release rules.

    Beam finds a DoFn's state in the parameters of each method. So a subclass names its bags, as
    ``class Step(Stateful, bags=...)``, and gets a ``process`` and a ``wake`` that take them.
    """

    def __init_subclass__(cls, bags: Sequence[str]) -> None:
        # The name is part of every savepoint.
        spec = TimerSpec("wake", beam.TimeDomain.WATERMARK)
        timers = beam.DoFn.TimerParam(spec)
        state = {
            name: beam.DoFn.StateParam(BagStateSpec(name, coders.BytesCoder())) for name in bags
        }

        def process(self: Stateful, element: Any, timer: Any = timers, *cells: Any) -> Any:
            return self._receive(element, timer, cells)

        def wake(
            self: Stateful,
            key: bytes = beam.DoFn.KeyParam,
            now: Timestamp = beam.DoFn.TimestampParam,
            tag: str = beam.DoFn.DynamicTimerTagParam,
            timer: Any = timers,
            **cells: Any,
        ) -> Any:
            return self._wake(key, now.micros, tag, timer, [cells[name] for name in bags])

        cls.process, cls.wake = _taking(state, process), on_timer(spec)(_taking(state, wake))

    def start_bundle(self) -> None:
        super().start_bundle()
        self._opened: dict[bytes, Any] = {}

    def finish_bundle(self) -> None:
        super().finish_bundle()
        self._opened.clear()

    def _open(self, bags: Sequence[Bag]) -> Any:
        """The ``Stream`` or ``Node`` whose state is in these bags."""
        raise NotImplementedError

    def _outputs(self, key: bytes, release: Any) -> Iterable[Any]:
        raise NotImplementedError

    def _receive(self, element: Any, timer: Any, bags: Sequence[Bag]) -> Iterable[Any]:
        key, value = element
        input, run = (0, value) if type(value) is bytes else value
        stream = self._stream(key, bags)
        before = stream.timer
        release = stream.receive(decode_run(run), input)
        _set_timers(timer, before, stream.timer, release.probes)
        return self._outputs(key, release)

    def _wake(
        self, key: bytes, now: int, tag: str, timer: Any, bags: Sequence[Bag]
    ) -> Iterable[Any]:
        stream = self._stream(key, bags)
        before = stream.timer if tag else None
        release = stream.wake(now)
        _set_timers(timer, before, stream.timer, release.probes)
        return self._outputs(key, release)

    def _stream(self, key: bytes, bags: Sequence[Bag]) -> Any:
        if key not in self._opened:
            self._opened[key] = self._open(list(map(CachedBag, bags)))
        return self._opened[key]


class CutStream(Stateful, bags=STREAM_BAGS):
    """Cuts the streams of a ``TimeBatch``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._settings = settings

    def _open(self, bags: Sequence[Bag]) -> Stream:
        return Stream(self._settings, Cells(bags))

    def _outputs(self, key: bytes, release: Release) -> Iterator[Any]:
        return self._emit(key, release.outcome, release.times, self._settings)


def _set_timers(timer: Any, before: int | None, after: int | None, probes: list[int]) -> None:
    """Moves the stream's own timer, which has no tag. Each probe is tagged with its time."""
    if after is None and before is not None:
        timer.clear()
    elif after != before:
        timer.set(Timestamp(micros=after))
    for probe in probes:
        timer.set(Timestamp(micros=probe), dynamic_timer_tag=str(probe))
