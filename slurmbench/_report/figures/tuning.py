"""Time against the params that a variant sweeps: curves for one param, heat maps for more."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle

from slurmbench._analysis import tuning, words
from slurmbench._analysis.parts import Part
from slurmbench._analysis.points import is_number, ordered
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing, Looks
from slurmbench._report.figures.measures import titled

MOST_FIGURES = 4  # of each kind
MOST_PANELS = 6
MOST_LABELLED_CELLS = 10  # along a side of a heat map
RING: dict[str, Any] = {"marker": "o", "ls": "none", "ms": 9, "mfc": "none", "mec": canvas.INK, "mew": 0.6}
CELL = (0.52, 0.3)  # inches


def draw(part: Part, looks: Looks) -> Iterator[Drawing]:
    curves: dict[str, list[pd.DataFrame]] = {}
    maps = []
    for _, rows in tuning.settings(part.cases).query("rivals > 0").sort_index().groupby("series", sort=False):
        params = ordered(key for swept in rows["swept"] for key in swept)
        if len(params) == 1:
            curves.setdefault(params[0], []).append(rows)
        else:
            maps.append((rows, params))
    for param, groups in list(curves.items())[:MOST_FIGURES]:
        yield _curves(part, looks, param, groups)
    for rows, params in maps[:MOST_FIGURES]:
        yield _heat_maps(part, rows, params)


def _curves(part: Part, looks: Looks, param: str, groups: list[pd.DataFrame]) -> Drawing:
    """Variants that sweep the same param share a figure, with a panel for each point."""
    caption = (
        f"Median time for each {param}, with 95% intervals. Rings mark the best, and any that tie with it."
    )
    if len(groups) > len(canvas.COLOURS):
        caption += f" The first {len(canvas.COLOURS)} of {len(groups)} variants are drawn."
    rows = pd.concat(groups[: len(canvas.COLOURS)])
    values = ordered(swept.get(param) for swept in rows["swept"])
    numeric = all(map(is_number, values))
    xs = values if numeric else list(range(len(values)))
    rows["x"] = [xs[values.index(swept.get(param))] for swept in rows["swept"]]
    points = canvas.spread(sorted(set(rows["point"])), MOST_PANELS)
    if len(points) < rows["point"].nunique():
        caption += f" {len(points)} of {rows['point'].nunique()} points are drawn."
    columns = 2 if len(points) == 4 else min(3, len(points))
    width, height = {1: (4.0, 2.6), 2: (2.9, 2.3), 3: (2.1, 1.9)}[columns]
    first = rows.drop_duplicates("series")
    title = f"Time against {param}"
    figure = canvas.new_figure(
        titled(part, title),
        columns * width + canvas.width_of([*first["series"], "best or tied"]) + 0.7,
        math.ceil(len(points) / columns) * height,
    )
    unjoined: dict[str, Any] = {} if numeric else {"linestyle": "none"}
    for index, (axes, point) in enumerate(
        zip(canvas.panels(figure, len(points), columns), points, strict=True)
    ):
        here = rows[rows["point"] == point].sort_values("x", kind="stable")
        for series, line in here.groupby("series", sort=False):
            look = looks.line(line["variant"].iloc[0], series) | unjoined
            axes.plot(line["x"].to_numpy(), line["value"].to_numpy(), **look)
            axes.vlines(
                line["x"], line["time_low_ms"], line["time_high_ms"], color=look["color"], linewidth=0.9
            )
        best = here[here["leading"]]
        axes.plot(best["x"], best["value"], clip_on=False, **RING)
        canvas.scale(axes, "y", here[["value", "time_low_ms", "time_high_ms"]], room=0.1)
        canvas.value_axis(
            axes, xs, [canvas.short(words.value_text(v), 24) for v in values], numeric, width - 0.6
        )
        canvas.panel_title(axes, here["where"].iloc[0], width - 0.3)
        axes.grid(axis="y")
        axes.set(xlabel=canvas.short(param, 24), ylabel="" if index % columns else "time (ms)")
    key = [
        (row.series, canvas.handle(**looks.line(row.variant, row.series) | unjoined))
        for row in first.itertuples()
    ]
    canvas.legend(figure, [*key, ("best or tied", canvas.handle(**RING))])
    return Drawing(f"tuning-{param}", title, caption, figure)


def _heat_maps(part: Part, rows: pd.DataFrame, params: list[str]) -> Drawing:
    values = {param: ordered(swept.get(param) for swept in rows["swept"]) for param in params}
    down, across, *rest = sorted(params, key=lambda param: -len(values[param]))
    titles = [
        ", ".join(filter(None, [where, words.assignments({param: swept.get(param) for param in rest})]))
        for where, swept in zip(rows["where"], rows["swept"], strict=True)
    ]
    every = list(dict.fromkeys(titles))
    shown = canvas.spread(every, MOST_PANELS)
    caption = "Cells give the median time in ms. The best at each point, and any that tie with it, are boxed."
    if len(shown) < len(every):
        caption += f" {len(shown)} of {len(every)} panels are drawn."
    rows = rows.assign(panel=titles)
    rows = rows[rows["panel"].isin(shown)]
    sizes = [min(len(values[param]), MOST_LABELLED_CELLS) for param in (across, down)]
    width = max(2.2, 0.6 + sizes[0] * CELL[0] + canvas.width_of(map(words.value_text, values[down])))
    columns = max(1, min(len(shown), int(7.2 // width)))
    series = rows["series"].iloc[0]
    height = math.ceil(len(shown) / columns) * max(1.8, 0.85 + sizes[1] * CELL[1])
    figure = canvas.new_figure(
        titled(part, f"Time (ms) of {canvas.short(series)}"), max(4, columns * width + 0.9), height
    )
    worst = max(1.2, rows["slowdown"].max())  # differences of a few percent should not look stark
    grid = canvas.panels(figure, len(shown), columns)
    for axes, title in zip(grid, shown, strict=True):
        mesh = _heat_map(
            axes, rows[rows["panel"] == title], {key: values[key] for key in (across, down)}, worst, width
        )
        canvas.panel_title(axes, title, width - 0.3)
    bar = figure.colorbar(mesh, ax=grid, label="time over the best (\u00d7)", aspect=9 * height, pad=0.03)
    ticks = np.geomspace(1, worst, 4)
    bar.set_ticks(list(ticks), labels=[words.number(tick) for tick in ticks])
    bar.minorticks_off()
    return Drawing(f"tuning-map-{series}", f"Tuning {series}", caption, figure)


def _heat_map(
    axes: Axes, rows: pd.DataFrame, values: dict[str, list[Any]], worst: float, width: float
) -> Any:
    (across, xs), (down, ys) = values.items()
    cells = np.full((len(ys), len(xs)), np.nan)
    for case in rows.itertuples():
        x, y = xs.index(case.swept.get(across)), ys.index(case.swept.get(down))
        cells[y, x] = case.slowdown
        if case.leading:
            axes.add_patch(Rectangle((x - 0.46, y - 0.44), 0.92, 0.88, fill=False, linewidth=1, zorder=3))
        if max(len(xs), len(ys)) <= MOST_LABELLED_CELLS:
            ink = "white" if case.slowdown > worst**0.45 else "black"
            axes.text(x, y, words.number(case.value), ha="center", va="center", size=7, color=ink)
    edges = [np.arange(len(side) + 1) - 0.5 for side in (xs, ys)]
    mesh = axes.pcolormesh(
        *edges, cells, cmap="cividis_r", norm=LogNorm(1, worst), edgecolors="white", linewidth=0.5
    )
    labels = [canvas.short(words.value_text(value), 24) for value in xs]
    canvas.value_axis(axes, range(len(xs)), labels, False, width - 0.7)
    kept = canvas.spread(range(len(ys)), 2 * MOST_LABELLED_CELLS)
    axes.set_yticks(kept, [canvas.short(words.value_text(ys[index]), 24) for index in kept])
    axes.set(xlabel=canvas.short(across, 24), ylabel=canvas.short(down, 20))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh
