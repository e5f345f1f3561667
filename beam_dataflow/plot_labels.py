"""The text along a picture's axes."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator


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
    if end - start < 180_000:
        unit, scale = ("ms", 1) if end - start < 3000 else ("s", 1000)
        axes.xaxis.set_major_locator(MaxNLocator(12, steps=[1, 2, 5, 10]))
        label = FuncFormatter(lambda time, _: f"{round((time - origin) / scale, 6) + 0:.10g}")
    else:
        unit, wanted = "h:mm:ss", (end - start) / 12 / 60_000
        steps = (0.5, 1, 2, 5, 10, 15, 30, 60, 120, 360, 720)
        minutes = next((step for step in steps if step >= wanted), 1440 * (wanted // 1440 + 1))
        axes.xaxis.set_major_locator(MultipleLocator(minutes * 60_000))
        label = FuncFormatter(lambda time, _: _clock_text(time - origin))
    axes.xaxis.set_major_formatter(label)
    axes.tick_params(axis="x", labelsize=9)
    axes.set_xlabel(f"time ({unit})" + (f" after {origin} ms" if origin else ""), size=9)


def _clock_text(time: float) -> str:
    minutes, seconds = divmod(round(abs(time) / 1000), 60)
    return f"{'-' * int(time < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
