"""Cuts unbounded input, with state and event-time timers.

The state is in the global window, where no runner drops a late element before it is seen. The
names of the cells and timers are part of every savepoint: never change one.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam import coders
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.settings import Settings
from beam_dataflow.streaming.releasing import Stream
from beam_dataflow.transforms.state.cells import Bag, Cells
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.state.runs import decode_run
from beam_dataflow.transforms.steps.emitting import Emit


def bag_parameter(name: str) -> Any:
    return beam.DoFn.StateParam(BagStateSpec(name, coders.BytesCoder()))


HEAD = bag_parameter("head")
SHELF = [bag_parameter(name) for name in ("shelf0", "shelf1", "shelf2", "shelf3")]
#: The timer without a tag is the stream's own. Each probe is tagged with its time.
_WAKE = TimerSpec("wake", beam.TimeDomain.WATERMARK)


def set_timers(timer: Any, before: int | None, after: int | None, probes: list[int]) -> None:
    """Moves the stream's own timer, which was set for ``before``, and sets the probes."""
    if after is None and before is not None:
        timer.clear()
    elif after != before:
        timer.set(Timestamp(micros=after))
    for probe in probes:
        timer.set(Timestamp(micros=probe), dynamic_timer_tag=str(probe))


class CutStream(Emit):
    """Moves runs, state and timers between Beam and a ``Stream``."""

    def __init__(self, settings: Settings, keys: Keys, keeps_rejected: bool) -> None:
        super().__init__(keys, keeps_rejected)
        self._settings = settings

    def start_bundle(self) -> None:
        super().start_bundle()
        #: Beam asks the runner again for each read, though only this bundle can have written.
        self._heads: dict[bytes, list[bytes]] = {}

    def finish_bundle(self) -> None:
        super().finish_bundle()
        self._heads.clear()

    def process(
        self,
        element: tuple[bytes, bytes],
        head: Bag = HEAD,
        shelf0: Bag = SHELF[0],
        shelf1: Bag = SHELF[1],
        shelf2: Bag = SHELF[2],
        shelf3: Bag = SHELF[3],
        timer: Any = beam.DoFn.TimerParam(_WAKE),
    ) -> Iterator[Any]:
        key, run = element
        stream = self._stream(key, head, shelf0, shelf1, shelf2, shelf3)
        before = stream.timer
        release = stream.receive(decode_run(run))
        set_timers(timer, before, stream.timer, release.probes)
        return self._emit(key, release.outcome, release.times, self._settings)

    @on_timer(_WAKE)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        head: Bag = HEAD,
        shelf0: Bag = SHELF[0],
        shelf1: Bag = SHELF[1],
        shelf2: Bag = SHELF[2],
        shelf3: Bag = SHELF[3],
        timer: Any = beam.DoFn.TimerParam(_WAKE),
    ) -> Iterator[Any]:
        stream = self._stream(key, head, shelf0, shelf1, shelf2, shelf3)
        before = stream.timer if tag else None
        release = stream.wake(now.micros)
        set_timers(timer, before, stream.timer, release.probes)
        return self._emit(key, release.outcome, release.times, self._settings)

    def _stream(self, key: bytes, head: Bag, *shelves: Bag) -> Stream:
        if key not in self._heads:
            self._heads[key] = list(head.read())
        return Stream(self._settings, Cells(head, shelves, self._heads[key]))
