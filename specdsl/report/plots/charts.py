"""Plots of one value over one or two keys: lines, bars and heatmaps."""

import math
import textwrap

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from specdsl.analysis.results import TableResult
from specdsl.plan.analysis import Plot
from specdsl.report import formatting
from specdsl.report.formatting import short_number
from specdsl.report.plots.canvas import WIDTH, Canvas, as_coordinate, set_number_ticks
from specdsl.report.plots.grid import PlotGrid, are_numbers, arrange, set_key_ticks
from specdsl.report.plots.heatmap import ColourScale, draw_heatmap
from specdsl.report.plots.theme import COLOURS, MUTED, PAPER

_MOST_KEYS = {"heatmap": (200, 200), "line": (5000, 16), "bar": (100, 16)}
_MARKERS = "os^Dv<>p"
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx")
_MOST_MARKED = 40
_MOST_LABELLED_BARS = 10
_LEGEND_CHARACTERS = 42
_FIT_ACROSS = 340  # characters of one point that the bars' widths hold


def draw_chart(canvas: Canvas, plot: Plot, table: TableResult, title: str, scale: ColourScale) -> Figure:
    assert plot.x is not None and plot.value is not None
    figure = Figure(figsize=(WIDTH, 3.9 if table.rows else 1.4), layout="constrained")
    figure.suptitle(textwrap.fill(canvas.label(title, 140), 42), x=0.015, ha="left")
    if not table.rows:
        reason = canvas.label(f"Nothing to draw: {table.reason or 'there are no rows'}.", 150)
        figure.text(0.015, 0.3, textwrap.fill(reason, 52), color=MUTED, va="center")
        return figure
    grid = arrange(plot, table, *_MOST_KEYS[plot.kind])
    axes = figure.add_subplot()
    axes.set_xlabel(canvas.axis_label(plot.x))
    if plot.kind == "heatmap":
        notes = draw_heatmap(canvas, axes, plot, grid, scale)
    else:
        notes = _draw_series(canvas, axes, plot, grid)
    if grid.left_out:
        notes.append(f"Left out for want of room: {formatting.counted(grid.left_out, 'value')}.")
    if notes:
        figure.supxlabel(textwrap.fill(" ".join(notes), 54), x=0.015, ha="left", size=10, color=MUTED)
    return figure


def _draw_series(canvas: Canvas, axes: Axes, plot: Plot, grid: PlotGrid) -> list[str]:
    """Draws a line or a set of bars for each y key, and gives the notes that explain them."""
    assert plot.value is not None
    draw = _draw_line if plot.kind == "line" else _draw_bars
    handles = [draw(axes, grid, series) for series in range(len(grid.ys))]
    if plot.kind == "bar" or not are_numbers(grid.xs):
        set_key_ticks(canvas, axes, grid.xs)
        axes.set_xlim(-0.6, len(grid.xs) - 0.4)
    elif len(grid.xs) <= 12 and _well_spaced(grid):
        axes.set_xticks([as_coordinate(x) for x in grid.xs], [canvas.label(x, 8) for x in grid.xs])
    else:
        set_number_ticks(axes.xaxis, "plain")
    if grid.style == "percent":
        axes.set_ylim(0 if plot.kind == "bar" else -0.04, 1.06)
    axes.set_ylabel(canvas.axis_label(plot.value))
    axes.grid(axis="y")
    set_number_ticks(axes.yaxis, grid.style)
    if plot.y is not None:
        names = [canvas.label(y, 20) for y in grid.ys]
        title = canvas.axis_label(plot.y)
        across = max(1, _LEGEND_CHARACTERS // (max(map(len, names)) + 7))
        axes.legend(handles, names, title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=across)
        assert isinstance(axes.figure, Figure)
        axes.figure.set_figheight(3.9 + 0.22 * math.ceil(len(names) / across))
    return (
        ["A cross on the axis marks an undefined value."] if np.isnan(grid.values[grid.planned]).any() else []
    )


def _well_spaced(grid: PlotGrid) -> bool:
    places = np.array([as_coordinate(x) for x in grid.xs])
    return bool((np.diff(places) > np.ptp(places) / 9).all())


def _draw_line(axes: Axes, grid: PlotGrid, series: int) -> Artist:
    places = np.array([as_coordinate(x) for x in grid.xs] if are_numbers(grid.xs) else range(len(grid.xs)))
    places, values = places[grid.planned[series]], grid.values[series, grid.planned[series]]
    [line] = axes.plot(
        places,
        values,
        color=COLOURS[series % len(COLOURS)],
        marker=_MARKERS[series % len(_MARKERS)],
        markersize=6 if len(grid.xs) <= _MOST_MARKED else 2,
        linestyle="-" if series < len(COLOURS) else "--",
    )
    _mark_undefined(axes, places[np.isnan(values)].tolist(), series)
    return line


def _draw_bars(axes: Axes, grid: PlotGrid, series: int) -> Artist:
    width = 0.8 / len(grid.ys)
    places = np.arange(len(grid.xs)) - 0.4 + width * (series + 0.5)
    values = grid.values[series]
    colour, hatch = COLOURS[series % len(COLOURS)], _HATCHES[series % len(_HATCHES)]
    bars = axes.bar(places, np.nan_to_num(values), width, color=colour, edgecolor=PAPER, hatch=hatch)
    if grid.values.size <= _MOST_LABELLED_BARS:
        labels = ["" if np.isnan(value) else short_number(value, grid.style) for value in values.tolist()]
        longest = max(len(short_number(value, grid.style)) for value in np.nan_to_num(grid.values).flat)
        if grid.values.size * longest * 10 <= _FIT_ACROSS:
            axes.bar_label(bars, labels, padding=2)
    axes.margins(y=0.08)
    _mark_undefined(axes, places[np.isnan(values) & grid.planned[series]].tolist(), series)
    return bars.patches[0]


def _mark_undefined(axes: Axes, places: list[float], series: int) -> None:
    colour = COLOURS[series % len(COLOURS)]
    floor = axes.get_xaxis_transform()
    axes.plot(
        places,
        [0] * len(places),
        "x",
        color=colour,
        mew=2,
        ms=8,
        transform=floor,
        clip_on=False,
        zorder=5,
        in_layout=False,
    )
