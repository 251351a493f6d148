"""Where the time of a whole job goes."""

from __future__ import annotations

import pandas as pd
from matplotlib.patches import Patch

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import PHASES, Part
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing
from slurmbench._report.figures.measures import titled

MOST_ROWS, MOST_POINTS = 42, 6
# Not the variants' colours, and in steps of lightness that survive printing in grey.
COLOURS = {"alloc_ms": "#cfcfcf", "to_device_ms": "#88CCEE", "kernel_ms": "#1b2a49", "to_host_ms": "#DDAA33"}
LEAST_LABELLED = 7  # percent


def draw(part: Part) -> Drawing | None:
    """Shares, as the totals of a sweep span decades; each total stands beside its bar."""
    best = ranking.fastest_settings(part.cases, "total_ms")
    best = best[best["on_gpu"]]
    if best.empty:
        return None
    every = sorted(set(best["point"]))
    points = canvas.spread(every, max(1, min(MOST_POINTS, MOST_ROWS // (best["series"].nunique() + 1))))
    rows = best[best["point"].isin(points)].sort_values("point", kind="stable")[:MOST_ROWS]
    first = ~rows["point"].duplicated() & (rows["where"] != "")
    rows["row"] = pd.Series(range(len(rows)), rows.index) + first.cumsum()
    lines = int(rows["row"].max()) + 1

    figure = canvas.new_figure(
        titled(part, "Where the time goes"), 5.8 + canvas.width_of(rows["label"]), 0.2 * max(lines, 4) + 0.6
    )
    axes = figure.subplots()
    left = pd.Series(0.0, rows.index)
    for phase, colour in COLOURS.items():
        share = 100 * rows[phase].fillna(0) / rows["total_ms"]
        axes.barh(rows["row"], share, 0.78, left, color=colour)
        for row, start, size in zip(rows["row"], left, share, strict=True):
            if size >= LEAST_LABELLED:
                ink = "white" if phase == "kernel_ms" else "black"
                axes.text(start + size / 2, row, f"{size:.0f}", ha="center", va="center", size=6.5, color=ink)
        left += share
    for row, total in zip(rows["row"], rows["total_ms"], strict=True):
        axes.text(101.5, row, words.duration(total), va="center", size=7)
    for row, where in zip(rows["row"][first], rows["where"][first], strict=True):
        axes.text(0, row - 0.9, canvas.short(where, 60), va="center", size=7.5, weight="bold")
    axes.set_yticks(rows["row"], [canvas.short(label) for label in rows["label"]])
    axes.set(
        xlim=(0, 115),
        ylim=(lines - 0.4, -0.6),
        xticks=range(0, 101, 25),
        xlabel="share of the total time (%)",
    )
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.spines["bottom"].set_bounds(0, 100)
    canvas.legend(figure, [(PHASES[phase], Patch(color=colour)) for phase, colour in COLOURS.items()])

    caption = "The total is beside each bar."
    if rows["to_device_ms"].isna().any():
        caption += " Unified memory has no copy to the device: its pages move during the kernel."
    if len(rows) < len(best):
        caption += f" {len(rows)} of {len(best):,} cases are drawn."
    return Drawing("phases", "Where the time goes", caption, figure)
