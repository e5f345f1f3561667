"""``TimeBatch`` as a plain function: the same cutter, with no pipeline."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from beam_dataflow.cutting.advice import Advisor
from beam_dataflow.cutting.checking import Checker
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.joining import join
from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.cutting.rows import Row
from beam_dataflow.elements import BARE, identity, key_and_frame, keyed
from beam_dataflow.errors import FrameError, InvalidFrameError
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.settings import Settings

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
        frames: ``(key, Frame)`` pairs or bare frames, in any order.
        on_error: Called with the element and the ``FrameError`` for each bad frame. Without it,
            the first bad frame raises.
        time_window, batch_dim, drop_remainder, **parameters: As for ``TimeBatch``.

    Returns:
        ``(key, Batch)`` pairs, or bare batches for bare frames. Streams come in the order of
        their first frames in the input, and each stream's batches in the order of time.
    """
    settings = Settings(time_window, batch_dim, drop_remainder, **parameters)
    settings.check()
    on_error = on_error or _raise
    checker, advisor = Checker(settings), Advisor()
    streams: dict[Hashable, tuple[Any, list[Row]]] = {}
    for element in frames:
        try:
            key, frame = key_and_frame(element)
        except InvalidFrameError as error:
            on_error(element, error)
            continue
        rows = _checked(checker, key, frame, on_error)
        streams.setdefault(identity(key), (key, []))[1].extend(rows)

    results = []
    for key, rows in streams.values():
        outcome = Cutter(settings).cut_all(rows)
        results += [
            keyed(key, batch) for batch in _batches(outcome, key, settings, on_error, advisor)
        ]
    return results


def cut_in_order(
    frames: Iterable[Frame], settings: Settings, *, key: Any = BARE, on_error: OnError | None = None
) -> Iterator[Batch]:
    """Cuts one stream whose frames come in order and once each. It holds only the open batch."""
    settings.check()
    on_error = on_error or _raise
    checker, cutter, advisor = Checker(settings), Cutter(settings), Advisor()
    for frame in frames:
        outcome = cutter.feed(_checked(checker, key, frame, on_error))
        yield from _batches(outcome, key, settings, on_error, advisor)
    yield from _batches(cutter.close().outcome, key, settings, on_error, advisor)


def _checked(checker: Checker, key: Any, frame: Frame, on_error: OnError) -> list[Row]:
    rows, invalid = checker.check(key, frame)
    for rejected, error in invalid:
        on_error(keyed(key, rejected), error)
    return rows


def _batches(
    outcome: Outcome, key: Any, settings: Settings, on_error: OnError, advisor: Advisor
) -> list[Batch]:
    for rejection in outcome.rejections:
        on_error(keyed(key, rejection.row.to_frame()), rejection.error(key))
    advisor.review(key, outcome.counts, settings)
    return [join(cut, settings) for cut in outcome.cuts]


def _raise(element: Any, error: FrameError) -> None:
    raise error
