"""How a search went, which params mattered, and what one setting for all points would cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from slurmbench._analysis import tuning, words
from slurmbench._analysis.parts import Part
from slurmbench._report.chart import GREY, Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import Looks
from slurmbench._report.charts.measures import subject
from slurmbench._report.charts.params import RING

MOST_POINTS = 40  # in the rows of one chart
FAR_BEHIND = 2  # times the first ok trial: slower ones would flatten the rest


def charts(part: Part, looks: Looks) -> Iterator[Chart]:
    trials = tuning.progress(part.cases).join(part.settings["leading"])
    for series, rows in trials.groupby("series", sort=False):
        if rows["ok"].any():
            yield _progress(part, looks, series, rows)
    for series, rows in part.settings[part.settings["rivals"] > 0].sort_index().groupby("series", sort=False):
        if len(tuning.swept_params(rows)) > 1:
            yield _effects(part, looks, series, rows)
        if rows["point"].nunique() > 1 and (shared := tuning.shared_setting(rows)):
            yield _one_for_all(part, looks, series, rows[rows["setting"] == shared.setting])


def _progress(part: Part, looks: Looks, series: str, trials: pd.DataFrame) -> Chart:
    panels = []
    for point, rows in trials[
        ["point", "trial", "so_far", "time_ms", "setting", "ok", "leading", "rejected"]
    ].groupby("point"):
        ok, found = rows[rows["ok"]], rows[rows["so_far"].notna()]
        behind = ok["time_ms"] > FAR_BEHIND * found["so_far"].max()
        ok = ok[~behind]
        best = ok[ok["leading"].eq(True)]
        # Each time holds until the next trial, which makes steps.
        xs, ys = found["trial"].repeat(2).tolist()[1:], found["so_far"].repeat(2).tolist()[:-1]
        traces = [
            _marks("a trial", Look(GREY, "circle", weight=0.6), ok),
            Trace("best so far", replace(looks.of(series, joined=True), marker=""), xs, ys),
            _marks("best or tied", RING, best),
        ]
        failed = f"{rows['rejected'].sum()} of {len(rows)} trials failed" if rows["rejected"].any() else ""
        slow = f"{words.count(int(behind.sum()), 'much slower trial')} not drawn" if behind.any() else ""
        title = "; ".join(filter(None, [part.wheres[point], failed, slow]))
        x = Scale("trial", whole=True, limits=(0, max(5, 1.04 * rows["trial"].max())))
        panels.append(
            Panel(title, x, scales.of_values("time (ms)", ok["time_ms"]), traces if len(ok) else ())
        )
    caption = (
        "The time of each ok setting, in the order tried. Rings mark the winner, and any that tie with it."
    )
    title = f"Best time of {series} against trials"
    return Chart(f"search-{series}", title, subject(part), caption, [Band("", panels)], series=[series])


def _marks(name: str, look: Look, rows: pd.DataFrame) -> Trace:
    return Trace(name, look, rows["trial"].tolist(), rows["time_ms"].tolist(), notes=rows["setting"].tolist())


def _effects(part: Part, looks: Looks, series: str, rows: pd.DataFrame) -> Chart:
    effects = tuning.effects(rows)
    traces = [
        _bar(series, replace(looks.of(series), hollow=not clear), row, effect)
        for row, (effect, clear) in enumerate(zip(effects["effect"], effects["clear"], strict=True))
    ]
    x, y = (
        _added("time added by its worst value (%)", effects["effect"]),
        scales.of_names("", map(words.clean, effects["param"])),
    )
    caption = "From each param's best value to its worst, by a fit of log time to all the params at once."
    note = (
        ""
        if effects["clear"].all()
        else "A hollow bar does not stand out from what the fit leaves unexplained."
    )
    bands, title = [Band("", [Panel("", x, y, traces)])], f"Which params of {series} matter"
    return Chart(f"params-{series}", title, subject(part), caption, bands, "rows", note, series=[series])


def _one_for_all(part: Part, looks: Looks, series: str, rows: pd.DataFrame) -> Chart:
    """The chart of what one setting costs at each point. `rows` are that setting's cases."""
    shown = rows.nlargest(MOST_POINTS, "slowdown").sort_values("point")
    traces = [_bar(series, looks.of(series), row, slowdown) for row, slowdown in enumerate(shown["slowdown"])]
    x, y = (
        _added("time added to the best at that point (%)", shown["slowdown"]),
        scales.of_names("", shown["where"]),
    )
    caption = "The setting that does best over all the points, against the best for each."
    note = (
        f"The costliest {MOST_POINTS} of {len(rows):,} points are drawn." if len(rows) > MOST_POINTS else ""
    )
    bands, title = (
        [Band("", [Panel(rows["setting"].iloc[0], x, y, traces)])],
        f"One setting of {series} for all points",
    )
    return Chart(f"one-setting-{series}", title, subject(part), caption, bands, "rows", note, series=[series])


def _added(label: str, factors: pd.Series) -> Scale:
    """An axis of added time. It reaches at least 5%, so that a tiny cost does not fill the chart."""
    return Scale(label, limits=(0, max(5, 105 * (factors.max() - 1))))


def _bar(name: str, look: Look, row: int, factor: float) -> Trace:
    return Trace(name, look, [100 * (factor - 1)], [row], texts=[words.factor(factor)])
