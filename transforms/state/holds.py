"""Timers that hold the output watermark earlier than they fire. All use of Beam's insides is here.

The portable protocol gives each timer a hold of its own, which Java sets with
``withOutputTimestamp``. Python's ``set`` has no argument for it (apache/beam#20705), and
BundleBasedDirectRunner holds nothing for any timer.
"""

import functools
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
from apache_beam.runners.worker import bundle_processor
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

#: ``RunModel``'s first step, and Beam's ``BatchElements``, which stamps calls at the end of time.
_FILLING = ["LabelFn", "_GlobalWindowsBatchingDoFn"]


class _Time(Timestamp):
    hold: Timestamp


@functools.lru_cache(maxsize=1024)
def _time(micros: int, hold: int) -> _Time:
    """Beam's time objects are slow to build, and many streams share a timer's time."""
    time = _Time(micros=micros)
    time.hold = Timestamp(micros=hold)
    return time


def set_with_hold(timer: Any, micros: int, hold: int, tag: str = "") -> None:
    time = _time(micros, hold)
    # A portable timer of this domain holds at its input's timestamp. Nothing else reads the two.
    timer._time_domain, timer._input_timestamp = beam.TimeDomain.REAL_TIME, time.hold
    timer.set(time, dynamic_timer_tag=tag)


def enable_holds(may_be_bundle_based: bool) -> None:
    """Raises if this version of Beam would not hold as it is told."""
    try:
        sent: list[Any] = []
        coder = SimpleNamespace(encode_to_stream=lambda timer, *_: sent.append(timer))
        stream = SimpleNamespace(maybe_flush=lambda: None)
        arguments = b"", None, Timestamp(0), None, beam.TimeDomain.WATERMARK, "", coder, stream
        set_with_hold(bundle_processor.OutputTimer(*arguments), 2_000_000, 1_000_000)
        if [(each.fire_timestamp, each.hold_timestamp) for each in sent] != [(2, 1)]:
            raise TypeError("a timer did not take its hold")
        if may_be_bundle_based:
            _teach_the_bundle_based_runner()
    except (AttributeError, ImportError, TypeError) as error:
        raise RuntimeError(
            f"beam-dataflow cannot hold the watermark with apache-beam {beam.__version__} "
            f"({error}), so later steps would drop its batches. Upgrade beam-dataflow, or install "
            "apache-beam 2.79."
        ) from error


@functools.cache
def _teach_the_bundle_based_runner() -> None:
    """Its steps can report a hold for each key. This changes nothing for other people's timers."""
    from apache_beam.runners.direct import transform_evaluator as evaluators

    class Holding(evaluators._ParDoEvaluator):
        def finish_bundle(self) -> Any:
            result = super().finish_bundle()
            if self._fills_a_models_calls():
                result.uncommitted_output_bundles = list(
                    map(self._restamped, result.uncommitted_output_bundles)
                )
            for key, state in result.partial_keyed_state.items():
                times = [time for timers in state.timers.values() for time in timers.values()]
                holds = [time.hold for time in times if isinstance(time, _Time)]
                result.keyed_watermark_holds[key] = min(holds, default=None)
            return result

        def _fills_a_models_calls(self) -> bool:
            steps = self._applied_ptransform.inputs[0].producer, self._applied_ptransform
            return [
                type(getattr(each.transform, "fn", None)).__name__ for each in steps
            ] == _FILLING

        def _restamped(self, calls: Any) -> Any:
            """Other runners finish a call before the watermark moves. Here it must hold it."""
            bundle = self._evaluation_context.create_bundle(calls.pcollection)
            bundle.tag = calls.tag
            for call in calls.get_elements_iterable():
                earliest = min(label.timestamp for label, _ in call.value)
                bundle.add(WindowedValue(call.value, earliest, call.windows))
            return bundle

    evaluators.TransformEvaluatorRegistry._test_evaluators_overrides[beam.ParDo] = Holding
