"""One panel of a chart on a matplotlib Axes."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from matplotlib import rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle

from slurmbench._report.chart import GREY, HEAT, INK, VISIBLE_INTERVAL, HeatCell, Panel, Scale, Trace
from slurmbench._report.figures import style

BAD, BAD_WASH = "#a8320a", "#fde3da"
# In inches: a plot's height by the number of columns, and the longest line of a name along an axis.
PLOT_HEIGHTS, CROWDED_HEIGHT = {1: 2.4, 2: 1.6, 3: 1.2, 4: 1.0}, 1.3
ROW_NAME, UPRIGHT_NAME = 2.4, 1.5


def height(panel: Panel, figure_width: float, columns: int, crowded: bool) -> float:
    """A panel's height in inches, with its title and the labels of its x axis."""
    width = _plot_width(panel, figure_width, columns)
    if panel.y.named:
        names = _row_names(panel, figure_width, columns)
        plot = len(names) * (max(map(style.height, names)) + (0.1 if panel.cells else 0.04))
    else:
        plot = min(PLOT_HEIGHTS[columns], CROWDED_HEIGHT if crowded else math.inf)
    ticks, upright = _x_ticks(panel.x, width)
    depth = max(map(style.width if upright else style.height, ticks.values()), default=style.height("0"))
    return (
        plot
        + depth
        + sum(style.height(style.wrapped(text, width)) for text in (panel.title, panel.x.label))
        + 0.2
    )


def draw(axes: Axes, panel: Panel, figure_width: float, columns: int) -> None:
    """The panel is one of so many columns. `fit_to_values` finishes it, once its neighbours are drawn."""
    width, rows = _plot_width(panel, figure_width, columns), panel.y.named and not panel.cells
    if panel.x.log:
        axes.set_xscale("log")
    if panel.y.log:
        axes.set_yscale("log")
    for trace in panel.traces:
        if rows and not trace.look.dash:
            _draw_row(axes, trace, bars=panel.x.from_zero and not panel.x.log)
        else:
            _draw_line(axes, trace)
    has_room = all(style.width(cell.text) < width / len(panel.x.ticks) for cell in panel.cells)
    for cell in panel.cells:
        _draw_cell(axes, cell if has_room else replace(cell, text=""))
    for row, remark in panel.remarks:
        axes.text(0.01, row, remark, transform=axes.get_yaxis_transform(), va="center", color=BAD)
    if not (panel.traces or panel.cells or panel.remarks):
        axes.text(0.5, 0.5, "no time here", transform=axes.transAxes, ha="center", color=GREY)

    axes.set_title(style.wrapped(panel.title, width), y=1)
    axes.set_xlabel(style.wrapped(panel.x.label, width))
    axes.set_ylabel(style.wrapped(panel.y.label, 1.2 * PLOT_HEIGHTS[columns] if not panel.y.named else 1))
    axes.set_axisbelow(True)
    axes.spines[:].set_in_layout(False)  # they lie within the labels, and are slow to measure
    if panel.x.ticks:
        ticks, upright = _x_ticks(panel.x, width)
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=90 if upright else 0)
    if panel.y.named:
        axes.set_yticks(range(len(panel.y.ticks)), _row_names(panel, figure_width, columns))
        axes.tick_params(axis="y", length=0)
        for heading in panel.y.headings:
            axes.get_yticklabels()[int(heading)].set_fontweight("bold")


def fit_to_values(axes: Axes, panel: Panel) -> None:
    """The limits of both axes, and the ticks of those that have none of their own."""
    for axis, scale, set_limits in (
        (axes.xaxis, panel.x, axes.set_xlim),
        (axes.yaxis, panel.y, axes.set_ylim),
    ):
        axis.set_minor_locator(ticker.NullLocator())
        low, high = axes.get_xlim() if axis is axes.xaxis else axes.get_ylim()
        if scale.named:
            ends = -0.5, len(scale.ticks) - 0.5
            set_limits(ends if axis is axes.xaxis else ends[::-1])
        elif scale.limits:
            set_limits(scale.limits)
        elif scale.from_zero and not scale.log and not scale.ticks and low != 0:
            set_limits(0, high if high > 0 else 1)
        if not scale.ticks:
            _number_ticks(axis, scale, few=axis is axes.xaxis and axes.get_position().width < 0.3)


def _number_ticks(axis: Axis, scale: Scale, few: bool) -> None:
    """Plain numbers at round values, since a power's exponent would be too small to read."""
    low, high = axis.get_view_interval()
    if not scale.log or high < 5 * low:
        axis.set_major_locator(ticker.MaxNLocator(2 if few else 5, steps=[1, 2, 5, 10], integer=scale.whole))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=7))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.6g}"))
    axis.grid(True)


def _row_names(panel: Panel, figure_width: float, columns: int) -> list[str]:
    room = min(ROW_NAME, figure_width / columns / 3) if panel.cells else ROW_NAME
    return [style.wrapped(text, room) for _, text in panel.y.ticks]


def _plot_width(panel: Panel, figure_width: float, columns: int) -> float:
    """An estimate of a panel's width, in inches."""
    labels = max(map(style.width, _row_names(panel, figure_width, columns))) if panel.y.named else 0.4
    return (figure_width - (labels + 0.3) * (columns if panel.cells else 1)) / columns - 0.15


def _x_ticks(scale: Scale, width: float) -> tuple[dict[float, str], bool]:
    """The labels by position, and whether they stand upright. If that is not enough, some are left out."""
    if not scale.ticks:
        return {}, False
    places = [math.log(at) if scale.log else at for at, _ in scale.ticks]
    inches = 0.9 * width / ((places[-1] - places[0] + scale.named) or 1)
    gap = min((b - a for a, b in itertools.pairwise(places)), default=1) * inches
    upright = any(style.width(word) > gap for _, text in scale.ticks for word in text.split())
    kept, free = {}, math.inf
    for place, (at, text) in reversed(list(zip(places, scale.ticks, strict=True))):
        label = style.wrapped(text, UPRIGHT_NAME if upright else gap)
        reach = style.height(label) / 2 if upright else 0
        if place * inches + reach <= free:
            kept[at], free = label, place * inches - reach
    return dict(sorted(kept.items())), upright


def _wide_intervals(trace: Trace) -> list[int]:
    return [index for index, low in enumerate(trace.low) if trace.high[index] > VISIBLE_INTERVAL * low]


def _draw_line(axes: Axes, trace: Trace) -> None:
    axes.plot(trace.x, trace.y, label=trace.name, clip_on=False, in_layout=False, **style.of_line(trace.look))
    if wide := _wide_intervals(trace):
        x, low, high = ([values[index] for index in wide] for values in (trace.x, trace.low, trace.high))
        axes.vlines(x, low, high, style.colour(trace.look), linewidth=0.8)


def _draw_row(axes: Axes, trace: Trace, bars: bool) -> None:
    """Bars only from zero on a linear axis, since elsewhere their length would mean nothing."""
    colour, ends = style.colour(trace.look), list(trace.x)
    if bars:
        left = trace.starts or 0
        axes.barh(
            trace.y,
            trace.x,
            0.62,
            left,
            color=colour,
            ec=colour,
            fill=not trace.look.hollow,
            label=trace.name,
        )
    else:
        axes.plot(trace.x, trace.y, label=trace.name, **style.of_line(replace(trace.look, weight=1.3)))
    for index in _wide_intervals(trace):
        axes.hlines(
            trace.y[index], trace.low[index], trace.high[index], rcParams["text.color"], linewidth=0.8
        )
        ends[index] = trace.high[index]
    for text, end, row in zip(trace.texts, ends, trace.y, strict=False):
        axes.annotate(
            text, (end, row), (5, 0), textcoords="offset points", va="center", annotation_clip=False
        )


def _draw_cell(axes: Axes, cell: HeatCell) -> None:
    fill = BAD_WASH if cell.shade is None else HEAT[round(cell.shade * (len(HEAT) - 1))]
    corner, edge = (cell.x - 0.48, cell.y - 0.46), INK if cell.boxed else "none"
    axes.add_artist(Rectangle(corner, 0.96, 0.92, facecolor=fill, edgecolor=edge, in_layout=False))
    ink = BAD if cell.shade is None else "white" if cell.shade > 0.55 else INK
    axes.text(cell.x, cell.y, cell.text, ha="center", va="center", color=ink, in_layout=False)
