"""Tables with a row for each point and a column for each variant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._report.table import Column, Table
from slurmbench._report.tables.columns import (
    DIGITS,
    MARKS,
    TIME_DIGITS,
    across_problems,
    for_filters,
    of_axes,
    time_cells,
)

_SUSTAINED = [
    ("sustained_ms", "sustained", "Sustained time", "ms"),
    ("energy_j", "energy", "Energy of a call", "J"),
]


def side_by_side(part: Part) -> Iterator[Table]:
    if len(part.points) == 1:
        return
    cases, shown = part.cases, part.shown.join(part.standings["outcome"])
    best = " Each variant is at its best params." if (cases["setting"] != "").any() else ""
    caption = f"Median time of one call.{best} {MARKS}"
    yield _table(part, shown, "time_ms", Table("time", "Time (ms)", caption, [], unit="ms"))
    if (cases["on_gpu"] & cases["total_ms"].notna()).any():
        totals = ranking.one_for_each(cases, ranking.fastest_settings(cases, "total_ms"))
        totals = totals.join(ranking.standings(cases, "total_ms")["outcome"])
        caption = f"Allocation, copies both ways and the kernel.{best} {MARKS}"
        yield _table(
            part, totals, "total_ms", Table("total", "Time with copies (ms)", caption, [], unit="ms")
        )
    if cases.loc[cases["variant"] != part.baseline, "speedup"].notna().any():
        caption = f"The baseline's time over the variant's.{best} {MARKS}{across_problems(part)}"
        yield _table(
            part,
            shown,
            "speedup",
            Table(
                "speedup", f"Speedup over {part.baseline}", caption, [], unit=f"speedup over {part.baseline}"
            ),
        )
    if cases["tflops"].notna().any():
        caption = f"Each variant's own problem is counted.{best} {MARKS}"
        yield _table(part, shown, "tflops", Table("tflops", "TFLOP/s", caption, [], unit="TFLOP/s"))
    for column, name, title, unit in _SUSTAINED:
        if column in part.cost_standings:
            own = part.shown.join(part.cost_standings[column]["outcome"])
            caption = (
                f"While calls run back to back.{best} Bold is the least of its problem, and = marks a tie."
            )
            yield _table(part, own, column, Table(name, f"{title} ({unit})", caption, [], unit=unit))


def _table(part: Part, shown: pd.DataFrame, column: str, empty: Table) -> Table:
    """Fills the empty table from one column of the cases, of which each series has one at a point."""
    points, columns = range(len(part.points)), []
    digits = TIME_DIGITS if empty.unit == "ms" else DIGITS
    measure = f"{empty.name} ({words.TIMES if column == 'speedup' else empty.unit})"
    needed = ["point", "problem", "series", "status", "outcome", "override", "flags", "time_ms"]
    shown = shown[list(dict.fromkeys([*needed, "rel_error", "approx_error", column]))]
    lines = list(dict.fromkeys(zip(shown["problem"], shown["series"], strict=True)))
    # Every series gets a row at every point, so that each one's cells are a slice of these.
    keys = ["problem", "series", "point"]
    places = pd.DataFrame([(*line, point) for line in lines for point in points], columns=keys)
    rows = places.merge(shown, how="left", on=keys)
    (cells, marks), unshown = time_cells(rows, column), for_filters(part, rows)
    for index, (problem, series) in enumerate(lines):
        own = slice(index * len(points), (index + 1) * len(points))
        columns.append(
            Column(
                series,
                cells[own],
                digits,
                group=problem if len(part.problems) > 1 else "",
                marks={point: marks[own.start + point] for point in points if own.start + point in marks},
                measure=measure,
                unshown=[replace(each, cells=each.cells[own]) for each in unshown],
            )
        )
    columns.sort(key=lambda each: part.problems.index(each.group) if each.group else 0)
    return replace(empty, columns=[*of_axes(part, points), *columns], keys=len(part.points.columns))
