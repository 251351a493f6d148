"""The table with a row for each variant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from slurmbench._analysis import ranking
from slurmbench._analysis.parts import Part
from slurmbench._report.table import Column, Table, filled
from slurmbench._report.tables.columns import (
    MARKS,
    MIB,
    TIME_DIGITS,
    across_problems,
    for_filters,
    of_errors,
    of_numbers,
    of_problem,
    of_sustained_load,
    time_cells,
)


def summary(part: Part, limits: Mapping[str, str]) -> Table:
    """The table with a row for each variant. `limits` is from `main_limits`."""
    if len(part.points) == 1:
        return _ranking(part, limits)
    rows = ranking.summary(part.cases, part.standings)
    best = part.best
    largest = best[best["point"] == part.common_point]
    bound = {(row.problem, row.series): limits.get(row.case_id) for row in largest.itertuples()}
    keys = of_problem(part, rows)
    columns = [
        *keys,
        Column("variant", rows["series"].tolist()),
        Column("ok", [f"{ok}/{cases}" for ok, cases in zip(rows["ok"], rows["cases"], strict=True)]),
        of_numbers(rows, "wins", "wins", 0),
        of_numbers(rows, "ties", "ties", 0),
        of_numbers(rows, f"speedup over {part.baseline}", "speedup"),
        of_numbers(rows, "speedup over library", "over_peer"),
        of_numbers(rows, "best TFLOP/s", "tflops"),
        *of_errors(rows),
        Column("bound by", [bound.get(key) for key in zip(rows["problem"], rows["series"], strict=True)]),
    ]
    caption = (
        "Each variant is at its best params. Wins and ties count the points where it is the fastest of its "
        "problem, or tied for that. Speedups are geometric means over the points where it is ok. Library "
        "means the fastest library variant on the same problem and device. Errors are the largest seen."
    )
    caption += f" The bound is at {part.wheres[part.common_point or 0]}." if any(bound.values()) else ""
    caption += across_problems(part)
    return Table(
        "summary", "Summary", caption, filled(columns), len(keys) + 1, unshown=_for_filters(part, rows)
    )


def _for_filters(part: Part, rows: pd.DataFrame) -> list[Column]:
    """A row stands for many cases. It has all their statuses and flags, and the axes that are fixed."""
    cases = part.cases[~part.cases["rejected"]]
    groups = cases.groupby(["problem", "series"]).indices
    members = [groups.get(key, []) for key in zip(rows["problem"], rows["series"], strict=True)]
    found = []
    for column in for_filters(part, cases):
        values = [list(dict.fromkeys(column.cells[index] for index in own)) for own in members]
        if column.title in ("status", "flags"):
            found.append(replace(column, cells=[" ".join(own) for own in values]))
        elif column.title in part.fixed:
            found.append(replace(column, cells=[next(iter(own), None) for own in values]))
    return found


def _ranking(part: Part, limits: Mapping[str, str]) -> Table:
    """The summary of a run with one point: every case, fastest first. Of a search, only its leaders."""
    rows = part.cases[~part.cases["rejected"] & ~part.cases["outranked"]].join(part.standings["outcome"])
    rows["over_peer"] = ranking.over_library(rows)
    order = {problem: index for index, problem in enumerate(ranking.problems(rows))}
    rows = rows.assign(order=rows["problem"].map(order)).sort_values(["order", "time_ms"], kind="stable")
    cells, marks = time_cells(rows, "time_ms")
    keys = of_problem(part, rows)
    columns = [
        *keys,
        Column("variant", rows["label"].tolist()),
        Column("time (ms)", cells, TIME_DIGITS, marks=marks, key="time_ms"),
        of_numbers(rows, "total (ms)", "total_ms", TIME_DIGITS),
        *of_sustained_load(rows),
        of_numbers(rows, f"speedup over {part.baseline}", "speedup"),
        of_numbers(rows, "speedup over library", "over_peer"),
        of_numbers(rows, "TFLOP/s", "tflops"),
        of_numbers(rows, "memory (MiB)", "peak_memory_bytes", unit=MIB),
        *of_errors(rows),
        Column("bound by", [limits.get(case_id) for case_id in rows["case_id"]]),
    ]
    caption = f"A time is the median of one call. {MARKS}{across_problems(part)}"
    return Table(
        "summary", "Summary", caption, filled(columns), len(keys) + 1, unshown=for_filters(part, rows)
    )
