"""The text along a picture's axes."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

#: Seconds between the ticks of a clock.
_STEPS = [
    *(n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)),
    *(hours * 3600 for hours in (1, 2, 6, 12)),
]
_DAY = 86_400


def short_names(keys: Iterable[Any]) -> list[str]:
    """Names streams, without the folder that they share."""
    names = [str(key) for key in keys]
    while all("/" in name for name in names) and len({n.split("/")[0] for n in names}) == 1:
        names = [name.partition("/")[2] for name in names]
    return [name if len(name) <= 28 else f"{name[:9]}…{name[-18:]}" for name in names]


def label_time(axes: Axes, start: float, end: float) -> None:
    """Gives the time axis ticks in a unit that suits its length."""
    # Times since 1970 would have ticks too long to read, so those count from a round time.
    origin = 0 if abs(start) < 10**8 else int(start // 60_000 * 60_000)
    if end - start < 10_000 or max(abs(start - origin), abs(end - origin)) < 180_000:
        unit, scale = ("ms", 1) if end - start < 3000 else ("s", 1000)
        axes.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 2, 5, 10]))
        label = FuncFormatter(lambda time, _: f"{round((time - origin) / scale, 6) + 0:.10g}")
    else:
        unit, wanted = "h:mm:ss", (end - start) / 12 / 1000
        seconds = next((step for step in _STEPS if step >= wanted), _DAY * (wanted // _DAY + 1))
        axes.xaxis.set_major_locator(MultipleLocator(seconds * 1000))
        label = FuncFormatter(lambda time, _: _clock_text(time - origin))
    axes.xaxis.set_major_formatter(label)
    axes.tick_params(axis="x", labelsize=9)
    axes.set_xlabel(f"time ({unit})" + (f" after {origin} ms" if origin else ""), size=9)


def _clock_text(time: float) -> str:
    minutes, seconds = divmod(round(abs(time) / 1000), 60)
    return f"{'-' * int(time < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
