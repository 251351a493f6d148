"""Time against the params that a variant sweeps: curves for one param, heat maps for more."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from slurmbench._analysis import tuning, words
from slurmbench._analysis.parts import Part
from slurmbench._analysis.points import is_number, ordered
from slurmbench._model.status import FAILURES, Status
from slurmbench._report.chart import COLOURS, Band, Chart, HeatCell, Look, Panel, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import Looks
from slurmbench._report.charts.measures import subject

RING = Look(marker="circle", hollow=True, weight=2.2)
LEAST_DARKEST = 1.2  # differences of a few percent should not look stark
FAILED_MARK = "\N{DAGGER}"
_SHORT: dict[str, str] = {
    Status.INCORRECT: "wrong",
    Status.BUILD_FAILED: "no build",
    Status.OUT_OF_MEMORY: "memory",
}
_COLUMNS = [
    "point",
    "series",
    "swept",
    "setting",
    "status",
    "ok",
    "time_ms",
    "time_low_ms",
    "time_high_ms",
    "rejected",
]


def charts(part: Part, looks: Looks) -> Iterator[Chart]:
    # Settings without a time stay in, so that a wrong one is not taken for one that was never tried.
    swept = part.cases.loc[part.cases["setting"] != "", _COLUMNS].join(part.settings[["slowdown", "leading"]])
    by_param: dict[str, list[pd.DataFrame]] = {}
    for _, rows in swept.groupby("series", sort=False):
        params = tuning.swept_params(rows)
        if not rows["ok"].any() or not rows["point"].duplicated().any():
            continue
        if len(params) == 1:
            by_param.setdefault(params[0], []).append(rows)
        else:
            yield _heat_maps(part, rows, params)
    for param, groups in by_param.items():
        yield _curves(part, looks, param, groups)


def _curves(part: Part, looks: Looks, param: str, groups: list[pd.DataFrame]) -> Chart:
    """Variants that sweep the same param share a chart, with a panel for each point."""
    bands = []
    for start in range(0, len(groups), len(COLOURS)):
        rows = pd.concat(groups[start : start + len(COLOURS)])
        at_point = _by_point(rows)
        bands.append(
            Band("", [_curve(looks, part.wheres[point], param, at_point[point]) for point in at_point])
        )
    caption = (
        f"Median time for each {param}, with 95% intervals. Rings mark the best, and any that tie with it."
    )
    series = [rows["series"].iloc[0] for rows in groups]
    return Chart(
        f"tuning-{param}", f"Time against {words.clean(param)}", subject(part), caption, bands, series=series
    )


def _by_point(rows: pd.DataFrame) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for row in rows.itertuples(False):
        found.setdefault(row.point, []).append(row)
    return dict(sorted(found.items()))


def _curve(looks: Looks, where: str, param: str, rows: Sequence[Any]) -> Panel:
    values = ordered(row.swept.get(param) for row in rows)
    numeric, texts = all(map(is_number, values)), list(map(words.value_text, values))
    place = dict(zip(values, values if numeric else range(len(values)), strict=True))
    label = words.clean(param)
    x = (
        scales.of_sizes(label, list(zip(values, texts, strict=True)))
        if numeric
        else scales.of_names(label, texts)
    )
    ok = sorted((row for row in rows if row.ok), key=lambda row: place[row.swept.get(param)])

    def trace(name: str, look: Look, own: list[Any]) -> Trace:
        xs = [place[row.swept.get(param)] for row in own]
        ys, lows, highs = zip(*((row.time_ms, row.time_low_ms, row.time_high_ms) for row in own), strict=True)
        return (
            Trace(name, look, xs, ys, guide=True) if look is RING else Trace(name, look, xs, ys, lows, highs)
        )

    traces = [
        trace(series, looks.of(series, joined=numeric), [row for row in ok if row.series == series])
        for series in dict.fromkeys(row.series for row in rows if row.ok)
    ]
    traces += [trace("best or tied", RING, [row for row in ok if row.leading])] if ok else []
    missing: dict[tuple[str, str], list[str]] = {}
    for row in (row for row in rows if not row.ok and not row.rejected):
        missing.setdefault((row.series, row.status), []).append(words.value_text(row.swept.get(param)))
    remarks = [
        f"{series} is {status} at {label}={', '.join(own)}" for (series, status), own in missing.items()
    ]
    rejected = sum(row.rejected for row in rows)
    remarks += [f"{words.count(rejected, 'trial')} failed"] if rejected else []
    y = scales.of_values("time (ms)", [row.time_ms for row in ok])
    return Panel("; ".join(filter(None, [where, *remarks])), x, y, traces)


def _heat_maps(part: Part, rows: pd.DataFrame, params: list[str]) -> Chart:
    """Two params span the map. Each cell has the best setting of the others, so the very best is there."""
    values = {param: ordered(swept.get(param) for swept in rows["swept"]) for param in params}
    down, across, *rest = sorted(params, key=lambda param: -len(values[param]))
    x, y = (
        scales.of_names(words.clean(each), map(words.value_text, values[each])) for each in (across, down)
    )
    darkest = max(LEAST_DARKEST, rows["slowdown"].max())
    panels = []
    for point, own in _by_point(rows).items():
        cells: dict[tuple[int, int], list[Any]] = {}
        for row in own:
            key = values[across].index(row.swept.get(across)), values[down].index(row.swept.get(down))
            cells.setdefault(key, []).append(row)
        best = min(own, key=_merit)
        title = "; ".join(
            filter(None, [part.wheres[point], f"best: {best.setting}" if best.ok and rest else ""])
        )
        panels.append(Panel(title, x, y, cells=[_cell(*key, tried, darkest) for key, tried in cells.items()]))
    caption = (
        f"Median time in ms; the darkest shade is {words.factor(darkest)} the best time at that point. "
        "The best, and any that tie with it, are boxed. An empty cell was not tried."
    )
    note = f"Each cell has its best {words.listing(map(words.clean, rest))}." if rest else ""
    if any(cell.text.endswith(FAILED_MARK) for panel in panels for cell in panel.cells):
        note += f" {FAILED_MARK} Another setting in this cell failed."
    series = rows["series"].iloc[0]
    bands = [Band("", panels)]
    title = f"Time (ms) of {series} by its params"
    return Chart(f"tuning-map-{series}", title, subject(part), caption, bands, "map", note, series=[series])


def _merit(row: Any) -> tuple[bool, bool, float]:
    return (False, not row.leading, row.time_ms) if row.ok else (True, row.status not in FAILURES, 0)


def _cell(x: int, y: int, tried: list[Any], darkest: float) -> HeatCell:
    best = min(tried, key=_merit)
    if not best.ok:
        return HeatCell(x, y, _SHORT.get(best.status, best.status), f"{best.setting}: {best.status}", None)
    failed = [row.status for row in tried if row.status in FAILURES]
    note = f"{best.setting}: {words.duration(best.time_ms)}, {words.factor(best.slowdown)} the best"
    note += f"; {len(failed)} more here: {words.listing(dict.fromkeys(failed))}" if failed else ""
    text = words.number(best.time_ms) + (FAILED_MARK if failed else "")
    return HeatCell(x, y, text, note, math.log(best.slowdown) / math.log(darkest), bool(best.leading))
