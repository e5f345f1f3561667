"""The step that runs a model with state in streaming."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from beam_dataflow.model_state.running import Output
from beam_dataflow.transforms.model.sequence_steps import Run
from beam_dataflow.transforms.state.model_backend import ModelBackend
from beam_dataflow.transforms.state.timers import END_OF_WAIT
from beam_dataflow.transforms.steps.specs import bag_param, timer_spec
from beam_dataflow.transforms.steps.stateful import Stateful

_HEAD, _RECENT, _OLD = map(bag_param, ("head", "log", "old_log"))
_SPEC, _WAITING_SPEC = timer_spec(), timer_spec()
_CLOCK_SPEC = TimerSpec("waited", beam.TimeDomain.REAL_TIME)
_TIMER, _WAITING_TIMER, _CLOCK = map(beam.DoFn.TimerParam, (_SPEC, _WAITING_SPEC, _CLOCK_SPEC))


class RunShard(Run, Stateful):
    """``slides`` says that the batches of a stream may overlap in time."""

    def __init__(self, *arguments: Any, slides: bool) -> None:
        super().__init__(*arguments)
        self._slides = slides
        self._keep_state(self._settings.max_delay, self._settings.num_shards)

    def process(
        self,
        element: tuple[bytes, bytes],
        timer: Any = _TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
    ) -> Iterator[Any]:
        return self._receive(element[0], 0, element[1], timer, (head, recent, old))

    @on_timer(_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
    ) -> Iterator[Any]:
        return self._wake(key, now, tag, timer, (head, recent, old))

    def _new_backend(self) -> ModelBackend:
        return ModelBackend(self._sharding(), self._runner, self._settings, self._slides)

    def _outputs(self, released: Iterable[Output]) -> Iterator[Any]:
        return self._emit(released)


class RunWaitingShard(RunShard):
    """The same with ``max_wait``. It is apart since DirectRunner passes over Prism for a step that
    so much as declares a timer on the wall clock.
    """

    def process(
        self,
        element: tuple[bytes, bytes],
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        return self._receive(element[0], 0, element[1], timer, (head, recent, old), clock)

    @on_timer(_WAITING_SPEC)
    def wake(
        self,
        key: bytes = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        tag: str = beam.DoFn.DynamicTimerTagParam,
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        return self._wake(key, now, tag, timer, (head, recent, old), clock)

    @on_timer(_CLOCK_SPEC)
    def waited(
        self,
        key: bytes = beam.DoFn.KeyParam,
        timer: Any = _WAITING_TIMER,
        head: Any = _HEAD,
        recent: Any = _RECENT,
        old: Any = _OLD,
        clock: Any = _CLOCK,
    ) -> Iterator[Any]:
        return self._wake(key, Timestamp(0), END_OF_WAIT, timer, (head, recent, old), clock)
