"""A picture of the cuts: which frame went into which batch."""

import contextlib
import importlib.util
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE, identity, plain_key, unkeyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.plotting.timelines import Timeline
from beam_dataflow.settings import Settings
from beam_dataflow.times import to_micros, to_millis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_STREAMS = 100
_CLOSE_UP_STREAMS = 3
_CLOSE_UP_BATCHES = 16
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def plot_batches(
    batches: Iterable[Any],
    frames: Iterable[Any] = (),
    *,
    start_time: Any = None,
    end_time: Any = None,
    **parameters: Any,
) -> "Figure":
    """Draws a timeline for each stream: frames or the waveform, batches, flags, gaps and padding.

    It needs the extra ``plot``. The first 100 streams are drawn, in the order of their names.

    Args:
        batches: What ``TimeBatch`` or ``time_batch`` gave, with or without keys, in any order.
        frames: The input. With it, frames that are in no batch are told from gaps, and flags
            that left no trace in the output are shown.
        start_time: Where the picture starts, in milliseconds. By default it has everything.
        end_time: Where it ends.
        **parameters: Those that the batches were cut with, as for ``TimeBatch`` or
            ``CountBatch``. ``time_window``, ``align``, ``hop`` and ``offset`` place the edges.

    Returns:
        A matplotlib figure. A notebook shows it, and ``savefig`` writes it to a file.
    """
    _require_matplotlib()
    settings = Settings(**parameters)
    start_time, end_time = _millis(start_time), _millis(end_time)
    low = -math.inf if start_time is None else start_time
    high = math.inf if end_time is None else end_time
    if not low < high:
        raise ValueError(f"start_time ({start_time}) must be before end_time ({end_time}).")
    outputs = _by_stream(_checked(batches), low, high)
    inputs = _by_stream(_with_spans(frames), low, high)

    streams = _Streams(sound=False)
    for key in sorted({**outputs, **inputs}, key=_name_order):
        streams.add(key, sorted(outputs.get(key, []), key=_place))
    for key, timeline in streams.whole.items():
        timeline.add_input(inputs.get(key, []))
        if (close_up := streams.close_ups.get(key)) and len(times := close_up.times()):
            end = times.max()
            close_up.add_input([frame for frame in inputs.get(key, []) if frame.end_time <= end])
    return streams.draw(settings, (start_time, end_time))


def check_plot(path: str) -> None:
    """Raises now what would stop ``save_plot`` at the end of a long run."""
    _require_matplotlib()
    if os.path.splitext(path)[1][1:].lower() not in _FORMATS:
        raise ValueError(f"Cannot draw {path}: end its name with .png, .svg, .pdf or .jpg.")


def save_plot(
    batches: Iterable[tuple[str, Frame]],
    file: str | os.PathLike[str] | IO[bytes],
    settings: Settings,
    format: str | None = None,
    sound: bool = True,
) -> None:
    """Draws batches, each stream's in time order, holding one batch at a time."""
    _require_matplotlib()
    streams = _Streams(sound=sound)
    for key, batch in batches:
        streams.add(key, [batch])
    streams.draw(settings, (None, None)).savefig(file, format=format)


class _Name:
    """A key that can be looked up, even if it is a list or NaN."""

    def __init__(self, key: Any) -> None:
        self._identity, self._text = identity(key), str(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Name) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        return self._text


class _Streams:
    """The timelines of the streams that fit into one picture."""

    def __init__(self, *, sound: bool) -> None:
        self._sound = sound
        self.whole: dict[Any, Timeline] = {}
        self.close_ups: dict[Any, Timeline] = {}
        self.left_out: set[Any] = set()

    def add(self, key: Any, batches: list[Frame]) -> None:
        if key not in self.whole:
            if len(self.whole) == _MOST_STREAMS:
                self.left_out.add(key)
                return
            self.whole[key] = Timeline(sound=self._sound)
            if len(self.close_ups) < _CLOSE_UP_STREAMS:
                self.close_ups[key] = Timeline(sound=self._sound)
        for batch in batches:
            self.whole[key].add(batch)
            if key in self.close_ups and len(self.close_ups[key].batches) < _CLOSE_UP_BATCHES:
                self.close_ups[key].add(batch)

    def draw(self, settings: Settings, limits: tuple[float | None, float | None]) -> "Figure":
        from beam_dataflow.plotting.lanes import draw

        whole, close_ups = (
            {key: lanes[key] for key in sorted(lanes, key=_name_order)}
            for lanes in (self.whole, self.close_ups)
        )
        return draw(whole, close_ups, settings, limits, len(self.left_out))


def _require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError(
            'Drawing needs matplotlib: run pip install ".[plot]" in a clone of beam-dataflow.'
        )


def _named(element: Any) -> tuple[Any, Any]:
    key, value = unkeyed(element)
    return "" if key is BARE else _Name(plain_key(key)), value


def _checked(batches: Iterable[Any]) -> Iterator[tuple[Any, Frame]]:
    for key, batch in map(_named, batches):
        if not isinstance(batch, Frame):
            kind = type(batch).__name__
            raise TypeError(f"batches must hold batches or (key, batch) pairs, not {kind}.")
        yield key, batch


def _millis(time: Any) -> Any:
    return time if (micros := to_micros(time)) is None else to_millis(micros)


def _with_spans(elements: Iterable[Any]) -> Iterator[tuple[Any, Frame]]:
    """The input may hold bad frames. Those with usable times are drawn."""
    for key, value in map(_named, elements):
        with contextlib.suppress(InvalidFrameError):
            for frame in (
                value if isinstance(value, FrameBlock) else [value] * isinstance(value, Frame)
            ):
                start, end = to_micros(frame.start_time), to_micros(frame.end_time)
                if start is not None and end is not None and start <= end:
                    yield (
                        key,
                        Frame(frame.data, to_millis(start), to_millis(end), flags=frame.flags),
                    )


def _by_stream(pairs: Iterable[tuple[Any, Frame]], low: float, high: float) -> dict[Any, list[Any]]:
    streams: dict[Any, list[Frame]] = {}
    for key, frame in pairs:
        if frame.end_time >= low and frame.start_time <= high:
            streams.setdefault(key, []).append(frame)
    return streams


def _place(batch: Frame) -> tuple[float, ...]:
    # Padded batches of one window have the same times.
    first_frame = batch.spans[:1, 0] if isinstance(batch, Batch) else ()
    return batch.start_time, batch.end_time, *first_frame


def _name_order(key: Any) -> list[Any]:
    """Numbers in a name count as numbers: call-2 comes before call-10."""
    parts = re.split(r"(\d+)", str(key))
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
