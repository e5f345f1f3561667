"""``TimeBatch`` and ``CountBatch`` as plain functions: the same cutter, with no pipeline."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.joining import join
from beam_dataflow.cutting_parameters import CountParameters, TimeParameters
from beam_dataflow.elements import identity, key_and_frame, keyed
from beam_dataflow.errors import FrameError, InvalidFrameError
from beam_dataflow.parameters import Parameters, declared
from beam_dataflow.settings import Settings, settings_of

OnError = Callable[[Any, FrameError], object]


def time_batch(
    frames: Iterable[Any],
    time_window: int,
    batch_dim: int = TimeParameters.batch_dim,
    drop_remainder: bool = TimeParameters.drop_remainder,
    *,
    on_error: OnError | None = None,
    **parameters: Any,
) -> list[Any]:
    """Gives the batches that ``TimeBatch`` gives on bounded input, without a pipeline.

    It takes the parameters of ``TimeBatch``.

    Args:
        frames: ``(key, Frame)`` pairs or bare frames, in any order. A block stands for its frames.
        on_error: Called with the element and the ``FrameError`` for each bad frame. Without it,
            the first bad frame raises.

    Returns:
        ``(key, Batch)`` pairs, or bare batches for bare frames. Streams come in the order of
        their first frames in the input, and each stream's batches in the order of time.
    """
    settings = settings_from(TimeParameters, time_window, batch_dim, drop_remainder, **parameters)
    return _cut_streams(frames, settings, on_error or _raise)


def count_batch(
    frames: Iterable[Any],
    batch_size: int,
    slide_stride: int = CountParameters.slide_stride,
    timeout: int = CountParameters.timeout,
    padding: bool = CountParameters.padding,
    *,
    on_error: OnError | None = None,
    **parameters: Any,
) -> list[Any]:
    """Gives the batches that ``CountBatch`` gives on bounded input, as ``time_batch`` does."""
    settings = settings_from(
        CountParameters, batch_size, slide_stride, timeout, padding, **parameters
    )
    return _cut_streams(frames, settings, on_error or _raise)


def settings_from(kind: type[Parameters], *arguments: Any, **keywords: Any) -> Settings:
    """Takes what ``TimeBatch`` or ``CountBatch`` takes."""
    if unknown := keywords.keys() - declared(kind).keys():
        names = ", ".join(declared(kind))
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}. Use {names}.")
    return settings_of(kind(*arguments, **keywords))


def _cut_streams(frames: Iterable[Any], settings: Settings, on_error: OnError) -> list[Any]:
    checker, rule, advisor = Checker(settings), rule_for(settings), Advisor()
    streams: dict[Hashable, tuple[Any, CheckedFrames]] = {}
    for element in frames:
        try:
            key, value = key_and_frame(element)
        except InvalidFrameError as error:
            on_error(element, error)
            continue
        checked, invalid = checker.check(key, value, 0, value.meta)
        _, stream = streams.setdefault(identity(key), (key, checked))
        if stream is not checked:
            stream.extend(checked)
        for rejected, fault in invalid:
            on_error(keyed(key, rejected), fault)

    results = []
    for key, stream in streams.values():
        for outcome in Cutter(rule).cut(stream):
            for rejection in outcome.rejections:
                on_error(keyed(key, rejection.frame.to_frame()), rejection.error(key))
            advisor.review(key, outcome.counts, settings)
            for cut in outcome.cuts:
                advisor.review_batch(key, batch := join(cut, settings), settings)
                results.append(keyed(key, batch))
    return results


def _raise(element: Any, error: FrameError) -> None:
    raise error
