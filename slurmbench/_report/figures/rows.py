"""Figures of one point, with a row for each case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slurmbench._analysis import bounds, ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._model.columns import APPROXIMATE
from slurmbench._report.figures import canvas
from slurmbench._report.figures.canvas import Drawing, Looks
from slurmbench._report.figures.measures import Quantity, measures, titled

MOST_ROWS = 40
VISIBLE = 1.02  # a narrower interval would be a speck
ROW = 0.185  # inches


@dataclass(frozen=True)
class Panel:
    label: str
    column: str
    unit: float = 1
    text: Callable[[float], str] = words.number
    share: bool = False


_COUNTER_FIGURES = {
    ("counters", "Occupancy and bandwidth"): [
        Panel("achieved\noccupancy (%)", "achieved_occupancy", 0.01, "{:.0f}".format, True),
        Panel("theoretical\noccupancy (%)", "theoretical_occupancy", 0.01, "{:.0f}".format, True),
        Panel("SM\nefficiency (%)", "sm_efficiency", 0.01, "{:.0f}".format, True),
        Panel("tensor pipe\nbusy (%)", "tensor_utilization", 0.01, "{:.0f}".format, True),
        Panel("DRAM\n(GB/s)", "dram_throughput", 1e9),
    ],
    ("throughputs", "Global and shared memory"): [
        Panel("global loads\n(GB/s)", "gld_throughput", 1e9),
        Panel("global stores\n(GB/s)", "gst_throughput", 1e9),
        Panel("shared loads\n(GB/s)", "shared_load_throughput", 1e9),
        Panel("shared stores\n(GB/s)", "shared_store_throughput", 1e9),
        Panel("load bank\nconflicts (millions)", "shared_load_bank_conflicts", 1e6),
    ],
}


def overview(part: Part, looks: Looks) -> Drawing | None:
    """The first figure: who is fastest at the largest point."""
    point = ranking.common_point(part.cases)
    if point is None:
        return None
    best = part.cases[part.cases["timed"] & (part.cases["point"] == point)]
    if best["series"].nunique() > 1:  # a lone variant's settings are each other's rivals
        best = ranking.fastest_settings(best)
    rows = _arranged(best.assign(y=best["time_ms"], y_low=best["time_low_ms"], y_high=best["time_high_ms"]))
    caption = "Median time of one call, with its 95% interval where that is wide enough to see."
    if part.cases["problem"].nunique() > 1:
        caption += " Each group solves its own problem."
    title = titled(part, "Time", rows["where"].iloc[0])
    drawn = _figure(looks, title, rows, [Panel("time (ms)", "y", text=words.duration)], 3.3)
    return Drawing(
        "overview",
        "Time at the largest point" if len(part.points) > 1 else "Time",
        caption + _cut(best),
        drawn,
    )


def single_point(part: Part, looks: Looks) -> Iterator[Drawing]:
    """Every measure of a run that has no axis to draw it against."""
    for measure in measures(part, every_setting=part.cases["timed"].sum() <= MOST_ROWS):
        if measure.name != "latency" or len(measure.rows) > measure.rows["series"].nunique() > 1:
            yield _of_measure(part, looks, measure)


def _of_measure(part: Part, looks: Looks, measure: Quantity) -> Drawing:
    rows = measure.rows[measure.rows["point"] == ranking.common_point(measure.rows)]
    title = titled(part, measure.title, rows["where"].iloc[0])
    figure = _figure(looks, title, _arranged(rows), [Panel(measure.label, "y")], 3.8)
    return Drawing(measure.name, measure.title, measure.caption + _cut(rows), figure)


def counters(part: Part, looks: Looks) -> Iterator[Drawing]:
    cases = part.cases[part.cases["timed"] & part.cases["on_gpu"]]
    cases = cases[cases["point"] == ranking.common_point(cases)]
    cases = bounds.with_bounds(cases if len(cases) <= MOST_ROWS else ranking.fastest_settings(cases))
    for (name, title), wanted in _COUNTER_FIGURES.items():
        shown = [panel for panel in wanted if (cases[panel.column] > 0).any()]
        if not shown:
            continue
        rows = _arranged(cases.dropna(how="all", subset=[panel.column for panel in shown]))
        caption = "Fastest first. A case's launches are combined, with shares weighted by time."
        if rough := [panel.column for panel in shown if panel.column in APPROXIMATE]:
            caption += f" nvprof and ncu agree only roughly on {words.listing(rough)}."
        if [panel.column for panel in shown] == ["theoretical_occupancy"]:
            title, caption = "Theoretical occupancy", "What each kernel's registers and shared memory allow."
        figure = _figure(
            looks, titled(part, title, rows["where"].iloc[0]), rows, shown, max(1.15, 3.3 / len(shown))
        )
        yield Drawing(name, title, caption + _cut(cases), figure)


def _cut(rows: pd.DataFrame) -> str:
    return f" The fastest {MOST_ROWS} of {len(rows):,} are drawn." if len(rows) > MOST_ROWS else ""


def _arranged(rows: pd.DataFrame) -> pd.DataFrame:
    """Fastest first within each problem, with `row` leaving a line for each problem's heading."""
    order = {problem: index for index, problem in enumerate(ranking.problems(rows))}
    rows = rows.nsmallest(MOST_ROWS, "time_ms")
    rows = rows.iloc[rows["problem"].map(order).argsort(kind="stable")]
    headings = (~rows["problem"].duplicated()).cumsum() if len(order) > 1 else 0
    return rows.assign(row=pd.Series(range(len(rows)), rows.index) + headings)


def _figure(looks: Looks, title: str, rows: pd.DataFrame, shown: Sequence[Panel], width: float) -> Figure:
    headings = rows.drop_duplicates("problem") if rows["problem"].nunique() > 1 else rows.iloc[:0]
    labels = [*rows["label"], *headings["problem"]]
    lines = int(rows["row"].max()) + 1
    margin = canvas.width_of([*rows["label"], *(f"{heading}...." for heading in headings["problem"])])
    figure = canvas.new_figure(title, margin + 0.3 + width * len(shown), ROW * max(lines, 3) + 0.7)
    for index, (axes, panel) in enumerate(
        zip(canvas.panels(figure, len(shown), len(shown)), shown, strict=True)
    ):
        _panel(axes, looks, rows, panel, width)
        axes.set_ylim(lines - 0.3, -0.7)
        axes.tick_params(axis="y", length=0)
        if index:
            axes.set_yticks([])
            continue
        axes.set_yticks([*rows["row"], *(headings["row"] - 1)], [canvas.short(label) for label in labels])
        for heading in axes.get_yticklabels()[len(rows) :]:
            heading.set_fontweight("bold")
    return figure


def _panel(axes: Axes, looks: Looks, rows: pd.DataFrame, panel: Panel, width: float) -> None:
    values = rows[panel.column] / panel.unit
    low, high = (rows[end] if panel.column == "y" else values for end in ("y_low", "y_high"))
    texts = ["" if math.isnan(value) else panel.text(value) for value in values]
    # The share of the panel's width that the numbers need, beyond the longest row.
    needed = min(0.5, (canvas.width_of(texts) + 0.12) / (width - 0.1))
    room = needed / (1 - needed)
    logarithmic = False
    if panel.share:
        axes.set_xlim(0, 100 * (1 + room))
        axes.set_xticks([0, 50, 100])
    elif panel.column == "y":
        logarithmic = canvas.scale(axes, "x", [values, low, high], room)
    else:
        canvas.scale(axes, "x", [values.max()], room, most=4)
    axes.grid(axis="x")
    axes.set_xlabel(panel.label)
    start = axes.get_xlim()[0]
    for case, value, least, most, text in zip(rows.itertuples(), values, low, high, texts, strict=True):
        if not text:
            continue
        colour = looks.colour(case.variant)
        if logarithmic:  # a bar's length would mean nothing
            axes.plot([start, value], [case.row] * 2, color=colour, linewidth=0.6, alpha=0.45)
            axes.plot([value], [case.row], **looks.marker(case.variant, case.ok), markersize=5.5)
        else:
            axes.barh(
                case.row, value, 0.66, color=colour if case.ok else "white", edgecolor=colour, linewidth=0.6
            )
        if most > VISIBLE * least:
            axes.plot([least, most], [case.row] * 2, color=canvas.INK, linewidth=0.8)
        end = most if most > value else value
        axes.annotate(
            text,
            (end, case.row),
            (5 if logarithmic else 3, 0),
            textcoords="offset points",
            va="center",
            size=7,
        )
