"""Charts of one point, with a row for each case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.findings.statement import outcome_of
from slurmbench._analysis.parts import Part
from slurmbench._model.columns import APPROXIMATE
from slurmbench._report.chart import Band, Chart, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import Looks
from slurmbench._report.charts.measures import measures, subject, with_values

MOST_ROWS, MOST_NAMED = 40, 4
SHARE = 0.01
# By the chart's name and title: each panel's label, its column, and the size of its unit.
_COUNTERS = {
    ("counters", "Occupancy and bandwidth"): [
        ("achieved occupancy (%)", "achieved_occupancy", SHARE),
        ("theoretical occupancy (%)", "theoretical_occupancy", SHARE),
        ("SM efficiency (%)", "sm_efficiency", SHARE),
        ("tensor pipe busy (%)", "tensor_utilization", SHARE),
        ("DRAM (GB/s)", "dram_throughput", 1e9),
    ],
    ("throughputs", "Global and shared memory"): [
        ("global loads (GB/s)", "gld_throughput", 1e9),
        ("global stores (GB/s)", "gst_throughput", 1e9),
        ("shared loads (GB/s)", "shared_load_throughput", 1e9),
        ("shared stores (GB/s)", "shared_store_throughput", 1e9),
        ("load bank conflicts (millions)", "shared_load_bank_conflicts", 1e6),
    ],
}


def overview(part: Part, looks: Looks) -> Chart | None:
    """Who is fastest at one point. The page lets the reader choose another."""
    first = part.common_point
    if first is None:
        return None
    cases = part.cases
    if cases.loc[cases["timed"], "series"].nunique() > 1:  # a lone variant's settings are each other's rivals
        shown = cases.loc[part.shown.index]
    else:
        shown = cases[~cases["rejected"] & ~cases["outranked"]]
    at_point: dict[int, list[Any]] = {first: []}
    for row in with_values(shown, shown["time_ms"], 1).sort_values("point", kind="stable").itertuples():
        at_point.setdefault(row.point, []).append(row)
    bands = []
    for point, rows in at_point.items():
        x = scales.of_values("time (ms)", [row.y for row in rows])
        panel = _panel(looks, part, rows, x, words.duration)
        bands.append(Band(part.wheres[point], [panel]))
    caption = "Median time of one call, with its 95% interval where that is wide enough to see."
    if len(part.problems) > 1:
        caption += " Each group solves its own problem."
    return Chart("overview", "Time", subject(part), caption, bands, "rows", why_here(part), choices=True)


def why_here(part: Part) -> str:
    """Says why the variants may not be set side by side at the largest point."""
    sizes, notes = ranking.points_by_size(part.cases), []
    untimed = part.shown[~part.shown["timed"]]
    if part.common_point is not None and sizes[0] != part.common_point:
        reason = _reasons(untimed[untimed["point"] == sizes[0]]) or "fewer variants were measured"
        here, largest = part.wheres[part.common_point], part.wheres[sizes[0]]
        notes.append(f"{here} is not the largest point: at {largest}, {reason}.")
    # Without a time, a point has no known size.
    empty = untimed[~untimed["point"].isin(sizes)]
    if not empty.empty:
        points = empty["point"].nunique()
        where = empty["where"].iloc[0] if points == 1 else f"{points:,} points"
        notes.append(f"No case has a time at {where}: {_reasons(empty)}.")
    return " ".join(notes)


def _reasons(untimed: pd.DataFrame) -> str:
    reasons = []
    for status, rows in untimed.groupby("status", sort=False):
        names = list(dict.fromkeys(rows["series"]))
        who = words.listing(names) if len(names) <= MOST_NAMED else f"{len(names)} variants"
        reasons.append(f"{who} {outcome_of(status)}")
    return "; ".join(reasons)


def single_point(part: Part, looks: Looks) -> Iterator[Chart]:
    """Every measure of a run that has no axis to draw it against."""
    for measure in measures(part, every_setting=part.cases["timed"].sum() <= MOST_ROWS):
        if measure.name != "latency" or len(measure.rows) > measure.rows["series"].nunique() > 1:
            first = ranking.common_point(measure.rows)
            x = scales.of_values(measure.label, measure.rows["y"])
            bands = [
                Band(part.wheres[point], [_panel(looks, part, list(rows.itertuples()), x, words.number)])
                for point, rows in sorted(measure.rows.groupby("point"), key=lambda pair: pair[0] != first)
            ]
            yield Chart(
                measure.name, measure.title, subject(part), measure.caption, bands, "rows", choices=True
            )


def counters(part: Part, looks: Looks) -> Iterator[Chart]:
    cases = part.cases[part.cases["timed"] & part.cases["on_gpu"]]
    point = ranking.common_point(cases)
    if point is None:
        return
    cases = cases[cases["point"] == point]
    cases = cases if len(cases) <= MOST_ROWS else ranking.fastest_settings(cases)
    counted = cases["dram_read_throughput"] + cases["dram_write_throughput"]
    derived = (cases["dram_read_bytes"] + cases["dram_write_bytes"]) / cases["time_ms"] * 1e3
    cases = cases.assign(dram_throughput=counted.fillna(derived))
    for (name, title), wanted in _COUNTERS.items():
        shown = [panel for panel in wanted if (cases[panel[1]] > 0).any()]
        columns = [column for _, column, _ in shown]
        if not shown:
            continue
        rows = cases.dropna(how="all", subset=columns)
        caption = "Fastest first. A case's launches are combined, with shares weighted by time."
        if rough := [column for column in columns if column in APPROXIMATE]:
            caption += f" nvprof and ncu agree only roughly on {words.listing(rough)}."
        if columns == ["theoretical_occupancy"]:
            title, caption = "Theoretical occupancy", "What each kernel's registers and shared memory allow."
        band = Band("", [_counter(looks, part, rows, *panel) for panel in shown])
        yield Chart(name, title, subject(part, part.wheres[point]), caption, [band], "rows", why_here(part))


def _counter(looks: Looks, part: Part, cases: pd.DataFrame, label: str, column: str, unit: float) -> Panel:
    rows = list(with_values(cases, cases[column] / unit).itertuples())
    if unit == SHARE:
        return _panel(looks, part, rows, Scale(label, limits=(0, 100)), "{:.0f}".format)
    return _panel(looks, part, rows, Scale(label), words.number)


def _panel(looks: Looks, part: Part, rows: Sequence[Any], x: Scale, text: Callable[[float], str]) -> Panel:
    """Fastest first within each problem. `rows` are cases `with_values`, as named tuples."""
    kept = sorted(rows, key=lambda row: row.time_ms if row.timed else math.inf)[:MOST_ROWS]
    labels: list[str] = []
    headings, traces, remarks = [], [], []
    for problem in part.problems:
        own = [row for row in kept if row.problem == problem]
        if own and len(part.problems) > 1:
            headings.append(len(labels))
            labels.append(problem)
        for row in own:
            if not row.timed:
                remarks.append((len(labels), str(row.status)))
            elif not math.isnan(row.y):
                look = replace(looks.of(row.series, checked=row.ok), weight=1)
                place = [len(labels)]
                traces.append(
                    Trace(row.series, look, [row.y], place, [row.y_low], [row.y_high], [text(row.y)])
                )
            labels.append(row.label)
    title = f"The fastest {MOST_ROWS} of {len(rows):,}" if len(rows) > MOST_ROWS else ""
    return Panel(title, x, scales.of_names("", labels, headings), traces, remarks=remarks)
