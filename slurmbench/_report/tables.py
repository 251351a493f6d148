"""The report's tables."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from slurmbench._analysis import bounds, failures, ranking, words
from slurmbench._analysis.parts import PHASES, Part
from slurmbench._analysis.points import is_number, ordered
from slurmbench._model.columns import APPROXIMATE, METRICS
from slurmbench._model.status import FAILURES, TIMED, Flag, Status
from slurmbench._report.table import Column, Table, filled

TIME_DIGITS, DIGITS = 4, 3
MIB = 2**20
# A metric's unit -> the unit shown, its size, and the digits.
_UNITS = {"share": ("%", 0.01, DIGITS), "byte/s": ("GB/s", 1e9, DIGITS), "byte": ("bytes", 1, 0)}
_MARKS = "Bold is the fastest of its problem, = marks a tie, and ? a time whose output was not checked."


def _values(title: str, cells: list[Any]) -> Column:
    numeric = all(cell is None or is_number(cell) for cell in cells)
    return Column(title, cells, 0 if numeric else None)


def _axes(part: Part, points: Sequence[int]) -> list[Column]:
    return [_values(axis, part.points[axis].iloc[list(points)].tolist()) for axis in part.points.columns]


def _numbers(rows: pd.DataFrame, title: str, column: str, digits: int = DIGITS, unit: float = 1) -> Column:
    return Column(title, (rows[column].to_numpy(float) / unit).tolist(), digits)


def _errors(rows: pd.DataFrame) -> list[Column]:
    return [Column(name, rows[name].tolist(), scientific=True) for name in ("rel_error", "approx_error")]


def summary(part: Part) -> Table:
    if len(part.points) == 1:
        return _ranking(part)
    rows = ranking.summary(part.cases, part.standings)
    best = bounds.with_bounds(ranking.fastest_settings(part.cases))
    largest = best[best["point"] == ranking.common_point(part.cases)]
    bound = dict(zip(zip(largest["problem"], largest["series"], strict=True), largest["bound"], strict=True))
    keys = _problem(part, rows)
    columns = [
        *keys,
        Column("variant", rows["series"].tolist()),
        Column("ok", [f"{ok}/{cases}" for ok, cases in zip(rows["ok"], rows["cases"], strict=True)]),
        _numbers(rows, "wins", "wins", 0),
        _numbers(rows, "ties", "ties", 0),
        _numbers(rows, f"speedup over {part.baseline}", "speedup"),
        _numbers(rows, "speedup over library", "over_peer"),
        _numbers(rows, "best TFLOP/s", "tflops"),
        *_errors(rows),
        Column("bound by", [bound.get(key) for key in zip(rows["problem"], rows["series"], strict=True)]),
    ]
    caption = (
        "Each variant at its best params. Speedups are geometric means over the points where it is ok; "
        "library means the fastest library variant on the same problem and device. Errors are the largest "
        "seen, and the bound is at the largest point."
    )
    return Table("summary", "Summary", caption + _crossed(part), filled(columns), len(keys) + 1)


def _crossed(part: Part) -> str:
    if not any(Flag.CROSS_PROBLEM in flags for flags in part.cases["flags"]):
        return ""
    own = words.listing(dict.fromkeys(part.cases.loc[part.cases["variant"] == part.baseline, "problem"]))
    return f" The baseline solves ({own}), so other speedups over it are across problems."


def _problem(part: Part, rows: pd.DataFrame) -> list[Column]:
    return [Column("problem", rows["problem"].tolist())] if part.cases["problem"].nunique() > 1 else []


def _ranking(part: Part) -> Table:
    """The summary of a run with one point: every case, fastest first."""
    rows = bounds.with_bounds(part.cases).join(ranking.standings(part.cases)["outcome"])
    rows["over_peer"] = ranking.over_library(rows)
    order = {problem: index for index, problem in enumerate(ranking.problems(rows))}
    rows = rows.assign(order=rows["problem"].map(order)).sort_values(["order", "time_ms"], kind="stable")
    cells, marks = _time_cells(rows, "time_ms")
    keys = _problem(part, rows)
    columns = [
        *keys,
        Column("variant", rows["label"].tolist()),
        Column("time (ms)", cells, TIME_DIGITS, marks=marks),
        _numbers(rows, "total (ms)", "total_ms", TIME_DIGITS),
        _numbers(rows, f"speedup over {part.baseline}", "speedup"),
        _numbers(rows, "speedup over library", "over_peer"),
        _numbers(rows, "TFLOP/s", "tflops"),
        _numbers(rows, "memory (MiB)", "peak_memory_bytes", unit=MIB),
        *_errors(rows),
        Column("bound by", rows["bound"].tolist()),
    ]
    return Table("summary", "Summary", _MARKS + _crossed(part), filled(columns), len(keys) + 1)


def _time_cells(rows: pd.DataFrame, column: str) -> tuple[list[Any], dict[int, str]]:
    cells: list[Any] = []
    marks = {}
    for index, (status, value, outcome) in enumerate(
        zip(rows["status"], rows[column], rows["outcome"], strict=True)
    ):
        cells.append(value if status in TIMED or not isinstance(status, str) else status)
        if outcome in ("win", "tie"):
            marks[index] = outcome
        elif isinstance(status, str) and status != Status.OK:
            marks[index] = (
                status if status in (Status.UNCHECKED, Status.SKIPPED, Status.PENDING) else "failed"
            )
    return cells, marks


def side_by_side(part: Part) -> Iterator[Table]:
    """A row per point and a column per variant."""
    if len(part.points) == 1:
        return
    best = " Each variant is at its best params." if (part.cases["setting"] != "").any() else ""
    yield _across(part, "time", "Time (ms)", f"Median time of one call.{best} {_MARKS}", "time_ms")
    if (part.cases["on_gpu"] & part.cases["total_ms"].notna()).any():
        caption = f"Allocation, copies both ways and the kernel.{best} {_MARKS}"
        yield _across(part, "total", "Time with copies (ms)", caption, "total_ms")
    if part.cases.loc[part.cases["variant"] != part.baseline, "speedup"].notna().any():
        caption = f"The baseline's time over the variant's.{best}{_crossed(part)}"
        yield _across(part, "speedup", f"Speedup over {part.baseline}", caption, "speedup")
    if part.cases["tflops"].notna().any():
        yield _across(part, "tflops", "TFLOP/s", f"Each variant's own problem is counted.{best}", "tflops")


def _across(part: Part, name: str, title: str, caption: str, column: str) -> Table:
    cases, by = part.cases, "total_ms" if column == "total_ms" else "time_ms"
    # Where no setting has a time, a failure is more worth showing than a skip.
    untimed = cases[~cases["timed"]].sort_values(
        "status", key=lambda status: status == Status.SKIPPED, kind="stable"
    )
    chosen = cases.loc[[*ranking.fastest_settings(cases, by).index, *untimed.index]]
    chosen = chosen.drop_duplicates(["point", "series"]).join(ranking.standings(cases, by)["outcome"])
    chosen = chosen[["point", "problem", "series", "status", "outcome", column]]
    points, problems = range(len(part.points)), ranking.problems(cases)
    columns = _axes(part, points)
    for problem in problems:
        for series, rows in chosen[chosen["problem"] == problem].sort_index().groupby("series", sort=False):
            cells, marks = _time_cells(rows.set_index("point").reindex(points), column)
            digits = TIME_DIGITS if column == by else DIGITS
            columns.append(Column(series, cells, digits, problem if len(problems) > 1 else "", marks))
    return Table(name, title, caption, columns, len(part.points.columns))


def per_variant(part: Part) -> Iterator[Table]:
    cases = bounds.with_bounds(part.cases).assign(over_peer=ranking.over_library(part.cases))
    for variant, rows in cases.groupby("variant", sort=False):
        params = ordered(key for swept in rows["swept"] for key in swept)
        keys = [
            *_axes(part, rows["point"]),
            *(_problem(part, rows) if rows["problem"].nunique() > 1 else []),
            *(_values(key, [swept.get(key) for swept in rows["swept"]]) for key in params),
        ]
        failed = {index: "failed" for index, status in enumerate(rows["status"]) if status in FAILURES}
        columns = [
            Column("status", rows["status"].tolist(), marks=failed),
            _numbers(rows, "time (ms)", "time_ms", TIME_DIGITS),
            _numbers(rows, "95% low", "time_low_ms", TIME_DIGITS),
            _numbers(rows, "95% high", "time_high_ms", TIME_DIGITS),
            _numbers(rows, "speedup", "speedup"),
            _numbers(rows, "over library", "over_peer"),
            _numbers(rows, "TFLOP/s", "tflops"),
            *_errors(rows),
            _numbers(rows, "memory (MiB)", "peak_memory_bytes", unit=MIB),
            _numbers(rows, "wall (ms)", "wall_ms"),
            *(
                _numbers(rows, f"{name} (ms)", column)
                for column, name in (PHASES | {"total_ms": "total"}).items()
            ),
            _numbers(rows, "launches", "launch_count", 0),
            _numbers(rows, "threads", "cpu_threads", 0) if "threads" not in params else Column("", []),
            Column("bound by", rows["bound"].tolist()),
            *(_metric(rows, metric, unit) for metric, unit in METRICS.items()),
            Column("flags", [" ".join(flags) for flags in rows["flags"]]),
            Column("case", rows["case_id"].tolist()),
        ]
        caption = _about(part, variant, rows)
        yield Table(f"cases-{variant}", variant, caption, [*keys, *filled(columns)], max(1, len(keys)))


def _metric(rows: pd.DataFrame, metric: str, unit: str) -> Column:
    shown, size, digits = _UNITS.get(unit, ("", 1, 0))
    title = metric + (f" ({shown})" if shown and not metric.endswith(shown) else "")
    return _numbers(rows, title + ("*" if metric in APPROXIMATE else ""), metric, digits, size)


def _about(part: Part, variant: str, rows: pd.DataFrame) -> str:
    declared = part.declared(variant)
    facts = [words.clean(declared.kernel), words.clean(declared.summary)]
    fixed = json.loads(rows["params"].iloc[0] or "{}")
    if given := words.assignments({key: fixed[key] for key in fixed if key not in rows["swept"].iloc[0]}):
        facts.append(f"With {given}")
    if rows["problem"].nunique() == 1 and rows["change"].iloc[0]:
        facts.append(f"Solves {rows['problem'].iloc[0]}")
    facts += [f"On {device}" for device in dict.fromkeys(rows.loc[rows["timed"], "device"]) if device]
    if limits := sorted(set(rows["tolerance"].dropna())):
        facts.append(f"Tolerance {words.listing(map(words.error, limits))}")
    if rows[list(APPROXIMATE)].notna().any(axis=None):
        facts.append("* nvprof and ncu agree only roughly on this metric")
    return "".join(f"{fact.rstrip('.')}. " for fact in facts if fact).strip()


def launches(part: Part) -> Iterator[Table]:
    """What metrics.parquet adds to the case tables, for the largest point."""
    best = ranking.fastest_settings(part.cases)
    largest = best[best["point"] == ranking.common_point(part.cases)]
    rows = largest[["case_id", "label", "where"]].merge(part.results.metrics.astype({"case_id": object}))
    if rows.empty:
        return
    where = f" at {rows['where'].iloc[0]}" if len(part.points) > 1 else ""
    keys = ["label", "launch", "kernel"]
    traced = rows[(rows["source"] == "trace") & rows["metric"].isin(["duration", "time_share"])]
    if set(traced["metric"]) == {"duration", "time_share"}:
        wide = traced.pivot_table("value", keys, "metric", sort=False).reset_index()
        columns = [
            *_launch_keys(wide),
            _numbers(wide, "time (ms)", "duration", TIME_DIGITS, 1e-3),
            _numbers(wide, "share (%)", "time_share", unit=0.01),
        ]
        yield Table("launches", "Launches", f"The kernels that one call launches{where}.", columns)
    native = rows[rows["metric"].isin(part.manifest.profile.metrics)]
    native = native[~native["metric"].isin(METRICS)]
    if not native.empty:
        metric, unit = (
            Column(name, [words.clean(text) for text in native[name]]) for name in ("metric", "unit")
        )
        columns = [*_launch_keys(native), metric, _numbers(native, "value", "value", TIME_DIGITS), unit]
        caption = f"The profiler's own metrics{where}. metrics.parquet has every point."
        yield Table("native", "Native metrics", caption, columns)


def _launch_keys(rows: pd.DataFrame) -> list[Column]:
    kernels = Column("kernel", [words.clean(kernel) for kernel in rows["kernel"]])
    return [Column("variant", rows["label"].tolist()), _numbers(rows, "launch", "launch", 0), kernels]


def untimed(part: Part) -> Iterator[Table]:
    rows = failures.by_cause(part)
    if not rows.empty:
        columns = [Column("variant", rows["label"].tolist()), *_axes(part, rows["point"])]
        columns += [Column(name, rows[name].tolist()) for name in ("status", "detail", "command")]
        yield Table("failures", "Failed and skipped cases", "", columns)


def matched(parts: Sequence[Part], rows: pd.DataFrame) -> Table:
    """`rows` is from `_analysis.matching`: the cases that several parts have in common."""
    columns = [Column("variant", rows["label"].tolist()), Column("point", rows["where"].tolist())]
    for index, part in enumerate(parts):
        cells = (
            rows[f"time_{index}"].astype(object).where(rows[f"time_{index}"].notna(), rows[f"status_{index}"])
        )
        columns.append(Column(part.name, cells.tolist(), TIME_DIGITS, "time (ms)"))
    for index, part in list(enumerate(parts))[1:]:
        columns.append(
            Column(part.name, rows[f"speedup_{index}"].tolist(), DIGITS, f"speedup over {parts[0].name}")
        )
    caption = "The same cases in each. For verdicts that allow for noise and drift, use slurmbench compare."
    return Table("matched", "Side by side", caption, filled(columns), 2)
