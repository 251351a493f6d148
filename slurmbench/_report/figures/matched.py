"""The same cases in several runs, or on several GPUs."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing, Looks

MOST_ROWS, MOST_PANELS = 40, 3


def draw(parts: Sequence[Part], looks: Looks, table: pd.DataFrame) -> Drawing | None:
    """A panel for each part after the first, a row for each variant, a marker for each case."""
    others = [index for index in range(1, len(parts)) if table[f"speedup_{index}"].notna().any()][
        :MOST_PANELS
    ]
    if not others:
        return None
    columns = [f"speedup_{index}" for index in others]
    table = table.dropna(how="all", subset=columns)
    variants = list(dict.fromkeys(table["variant"]))[:MOST_ROWS]
    width = 4.6 if len(others) == 1 else 6.2 / len(others)
    title = f"Speedup over {canvas.short(parts[0].name, 60)}"
    figure = canvas.new_figure(
        title, canvas.width_of(variants) + 0.4 + width * len(others), 0.21 * max(3, len(variants)) + 0.9
    )
    low, high = min(1, table[columns].min(axis=None)), max(1, table[columns].max(axis=None))
    for axes, index in zip(canvas.panels(figure, len(others), len(others), sharey=True), others, strict=True):
        for row, variant in enumerate(variants):
            speedups = table.loc[table["variant"] == variant, f"speedup_{index}"].dropna()
            if not speedups.empty:
                axes.plot(
                    speedups.to_numpy(), [row] * len(speedups), **looks.marker(variant), ls="none", alpha=0.6
                )
                axes.plot(
                    [ranking.geometric_mean(speedups)] * 2, [row - 0.38, row + 0.38], color=canvas.INK, lw=1
                )
        if high / low >= 4:
            canvas.log_scale(axes, "x", low / 1.2, high * 1.2, 5)
        else:
            margin = max(0.02, 0.06 * (high - low))
            axes.set_xlim(low - margin, high + margin)
            axes.locator_params(axis="x", nbins=4)
        axes.axvline(1, color=canvas.GREY, linewidth=0.6, zorder=1)
        axes.set_yticks(range(len(variants)), [canvas.short(variant) for variant in variants])
        axes.set(ylim=(len(variants) - 0.4, -0.6), xlabel=f"speedup ({words.TIMES})")
        axes.grid(axis="x")
        canvas.panel_title(axes, parts[index].name, width)
    caption = "A marker for each case that is ok in both, and a bar at each variant's geometric mean."
    return Drawing("matched", title, caption, figure)
