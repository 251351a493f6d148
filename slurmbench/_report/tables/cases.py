"""Tables with a row for each case."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

import pandas as pd

from slurmbench._analysis import ranking, tuning, words
from slurmbench._analysis.parts import PHASES, Part
from slurmbench._model.columns import APPROXIMATE, METRICS
from slurmbench._model.status import FAILURES
from slurmbench._report.table import Column, Table, filled
from slurmbench._report.tables.columns import (
    DIGITS,
    MIB,
    TIME_DIGITS,
    for_filters,
    of_axes,
    of_errors,
    of_numbers,
    of_problem,
    of_sustained_load,
    of_values,
)

# A metric's unit -> the unit shown, its size, and the digits.
_UNITS = {"share": ("%", 0.01, DIGITS), "byte/s": ("GB/s", 1e9, DIGITS), "byte": ("bytes", 1, 0)}


def every_case(part: Part) -> Table:
    """The main figures of all the variants together, for filtering."""
    rows = _listed(part.cases)
    keys = [Column("variant", rows["label"].tolist()), *of_axes(part, rows["point"])]
    columns = [
        *of_problem(part, rows),
        _status(rows),
        of_numbers(rows, "time (ms)", "time_ms", TIME_DIGITS),
        of_numbers(rows, "speedup", "speedup"),
        of_numbers(rows, "TFLOP/s", "tflops"),
        of_numbers(rows, "memory (MiB)", "peak_memory_bytes", unit=MIB),
        of_numbers(rows, "wall (ms)", "wall_ms"),
        *of_sustained_load(rows),
        Column("flags", [" ".join(flags) for flags in rows["flags"]]),
    ]
    caption = "Times are medians of one call, and speedups are over the baseline. A variant's table has more."
    return Table(
        "all-cases",
        "Every case",
        caption,
        [*keys, *filled(columns)],
        len(keys),
        unshown=for_filters(part, rows),
    )


def _listed(cases: pd.DataFrame) -> pd.DataFrame:
    """The cases to list. A search's rejected settings are left out, unless there is nothing else."""
    return cases[:1] if cases["rejected"].all() else cases[~cases["rejected"]]


def _status(rows: pd.DataFrame) -> Column:
    statuses = rows["status"].tolist()
    return Column(
        "status", statuses, marks={row: "failed" for row, status in enumerate(statuses) if status in FAILURES}
    )


def per_variant(part: Part, limits: Mapping[str, str]) -> Iterator[Table]:
    """The settings that a search rejected are only counted. `limits` is from `main_limits`."""
    cases = part.every.assign(over_peer=ranking.over_library(part.cases))
    for variant, rows in cases.groupby("variant", sort=False):
        caption = _about(part, variant, rows)
        rows = _listed(rows)
        params = tuning.swept_params(rows)
        keys = [
            *of_axes(part, rows["point"]),
            *(of_problem(part, rows) if rows["problem"].nunique() > 1 else []),
            *filled([Column("revision", rows["revision"].tolist())]),
            *(of_values(key, [swept.get(key) for swept in rows["swept"]]) for key in params),
        ]
        columns = [
            _status(rows),
            of_numbers(rows, "time (ms)", "time_ms", TIME_DIGITS),
            of_numbers(rows, "95% low", "time_low_ms", TIME_DIGITS),
            of_numbers(rows, "95% high", "time_high_ms", TIME_DIGITS),
            of_numbers(rows, "speedup", "speedup"),
            of_numbers(rows, "over library", "over_peer"),
            of_numbers(rows, "TFLOP/s", "tflops"),
            of_numbers(rows, "bus (GB/s)", "bus_gb_s"),
            Column("by rank (ms)", [" ".join(f"{ms:.3g}" for ms in own) for own in rows["rank_times_ms"]]),
            *of_errors(rows),
            of_numbers(rows, "memory (MiB)", "peak_memory_bytes", unit=MIB),
            of_numbers(rows, "wall (ms)", "wall_ms"),
            *of_sustained_load(rows),
            of_numbers(rows, "prepare (ms)", "prepare_ms"),
            Column("autotuned", list(map(_autotuned, rows["autotuned"]))),
            of_numbers(rows, "trial", "trial", 0),
            *(
                of_numbers(rows, f"{name} (ms)", column)
                for column, name in (PHASES | {"total_ms": "total"}).items()
            ),
            of_numbers(rows, "launches", "launch_count", 0),
            of_numbers(rows, "threads", "cpu_threads", 0) if "threads" not in params else Column("", []),
            Column("bound by", [limits.get(case_id) for case_id in rows["case_id"]]),
            *(_metric(rows, metric, unit) for metric, unit in METRICS.items()),
            Column("flags", [" ".join(flags) for flags in rows["flags"]]),
            Column("detail", rows["detail"].where(rows["timed"], "").tolist()),
            Column("case", rows["case_id"].tolist(), key="case_id"),
        ]
        yield Table(
            f"cases-{variant}",
            variant,
            caption,
            [*keys, *filled(columns)],
            max(1, len(keys)),
            unshown=for_filters(part, rows),
        )


def _autotuned(stored: str) -> str:
    """'kernel: BLOCK=64, num_warps=4', from the JSON of each kernel's config."""
    try:
        return "; ".join(
            f"{words.clean(name)}: {words.assignments(each)}" for name, each in json.loads(stored).items()
        )
    except (ValueError, AttributeError):
        return stored


def _metric(rows: pd.DataFrame, metric: str, unit: str) -> Column:
    shown, size, digits = _UNITS.get(unit, ("", 1, 0))
    title = metric + (f" ({shown})" if shown and not metric.endswith(shown) else "")
    return of_numbers(rows, title + ("*" if metric in APPROXIMATE else ""), metric, digits, size)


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
    if rejected := int(rows["rejected"].sum()):
        facts.append(
            f"{rejected:,} of its {len(rows):,} trials failed, and are summarised among the failures"
        )
    if rows[list(APPROXIMATE)].notna().any(axis=None):
        facts.append("On the columns marked *, nvprof and ncu agree only roughly")
    return "".join(f"{fact.rstrip('.')}. " for fact in facts if fact).strip()


def untimed(part: Part, rows: pd.DataFrame) -> Table:
    """The table of failed and skipped cases. `rows` is from `failures.by_cause`."""
    keys = [Column("variant", rows["name"].tolist()), *of_axes(part, rows["point"])]
    columns = [_status(rows), *(Column(name, rows[name].tolist()) for name in ("detail", "command"))]
    return Table(
        "failures",
        "Failed and skipped cases",
        "",
        [*keys, *columns],
        len(keys),
        unshown=for_filters(part, rows),
    )
