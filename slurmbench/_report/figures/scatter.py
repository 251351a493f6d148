"""The roofline, and error against speed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slurmbench._analysis import bounds, ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing, Looks
from slurmbench._report.figures.measures import tagged, titled

MOST_SERIES = 30
LEGEND_LINE = 0.15  # inches
# A variant's series share its colour and marker, so here they differ in size.
SIZES = (5, 6.5, 8, 9.5, 11)


def rooflines(part: Part, looks: Looks) -> Iterator[Drawing]:
    best = bounds.with_bounds(ranking.fastest_settings(part.cases))
    best = best[(best["tflops"] > 0) & (best["peak_flops"] > 0) & (best["peak_bytes"] > 0)]
    for device, rows in best.groupby("device", sort=False):
        measured = 2 * (rows["dram_bytes"] > 0).sum() > len(rows)
        traffic = rows["dram_bytes" if measured else "byte_count"]
        rows = rows.assign(x=rows["flop_count"] / traffic, y=rows["tflops"])[traffic > 0]
        if rows.empty:
            continue
        bandwidth = rows["peak_bytes"].median() / 1e12
        peaks = (rows.groupby("peak_dtype")["peak_flops"].median() / 1e12).sort_values(ascending=False)
        left = min(rows["x"].min(), peaks.min() / bandwidth / 3) / 1.5
        right = max(rows["x"].max(), peaks.max() / bandwidth * 2) * 1.5
        roofs: list[tuple[str, Artist]] = []
        figure, axes = _figure(f"Roofline, on {device}", rows, len(peaks) + 1)
        for index, (dtype, peak) in enumerate(peaks.items()):
            look = {
                "color": canvas.INK,
                "linewidth": 0.9,
                "linestyle": canvas.DASHES[index % len(canvas.DASHES)],
            }
            (roof,) = axes.plot([peak / bandwidth, right], [peak, peak], **look)
            roofs.append((f"{dtype} peak, {words.number(peak)} TFLOP/s", roof))
        ridge = peaks.max() / bandwidth
        (slope,) = axes.plot([left, ridge], [left * bandwidth, peaks.max()], color="#a8a8a8", linewidth=2.2)
        roofs.append((f"memory, {words.number(bandwidth * 1e3)} GB/s", slope))
        canvas.log_scale(axes, "x", left, right)
        canvas.log_scale(
            axes, "y", min(rows["y"].min(), left * bandwidth) / 1.6, max(peaks.max(), rows["y"].max()) * 1.6
        )
        source = "of DRAM traffic" if measured else "of inputs and outputs"
        axes.set(xlabel=f"arithmetic intensity (FLOP per byte {source})", ylabel="TFLOP/s")
        caption = (
            "A marker for each variant at each point. The ceilings were measured on this device in this run."
        )
        if not measured:
            caption += (
                " Without counters, intensity assumes the least traffic; the true figure lies further left."
            )
        if not rows["peak_holds"].all():
            caption += " The compute ceiling may be too low here; see the warnings."
        caption += _markers(figure, axes, looks, rows, roofs)
        name = "roofline" if rows["on_gpu"].any() or not best["on_gpu"].any() else "roofline-cpu"
        yield Drawing(name, f"Roofline of {device}", caption, figure)


def error_against_speed(part: Part, looks: Looks) -> Drawing | None:
    best = ranking.fastest_settings(part.cases[part.cases["ok"]])
    best = best[best["point"] == ranking.common_point(best)]
    rows = best.assign(
        x=best["time_ms"], y=best["approx_error"].fillna(best["rel_error"].where(best["change"] == ""))
    )
    exact, rows = rows[rows["y"] == 0], rows[rows["y"] > 0]
    if len(rows) < 2:
        return None
    figure, axes = _figure(titled(part, "Error against time", rows["where"].iloc[0]), rows, 1)
    by_time = rows.sort_values(["x", "y"])
    front = by_time[by_time["y"] < by_time["y"].cummin().shift(fill_value=np.inf)]
    key: list[tuple[str, Artist]] = []
    if len(front) > 1:
        (steps,) = axes.step(
            front["x"], front["y"], where="post", color=canvas.GREY, linewidth=0.6, linestyle=":"
        )
        key.append(("least error for the time", steps))
    canvas.scale(axes, "x", rows["x"])
    span = rows["y"].max() / rows["y"].min()
    reach = max(1.5, span**0.06, (10 / span) ** 0.5)  # a decade at least, or rounding would look like a gap
    canvas.log_scale(axes, "y", rows["y"].min() / reach, rows["y"].max() * reach)
    axes.set(xlabel="time (ms)", ylabel="approx_error (relative L2 norm)")
    caption = (
        "Distance from the float64 answer to the grid's own problem: rounding, plus what any override costs."
    )
    if not exact.empty:
        caption += f" Exact, and so not drawn: {words.listing(exact['series'])}."
    caption += _markers(figure, axes, looks, rows, key)
    return Drawing("error", "Error against time", caption, figure)


def _figure(title: str, rows: pd.DataFrame, more_entries: int) -> tuple[Figure, Axes]:
    entries = min(rows["series"].nunique(), MOST_SERIES) + more_entries
    width = 4.9 + max(1.6, canvas.width_of(tagged(rows.drop_duplicates("series"))))
    figure = canvas.new_figure(title, width, max(3.0, LEGEND_LINE * entries + 0.6))
    axes = figure.subplots()
    axes.grid()
    return figure, axes


def _markers(
    figure: Figure, axes: Axes, looks: Looks, rows: pd.DataFrame, more: list[tuple[str, Artist]]
) -> str:
    """Draws the cases and the legend, and returns what to add to the caption."""
    key: list[tuple[str, Artist]] = []
    seen: list[str] = []
    for _, group in ranking.of_fastest_series(rows, MOST_SERIES).groupby("series", sort=False):
        variant = group["variant"].iloc[0]
        size = SIZES[seen.count(variant) % len(SIZES)] * (1 if len(group) == 1 else 0.8)
        seen.append(variant)
        look: dict[str, Any] = looks.marker(variant, group["ok"].all()) | {
            "markersize": size,
            "linestyle": "none",
            "alpha": 0.85,
        }
        key.append((tagged(group[:1])[0], axes.plot(group["x"].to_numpy(), group["y"].to_numpy(), **look)[0]))
    canvas.legend(figure, key + more)
    count = rows["series"].nunique()
    return f" The fastest {MOST_SERIES} of {count} variants are drawn." if count > MOST_SERIES else ""
