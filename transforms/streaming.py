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

from beam_dataflow.releasing import Stream
from beam_dataflow.transforms.cells import Bag, Cells
from beam_dataflow.transforms.emitting import Emit
from beam_dataflow.transforms.runs import decode_run

_HEAD, _SHELF_0, _SHELF_1, _SHELF_2, _SHELF_3 = (
    beam.DoFn.StateParam(BagStateSpec(name, coders.BytesCoder()))
    for name in ("head", "shelf0", "shelf1", "shelf2", "shelf3")
)
_WAKE = TimerSpec("wake", beam.TimeDomain.WATERMARK)


class CutStream(Emit):
    """Moves runs, state and timers between Beam and a ``Stream``.

    The timer without a tag is the stream's own. Each probe is tagged with its time.
    """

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
        head: Bag = _HEAD,
        shelf0: Bag = _SHELF_0,
        shelf1: Bag = _SHELF_1,
        shelf2: Bag = _SHELF_2,
        shelf3: Bag = _SHELF_3,
        timer: Any = beam.DoFn.TimerParam(_WAKE),
    ) -> Iterator[Any]:
        key, run = element
        stream = self._stream(key, head, shelf0, shelf1, shelf2, shelf3)
        before = stream.timer
        release = stream.receive(decode_run(run))
        if stream.timer != before:
            timer.set(Timestamp(micros=stream.timer))
        for probe in release.probes:
            timer.set(Timestamp(micros=probe), dynamic_timer_tag=str(probe))
        return self._emit(key, release.outcome, release.times)

    @on_timer(_WAKE)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        head: Bag = _HEAD,
        shelf0: Bag = _SHELF_0,
        shelf1: Bag = _SHELF_1,
        shelf2: Bag = _SHELF_2,
        shelf3: Bag = _SHELF_3,
        timer: Any = beam.DoFn.TimerParam(_WAKE),
    ) -> Iterator[Any]:
        stream = self._stream(key, head, shelf0, shelf1, shelf2, shelf3)
        before = stream.timer
        release = stream.wake(now.micros)
        if stream.timer is None:
            if before is not None and tag:
                timer.clear()
        elif stream.timer != before or not tag:
            timer.set(Timestamp(micros=stream.timer))
        return self._emit(key, release.outcome, release.times)

    def _stream(self, key: bytes, head: Bag, *shelves: Bag) -> Stream:
        if key not in self._heads:
            self._heads[key] = list(head.read())
        return Stream(self._settings, Cells(head, shelves, self._heads[key]))
