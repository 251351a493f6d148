"""A measure against one dimension of the grid, with a panel for each setting of the others."""

from __future__ import annotations

import math

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from slurmbench._analysis import ranking, trends, words
from slurmbench._analysis.axes import Dimension
from slurmbench._analysis.parts import Part
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing, Looks
from slurmbench._report.figures.measures import Quantity, tagged, titled

Course = dict[float, float]  # a line's y at each x
MOST_LINES = 9  # in a panel: one for each colour
MOST_BANDS = 5  # rows of panels, each with its own lines
MOST_COLUMNS = 4
COLUMNS_OF = {1: 1, 2: 2, 4: 2, 8: 4, 12: 4, 16: 4}  # so many panels; otherwise 3
# The width and height of a panel in inches, by the number of columns.
PANEL = {1: (4.2, 2.7), 2: (2.8, 2.2), 3: (1.95, 1.75), 4: (1.55, 1.6)}
COLUMNS = [
    "point",
    "variant",
    "series",
    "time_ms",
    "problem",
    "override",
    "change",
    "ok",
    "y",
    "y_low",
    "y_high",
]
# A line that later ones would hide is drawn thicker, so that it shows around them.
HIDDEN_WITHIN, MOST_LAYERS = 0.08, 2
DODGE = 0.6  # of the distance between categories


def draw(
    part: Part, looks: Looks, measure: Quantity, dimension: Dimension, most_panels: int
) -> Drawing | None:
    rows = trends.along(measure.rows[COLUMNS], dimension)
    if rows.empty or rows.groupby(["facet", "series"]).size().max() < 2:
        return None
    bands, caption = _bands(ranking.of_fastest_series(rows, MOST_BANDS * MOST_LINES)), measure.caption
    if (drawn := sum(band["series"].nunique() for _, band in bands)) < rows["series"].nunique():
        caption += f" Only {drawn} of {rows['series'].nunique()} variants are drawn."
    present = set.union(*(set(band["facet"]) for _, band in bands))
    facets = [facet for facet in dimension.lines if facet in present]
    most = most_panels if len(bands) == 1 else max(1, min(MOST_COLUMNS, most_panels // len(bands)))
    if len(facets) > most:
        caption += f" {most} of {len(facets)} settings of the other axes are drawn; the tables have all."
        facets = canvas.spread(facets, most)
    columns = len(facets) if len(bands) > 1 else COLUMNS_OF.get(len(facets), 3)
    lines = math.ceil(len(facets) / columns)
    width, height = PANEL[columns]
    height = min(height, 2.0) if len(bands) > 1 else height
    # Only its title tells a panel from the next, so a long one gets room for two lines and more.
    title_width = canvas.TITLE_CHARACTER * max(map(len, facets))
    width = max(width, min(PANEL[3][0] + 0.25, 0.55 * title_width))
    height += 0.14 * (title_width // width + len(dimension.axes) - 1) * (lines > 1)
    keys = [_legend(looks, band, dimension, heading != "") for heading, band in bands]
    texts = [label for key in keys for label, _ in key] + [heading for heading, _ in bands]
    title = f"{measure.title} against {dimension.title}"
    figure = canvas.new_figure(
        titled(part, title),
        columns * width + canvas.width_of(texts) + 0.9,
        len(bands) * lines * height + 0.12 * len(dimension.axes),
    )
    count = len(bands) * len(facets)
    grid = canvas.panels(figure, count, columns)
    rows = pd.concat([band for _, band in bands])
    extent = rows.loc[rows["facet"].isin(facets), ["y", "y_low", "y_high"]].to_numpy()
    for index, axes in enumerate(grid):
        (heading, band), facet = bands[index // len(facets)], facets[index % len(facets)]
        canvas.scale(axes, "y", extent)
        _x_axis(axes, dimension, sorted(set(rows.loc[rows["facet"] == facet, "step"])), width - 0.35)
        _lines(axes, looks, band[band["facet"] == facet], dimension)
        if measure.name == "speedup":
            axes.axhline(1, color=canvas.GREY, linewidth=0.6, zorder=1)
        if len(bands) == 1 or index < len(facets):
            canvas.panel_title(axes, facet, width)
        if index + columns >= count:
            label = dimension.title + " (top to bottom)" * (len(dimension.axes) > 1 and columns == 1)
            axes.set_xlabel(canvas.short(label, int(width / canvas.CHARACTER)))
        if index % columns:
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel(measure.label)
        if len(bands) > 1 and (index + 1) % columns == 0:
            canvas.legend(axes, keys[index // columns], heading)
    if len(bands) == 1:
        canvas.legend(figure, keys[0])
    return Drawing(f"{measure.name}-{dimension.title}", title, caption, figure)


def _bands(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Too many lines for one panel are parted by problem, and then into even groups."""
    if rows["series"].nunique() <= MOST_LINES:
        return [("", rows)]
    problems = ranking.problems(rows)
    groups = [("", rows)]
    if 1 < len(problems) <= MOST_BANDS:
        groups = [(problem, rows[rows["problem"] == problem]) for problem in problems]
    bands = []
    for heading, group in groups:
        series = list(dict.fromkeys(group["series"]))
        size = math.ceil(len(series) / math.ceil(len(series) / MOST_LINES))
        chunks = (series[start : start + size] for start in range(0, len(series), size))
        bands += [(heading, group[group["series"].isin(chunk)]) for chunk in chunks]
    return bands[:MOST_BANDS]


def _legend(looks: Looks, band: pd.DataFrame, dimension: Dimension, headed: bool) -> list[tuple[str, Artist]]:
    first = band.drop_duplicates("series")
    labels = first["series"] if headed else tagged(first)
    unjoined = {} if dimension.has_order else {"linestyle": "none"}
    return [
        (label, canvas.handle(**looks.line(row.variant, row.series, row.ok) | unjoined))
        for label, row in zip(labels, first[["variant", "series", "ok"]].itertuples(), strict=True)
    ]


def _x_axis(axes: Axes, dimension: Dimension, steps: list[int], width: float) -> None:
    values = [dimension.values[step] for step in steps]
    xs = [value[0] for value in values] if dimension.numeric else steps
    labels = ["\n".join(canvas.short(words.value_text(each), 24) for each in value) for value in values]
    canvas.value_axis(axes, xs, labels, dimension.numeric, width)


def _layers_over(variant: str, course: Course, later: list[tuple[str, Course]]) -> int:
    """How many other variants' lines will lie on this one."""
    hiding = {
        other
        for other, top in later
        if all(math.isclose(top.get(x, 0), y, rel_tol=HIDDEN_WITHIN) for x, y in course.items())
    }
    return min(MOST_LAYERS, len(hiding - {variant}))


def _lines(axes: Axes, looks: Looks, rows: pd.DataFrame, dimension: Dimension) -> None:
    axes.grid(axis="y")
    if rows.empty:
        axes.text(0.5, 0.5, "no case ran here", ha="center", color=canvas.GREY, transform=axes.transAxes)
        return
    variants, ok, xs, ys, lows, highs = (
        rows[column].to_numpy() for column in ("variant", "ok", "x", "y", "y_low", "y_high")
    )
    groups, bars = rows.groupby("series", sort=False).indices, []
    courses = [(variants[line[0]], dict(zip(xs[line], ys[line], strict=True))) for line in groups.values()]
    for index, (series, line) in enumerate(groups.items()):
        line = line[xs[line].argsort()]
        look, x = looks.line(variants[line[0]], series, ok[line].all()), xs[line]
        if not dimension.has_order:
            look["linestyle"] = "none"
            x = x + DODGE * ((index + 0.5) / len(groups) - 0.5)
        elif layers := _layers_over(*courses[index], courses[index + 1 :]):
            look |= {"markersize": 4.2 + 2.2 * layers, "linewidth": 1.2 + 1.2 * layers}
        axes.plot(x, ys[line], scalex=False, scaley=False, **look)
        ends = zip(x, lows[line], highs[line], strict=True)
        bars += [(at, low, high, look["color"]) for at, low, high in ends if low > 0]
    if bars:
        at, low, high, colours = zip(*bars, strict=True)
        axes.vlines(at, low, high, colors=colours, linewidth=0.9)
