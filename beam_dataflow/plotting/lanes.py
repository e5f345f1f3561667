"""Draws timelines with matplotlib. Only ``plotting`` imports this, once it is asked to draw."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from beam_dataflow.cutting.grid import Grid
from beam_dataflow.frames import FlowFlag
from beam_dataflow.plotting.labels import label_time, short_names
from beam_dataflow.plotting.timelines import Timeline, merged
from beam_dataflow.settings import Settings
from beam_dataflow.times import MS, SLACK

_WIDTH = 11
_DPI = 130
#: About how many pixels the time axis has, and how many a thing needs to be told from the next.
_PIXELS = 1150
_VISIBLE = 4
_MOST_ROWS = 6

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_SHADES = np.array(["#0072B2", "#56B4E9"])
_BOXES: dict[str, dict[str, Any]] = {
    "frame": {"facecolor": "#9CC9E6"},
    "batch": {"facecolor": _SHADES[0]},
    "padding": {"facecolor": "#E3F1FA", "edgecolor": _SHADES[0], "hatch": "/////"},
    "empty window": {"facecolor": "white", "edgecolor": _SHADES[0], "hatch": "..."},
    "gap": {"facecolor": "#F4C56B"},
    "in no batch": {"facecolor": "#B0B0B0"},
}
_FLAGS: dict[FlowFlag, dict[str, Any]] = {
    FlowFlag.EOS: {"marker": "s", "color": "black"},
    FlowFlag.SEG: {"marker": "v", "color": "#D55E00"},
}
_EDGE: dict[str, Any] = {"color": "#555555", "linewidth": 0.7, "linestyle": (0, (4, 3))}


class _Picture(Figure):
    """A figure that a notebook shows by itself. One from pyplot would stay open, and show twice."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def draw(
    timelines: dict[Any, Timeline],
    close_ups: dict[Any, Timeline],
    settings: Settings,
    limits: tuple[float | None, float | None],
    streams_left_out: int,
) -> Figure:
    """One lane for each stream, and below them the close-ups if the cuts are too many to see."""
    panels = [_Panel(timelines, settings, limits)]
    if panels[0].crowded and not (close_up := _Panel(close_ups, settings, limits[:1])).crowded:
        close_up.title = "Close-up of the first batches"
        panels.append(close_up)
    if streams_left_out:
        panels[0].title = f"The first {len(timelines)} streams; {streams_left_out:,} more not shown"

    heights = [panel.height for panel in panels]
    margins = 0.45 + sum(0.75 if panel.title else 0.5 for panel in panels)
    figure = _Picture((_WIDTH, sum(heights) + margins), _DPI)
    figure.set_layout_engine("constrained", w_pad=0.1)
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for row, panel in enumerate(panels):
        panel.draw(figure.add_subplot(grid[row]))
    _add_legend(figure)
    return figure


class _Panel:
    """Lanes over one time axis. Lane n runs from y = n at its top to y = n + 1."""

    def __init__(
        self, timelines: dict[Any, Timeline], settings: Settings, limits: tuple[float | None, ...]
    ) -> None:
        self.title = ""
        self._timelines = timelines
        self._settings = settings
        times = np.concatenate([np.empty(0), *(line.times() for line in timelines.values())])
        first, last = (times.min(), times.max()) if len(times) else (0, 0)
        start, end = (*limits, None)[:2]
        margin = (last - first) / 100 or 1
        self._start = first - margin if start is None else start
        self._end = max(last, self._start) + margin if end is None else end
        self._pixel = (self._end - self._start) / _PIXELS
        self._lane_height = float(np.clip(6 / max(len(timelines), 1), 0.16, 1.25))
        self._thin = self._lane_height < 0.4
        self.height = self._lane_height * max(len(timelines), 1)
        self.crowded = any(
            self._is_dense(line.batches.table()[:, 0]) for line in timelines.values()
        )

    def draw(self, axes: Axes) -> None:
        self._axes = axes
        for lane, timeline in enumerate(self._timelines.values()):
            self._draw_lane(lane, timeline)
        lanes = np.arange(len(self._timelines)) + 0.5
        size = 7 if self._thin else 9
        axes.set(xlim=(self._start, self._end), ylim=(max(len(lanes), 1), 0))
        axes.set_title(self.title, loc="left", fontsize=10)
        axes.set_yticks(lanes, short_names(self._timelines), size=size, parse_math=False)
        counts = [len(timeline.batches) for timeline in self._timelines.values()]
        right = axes.secondary_yaxis("right")
        labels = [f"{count:,} batch{'es' * (count != 1)}" for count in counts]
        right.set_yticks(lanes, labels, size=size, color="#555555")
        right.spines[:].set_visible(False)
        axes.spines[["left", "top", "right"]].set_visible(False)
        for side in (axes, right):
            side.tick_params(axis="y", length=0)
        if not len(lanes):
            axes.text(0.5, 0.5, "No batches", ha="center", transform=axes.transAxes)
        label_time(axes, self._start, self._end)

    def _draw_lane(self, lane: int, timeline: Timeline) -> None:
        batches, frames = timeline.batches.table(), timeline.frames.table()
        dense = self._is_dense(batches[:, 0])
        rows = np.zeros(1, int) if dense else _rows(batches)
        bars = lane + (0.56 if rows.any() else 0.66), lane + 0.92
        top, bottom = lane + 0.16, bars[0] - 0.05

        show_frames = len(frames) > 0 and not self._is_dense(np.unique(frames[:, 0]))
        strip = top, bottom
        if timeline.envelope:
            show_frames &= not self._thin
            strip = bottom - 0.07, bottom
            self._draw_waveform(timeline, top, strip[0] - 0.03 if show_frames else bottom, dense)
        if show_frames:
            # A frame that was carried over gets the shade of the first batch that held it.
            self._boxes(frames[::-1, :2], *strip, "frame", _shades(frames[::-1, 2]))
        elif not timeline.envelope:
            self._boxes(merged(timeline.covered.table(), self._pixel), *strip, "frame")
        unbatched = timeline.unbatched.table()
        if self._is_dense(unbatched[:, 0]):
            unbatched = merged(unbatched, self._pixel)
        self._boxes(unbatched, *strip, "in no batch")
        gaps = timeline.gaps()
        # Gaps too many to tell apart would cover everything, as if there were no data.
        gaps_top = bottom - 0.07 if self._is_dense(gaps[:, 0], 3 * _VISIBLE) else top
        self._boxes(merged(gaps, self._pixel), gaps_top, bottom, "gap")

        padding, empty = timeline.padding.table(), timeline.empty
        if dense:
            self._boxes(merged(batches, self._pixel), *bars, "batch")
            self._boxes(merged(padding[:, :2], self._pixel), *bars, "padding")
            self._boxes(merged(batches[empty], self._pixel), *bars, "empty window")
        else:
            step = (bars[1] - bars[0]) / (rows.max(initial=0) + 1)
            tops = bars[0] + rows * step
            self._boxes(batches, tops, tops + step, "batch", _shades(np.arange(len(batches))))
            self._boxes(batches[empty], tops[empty], tops[empty] + step, "empty window")
            tops = tops[padding[:, 2].astype(int)]
            self._boxes(padding[:, :2], tops, tops + step, "padding")
        self._draw_window_edges(lane, batches)
        self._draw_flags(lane, np.unique(timeline.flags.table(), axis=0))

    def _draw_waveform(self, timeline: Timeline, top: float, bottom: float, dense: bool) -> None:
        assert timeline.envelope
        times, low, high = timeline.envelope.times, timeline.envelope.low, timeline.envelope.high
        shown = np.isfinite(low) & np.isfinite(high) & (times >= self._start) & (times <= self._end)
        peak = np.abs([low[shown], high[shown]]).max(initial=0) or 1
        lower, upper = (top + bottom) / 2 - np.array([low, high]) / peak * (bottom - top) / 2
        numbers = 1 if dense else np.searchsorted(timeline.data_ends.table()[:, 0], times)
        for number, shade in enumerate(_SHADES):
            where = shown & (numbers % len(_SHADES) == number)
            self._axes.fill_between(
                times, lower, upper, where, color=shade, lw=0.4, label="waveform"
            )

    def _draw_window_edges(self, lane: int, batches: np.ndarray) -> None:
        window = self._settings.time_window
        step = self._settings.hop or window
        if window <= 0 or not len(batches) or step < 3 * _VISIBLE * self._pixel:
            return
        if self._settings.by_clock:
            first = max(self._start - window, batches[0, 0])
            last = min(self._end, batches[-1, 0])
            grid = Grid(self._settings)
            lowest, highest = (grid.window_of(round(time * MS)) for time in (first, last))
            starts = np.arange(lowest, highest + 1, grid.hop) / MS
        else:
            starts = batches[:, 0]
        edges = np.unique([starts, starts + window])
        edges = edges[(edges >= self._start) & (edges <= self._end)]
        if len(edges):
            style: dict[str, Any] = _EDGE | {"alpha": 0.35 if self._thin else 1, "zorder": 0}
            self._axes.vlines(edges, lane + 0.04, lane + 0.96, label="window edge", **style)

    def _draw_flags(self, lane: int, flags: np.ndarray) -> None:
        for flag, style in _FLAGS.items():
            times = flags[flags[:, 1].astype(int) & flag > 0, 0]
            if not len(times):
                continue
            size = 3.5 if self._thin else 7
            if self._is_dense(times, 3 * _VISIBLE):
                size = 2.5
                times = times[np.unique(times // self._pixel, return_index=True)[1]]
            else:
                self._axes.vlines(times, lane + 0.1, lane + 0.92, color=style["color"], lw=1.2)
            heights = np.full(len(times), lane + 0.09)
            self._axes.plot(times, heights, ls="", ms=size, label=flag.name, **style)

    def _boxes(
        self, spans: np.ndarray, top: Any, bottom: Any, label: str, fill: Any = None
    ) -> None:
        if not len(spans):
            return
        # However short a thing is, it gets two pixels: one lost packet in an hour still shows.
        left, right = spans[:, 0], np.maximum(spans[:, 1], spans[:, 0] + 2 * self._pixel)
        top, bottom = np.broadcast_to(top, left.shape), np.broadcast_to(bottom, left.shape)
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        roomy = right - left >= _VISIBLE * self._pixel
        widths = roomy * 0.6
        if label == "batch" and not self._thin:
            # On a row of overlapping batches, neighbours can have the same shade.
            widths = np.where(right - left >= 4 * _VISIBLE * self._pixel, 1.8, widths)
        style = {"edgecolor": "white", **_BOXES[label], "linewidth": widths}
        if fill is not None:
            style["facecolor"] = fill
        boxes = PolyCollection(list(corners.transpose(2, 0, 1)), label=label, snap=False, **style)
        self._axes.add_collection(boxes)

    def _is_dense(self, times: np.ndarray, pixels: int = _VISIBLE) -> bool:
        return len(times) > 16 and bool(np.median(np.diff(times)) < pixels * self._pixel)


def _shades(batch_numbers: np.ndarray) -> Any:
    return _SHADES[batch_numbers.astype(int) % len(_SHADES)].tolist()


def _rows(batches: np.ndarray) -> np.ndarray:
    """Puts each batch on the first row that is free, or else on the one that is free soonest."""
    ends, rows = np.full(_MOST_ROWS, -np.inf), np.zeros(len(batches), int)
    for number, (start, end) in enumerate(batches):
        rows[number] = np.maximum(ends, start + 2 * SLACK / MS).argmin()
        ends[rows[number]] = end
    return rows


def _add_legend(figure: Figure) -> None:
    """Explains only what the picture has."""
    drawn = {artist.get_label() for axes in figure.axes for artist in axes.get_children()}
    keys: dict[str, Any] = {
        **{label: Patch(linewidth=0.5, **style) for label, style in _BOXES.items()},
        "window edge": Line2D([], [], **_EDGE),
        **{str(flag.name): Line2D([], [], ls="", **_FLAGS[flag]) for flag in reversed(_FLAGS)},
    }
    # Frames have their batch's shade, so the key tells the two apart by their size.
    keys["frame"] = Line2D([], [], color=_SHADES[0], lw=4, ls=(0, (1.2, 0.25)))
    if keys := {label: key for label, key in keys.items() if label in drawn}:
        style: dict[str, Any] = {"ncols": len(keys), "frameon": False, "fontsize": 9}
        figure.legend(keys.values(), keys.keys(), loc="outside upper center", **style)
