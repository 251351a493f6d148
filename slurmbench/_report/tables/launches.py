"""What metrics.parquet adds to the tables of cases."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import words
from slurmbench._analysis.parts import Part
from slurmbench._model.columns import METRICS
from slurmbench._report.table import Column, Table
from slurmbench._report.tables.columns import TIME_DIGITS, for_filters, of_numbers


def launches(part: Part) -> Iterator[Table]:
    """The tables of kernel launches, at the point where the variants are set side by side."""
    best = part.best
    largest = best[best["point"] == part.common_point]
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
            of_numbers(wide, "time (ms)", "duration", TIME_DIGITS, 1e-3),
            of_numbers(wide, "share (%)", "time_share", unit=0.01),
        ]
        caption = f"The kernels that one call launches{where}."
        yield Table("launches", "Launches", caption, columns, keys=2, unshown=_of_cases(part, largest, wide))
    native = rows[rows["metric"].isin(part.manifest.profile.metrics)]
    native = native[~native["metric"].isin(METRICS)]
    if not native.empty:
        metric, unit = (
            Column(name, [words.clean(text) for text in native[name]]) for name in ("metric", "unit")
        )
        columns = [*_launch_keys(native), metric, of_numbers(native, "value", "value", TIME_DIGITS), unit]
        caption = f"The profiler's own metrics{where}. metrics.parquet has every point."
        yield Table(
            "native", "Native metrics", caption, columns, keys=2, unshown=_of_cases(part, largest, native)
        )


def _of_cases(part: Part, cases: pd.DataFrame, launches: pd.DataFrame) -> list[Column]:
    """What the page's filter knows of each launch's case. A filter on time means the launch's own."""
    columns = for_filters(part, launches[["label"]].merge(cases, how="left"))
    return [column for column in columns if column.key != "time_ms"]


def _launch_keys(rows: pd.DataFrame) -> list[Column]:
    kernels = Column("kernel", [words.clean(kernel) for kernel in rows["kernel"]])
    return [Column("variant", rows["label"].tolist()), of_numbers(rows, "launch", "launch", 0), kernels]
