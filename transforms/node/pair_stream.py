"""Cuts and pairs a node's unbounded inputs.

One step does both, so it sees each input's batches in order and under one watermark. A second
step could not tell a missing partner from one that an earlier timer is about to release.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.cutting.pairing import Item, frame_items, settle
from beam_dataflow.cutting.rows import Row
from beam_dataflow.streaming.releasing import Stream, alarm
from beam_dataflow.times import BEGINNING_OF_TIME, MS, SLACK
from beam_dataflow.transforms.node.calls import Call
from beam_dataflow.transforms.state.cells import Bag, Cells
from beam_dataflow.transforms.state.node_cells import Share, SharedBag, WaitingRoom
from beam_dataflow.transforms.state.runs import decode_run
from beam_dataflow.transforms.steps.stateful import HEAD, SHELF, bag_parameter, set_timers

_WAITING = bag_parameter("waiting")
_WAKE = TimerSpec("wake", beam.TimeDomain.WATERMARK)


class PairStream(Call):
    """Moves runs, state and timers between Beam, each input's ``Stream``, and the pairing."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._bags: dict[bytes, list[SharedBag]] = {}

    def finish_bundle(self) -> None:
        super().finish_bundle()
        self._bags.clear()

    def process(
        self,
        element: tuple[bytes, tuple[int, bytes]],
        waiting: Bag = _WAITING,
        head: Bag = HEAD,
        shelf0: Bag = SHELF[0],
        shelf1: Bag = SHELF[1],
        shelf2: Bag = SHELF[2],
        shelf3: Bag = SHELF[3],
        timer: Any = beam.DoFn.TimerParam(_WAKE),
    ) -> list[Any]:
        key, (input, run) = element
        bags = [waiting, head, shelf0, shelf1, shelf2, shelf3]
        return list(self._step(key, bags, timer, {input: decode_run(run)}))

    @on_timer(_WAKE)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = beam.DoFn.TimerParam(_WAKE),
        waiting: Bag = _WAITING,
        head: Bag = HEAD,
        shelf0: Bag = SHELF[0],
        shelf1: Bag = SHELF[1],
        shelf2: Bag = SHELF[2],
        shelf3: Bag = SHELF[3],
    ) -> list[Any]:
        bags = [waiting, head, shelf0, shelf1, shelf2, shelf3]
        return list(self._step(key, bags, timer, {}, now.micros, spent=not tag))

    def _step(
        self,
        key_bytes: bytes,
        bags: list[Bag],
        timer: Any,
        arrivals: dict[int, list[Row]],
        now: int | None = None,
        spent: bool = False,
    ) -> Iterator[Any]:
        key, inputs = self._keys.decode(key_bytes), self._wiring.inputs
        waiting, head, *shelves = self._bags.setdefault(key_bytes, list(map(SharedBag, bags)))
        room = WaitingRoom(head, waiting)
        if now is not None:
            room.passed = now if room.passed is None else max(room.passed, now)

        streams: dict[int, Stream] = {}
        items: list[Item] = []
        probes: list[int] = []
        for input, settings in enumerate(inputs):
            if settings is None:
                items += frame_items(input, arrivals.get(input, []))
                continue
            own = Share(head, input)
            cells = Cells(own, [Share(shelf, input) for shelf in shelves], own.read())
            stream = streams[input] = Stream(settings, cells)
            if input in arrivals or now is not None:
                release = stream.receive(arrivals[input]) if now is None else stream.wake(now)
                yield from self._account(key, release.outcome, settings)
                items += self._items(input, release.outcome, release.times)
                probes += release.probes

        def is_over(item: Item) -> bool:
            if room.passed is None or room.passed < self._deadline(item):
                return False
            # Segments that start together may end apart. A partner that has begun is waited for.
            others = (stream for input, stream in streams.items() if input != item.input)
            return self._by_window or all(abs(s.next_start - item.slot) > SLACK for s in others)

        settlement = settle(len(inputs), room.items, items, is_over)
        yield from self._deliver(key, settlement, BEGINNING_OF_TIME if now is None else now)

        deadlines = map(self._deadline, settlement.waiting)
        wakes = [time for time in deadlines if room.passed is None or time > room.passed]
        wakes += [stream.timer for stream in streams.values() if stream.timer is not None]
        before, room.timer = None if spent else room.timer, min(wakes, default=None)
        room.store(settlement.waiting)
        set_timers(timer, before, room.timer, probes)

    def _deadline(self, item: Item) -> int:
        inputs = self._wiring.inputs
        delay = max(settings.max_delay if settings else 0 for settings in inputs)
        # An earlier step may hold the watermark at this very stamp, and Prism would fire on it.
        return alarm(item.stamp + (MS if inputs[item.input] is None else 0), delay)
