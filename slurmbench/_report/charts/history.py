"""Time by commit within one run, and by date over many."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import pandas as pd

from slurmbench._analysis import matching, words
from slurmbench._analysis.parts import Part
from slurmbench._analysis.revisions import MOVED
from slurmbench._report.chart import COLOURS, Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import MARKERS, Looks
from slurmbench._report.charts.measures import subject
from slurmbench._report.charts.params import RING

LOG_SPAN = 3
MOST_LINES = 2 * len(COLOURS)
MOST_NOTED = 6  # commits, in the figure itself; the findings have all


def by_commit(part: Part) -> Iterator[Chart]:
    if part.history is None:
        return
    for series, rows in part.history.with_steps().groupby("series", sort=False):
        if not rows["timed"].any():
            continue
        listed = part.revisions(rows["variant"].iloc[0])
        commits = {words.clean(each.name): words.commit(each.name, each.subject) for each in listed}
        rows = rows.assign(x=rows["revision"].map({name: index for index, name in enumerate(commits)}))
        rows = rows.assign(commit=rows["revision"].map(commits), step=rows["verdict"].isin(MOVED))
        lines, bands = _lines(rows[rows["timed"]]), []
        for start in range(0, len(lines), len(COLOURS)):
            some = lines[start : start + len(COLOURS)]
            traces = [
                _line(name or series, Look(COLOURS[index], MARKERS[index], "solid"), line)
                for index, (name, line) in enumerate(some)
            ]
            own = pd.concat([line for _, line in some]).drop_duplicates("row")
            if own["step"].any():
                traces.append(replace(_line("a step", RING, own[own["step"]]), low=(), high=()))
            bands.append(Band("", [Panel("", scales.of_names("revision", commits), _time_axis(own), traces)]))
        caption = (
            "Median time at each revision, oldest first. A ring marks a real change from the one before."
        )
        title = f"Time of {series} by commit"
        yield Chart(
            f"revisions-{series}", title, subject(part), caption, bands, note=_news(rows), series=[series]
        )


def _lines(timed: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A line for each setting at each point. Of too many, those that were ever the best or made a step."""
    lines = (timed["best"] | timed["step"]).groupby([timed["point"], timed["setting"]])
    followed = lines.transform("any") | (lines.ngroups <= MOST_LINES)
    return [
        ("; ".join(filter(None, [line["where"].iloc[0], setting])), line)
        for (_, setting), line in timed[followed].groupby(["point", "setting"], sort=False)
    ]


def _time_axis(rows: pd.DataFrame) -> Scale:
    """A time axis that does not start at zero, so that a step of a few percent can be seen."""
    return Scale(
        "time (ms)", bool(rows["time_ms"].max() >= LOG_SPAN * rows["time_ms"].min()), from_zero=False
    )


def _line(name: str, look: Look, rows: pd.DataFrame) -> Trace:
    x, y, low, high = (rows[column].tolist() for column in ("x", "time_ms", "time_low_ms", "time_high_ms"))
    return Trace(name, look, x, y, low, high, notes=rows["commit"].tolist())


def _news(rows: pd.DataFrame) -> str:
    rows, untimed = rows.sort_values("x"), rows[~rows["timed"]].sort_values("x")
    lists = {
        "Steps": list(dict.fromkeys(rows.loc[rows["step"], "commit"])),
        "Without a time": [
            f"{revision} ({', '.join(dict.fromkeys(own['status']))})"
            for revision, own in untimed.groupby("revision", sort=False)
        ],
        "Not judged": list(dict.fromkeys(rows.loc[rows["timed"] & rows["unjudged"].eq(True), "revision"])),
    }
    return " ".join(
        f"{title}: {', '.join(items)}."
        if len(items) <= MOST_NOTED
        else f"{title}: at {len(items)} revisions."
        for title, items in lists.items()
        if items
    )


def by_date(parts: Sequence[Part], looks: Looks) -> Iterator[Chart]:
    """For the runs that share a name: a line for each variant, at the point that the reader chooses."""
    for name, dated in matching.by_date(parts).items():
        runs = [part for _, part in dated]
        sides = matching.keyed(runs, [part.best[part.best["ok"]] for part in runs])
        columns = ["point", "where", "series", "time_ms", "time_low_ms", "time_high_ms", "flop_count"]
        rows = pd.concat(
            side[columns].assign(x=index, commit=_run_text(part))
            for index, (side, part) in enumerate(zip(sides, runs, strict=True))
        )
        if rows.empty:
            continue
        x = scales.of_names("date of the run (UTC)", _dates([date for date, _ in dated]))
        # The fullest point is first, and of those the largest.
        points = sorted(
            (own for _, own in rows.groupby("point")),
            key=lambda own: (-len(own), -own["flop_count"].fillna(0).max(), -own["time_ms"].min()),
        )
        bands = []
        for own in points:
            traces = [
                _line(series, looks.of(series, joined=True), line)
                for series, line in own.groupby("series", sort=False)
            ]
            bands.append(
                Band(
                    own["where"].iloc[0],
                    [Panel("", x, _time_axis(own), traces)],
                )
            )
        devices = list(dict.fromkeys(part.devices for part in runs if part.devices))
        note = "The runs were not all on the same model of device." if len(devices) > 1 else ""
        caption = "Each variant's best time in each run. A change may be the node's or the day's."
        yield Chart(
            f"dates-{name}",
            f"Time of {name} by date",
            ", ".join(devices),
            caption,
            bands,
            note=note,
            choices=True,
        )


def _run_text(part: Part) -> str:
    commit = words.clean(part.manifest.git_commit)
    return f"{part.name}, at commit {commit}" if commit else part.name


def _dates(dates: list[datetime]) -> list[str]:
    """The runs' dates, with as much of the time of day as is needed to tell them apart."""
    for form in ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"):
        texts = [date.strftime(form) for date in dates]
        if len(set(texts)) == len(texts):
            break
    return texts
