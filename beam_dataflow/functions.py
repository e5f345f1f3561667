"""``TimeBatch`` and ``CountBatch`` as plain functions: the same cutter, with no pipeline."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.joining import join
from beam_dataflow.elements import identity, key_and_frame, keyed
from beam_dataflow.errors import FrameError, InvalidFrameError
from beam_dataflow.settings import OF_COUNT_BATCH, OF_TIME_BATCH, Settings

OnError = Callable[[Any, FrameError], object]


def time_batch(
    frames: Iterable[Any],
    time_window: int,
    batch_dim: int = -1,
    drop_remainder: bool = False,
    *,
    on_error: OnError | None = None,
    **parameters: Any,
) -> list[Any]:
    """Gives the batches that ``TimeBatch`` gives on bounded input, without a pipeline.

    Args:
        frames: ``(key, Frame)`` pairs or bare frames, in any order. A block stands for its frames.
        on_error: Called with the element and the ``FrameError`` for each bad frame. Without it,
            the first bad frame raises.
        time_window, batch_dim, drop_remainder, **parameters: As for ``TimeBatch``.

    Returns:
        ``(key, Batch)`` pairs, or bare batches for bare frames. Streams come in the order of
        their first frames in the input, and each stream's batches in the order of time.
    """
    settings = time_settings(time_window, batch_dim, drop_remainder, parameters)
    return _cut_streams(frames, settings, on_error or _raise)


def count_batch(
    frames: Iterable[Any],
    batch_size: int,
    slide_stride: int = 0,
    timeout: int = 0,
    padding: bool = False,
    *,
    on_error: OnError | None = None,
    **parameters: Any,
) -> list[Any]:
    """Gives the batches that ``CountBatch`` gives on bounded input, as ``time_batch`` does."""
    settings = count_settings(batch_size, slide_stride, timeout, padding, parameters)
    return _cut_streams(frames, settings, on_error or _raise)


def time_settings(
    time_window: int, batch_dim: int, drop_remainder: bool, parameters: dict[str, Any]
) -> Settings:
    settings = Settings(time_window, batch_dim, drop_remainder, **_known(parameters, OF_TIME_BATCH))
    settings.check()
    return settings


def count_settings(
    batch_size: int, slide_stride: int, timeout: int, padding: bool, parameters: dict[str, Any]
) -> Settings:
    settings = Settings(
        batch_size=batch_size,
        slide_stride=slide_stride,
        timeout=timeout,
        padding=padding,
        **_known(parameters, OF_COUNT_BATCH),
    )
    settings.check_count()
    return settings


def _known(parameters: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    if unknown := parameters.keys() - set(names):
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}. Use {', '.join(names)}.")
    return parameters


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
