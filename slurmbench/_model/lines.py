"""Counters by source line, as a job keeps them and as the results hold them."""

from __future__ import annotations

from pydantic import BaseModel

PROFILES = "profiles"  # in jobs/<run>/: each .ncu-rep, and beside it a KeptLines as .json
LINES, SOURCES = "lines.parquet", "sources.parquet"
LINE_COLUMNS = {
    "case_id": "string",
    "file": "string",
    "line": "int64",
    "metric": "string",
    "value": "float64",
    "unit": "string",
    "report": "string",  # the .ncu-rep that it was read from
}
SOURCE_COLUMNS = {"file": "string", "text": "string"}
# In metrics.parquet, a line metric's sum over a launch has this before its name.
TOTAL = "sass_"


def line_unit(metric: str) -> str:
    return "s" if metric == "time" or metric.startswith("stall_") else "count"


class LineCounters(BaseModel):
    file: str
    line: int
    values: dict[str, float]  # by metric; zeros are left out


class LaunchLines(BaseModel):
    totals: dict[str, float]  # of all its instructions, even those with no line
    lines: list[LineCounters]


class ReportLines(BaseModel):
    """What one .ncu-rep holds. A launch that could not be read is None."""

    launches: list[LaunchLines | None]
    texts: dict[str, str]  # by file


class KeptLines(BaseModel):
    cases: dict[str, list[LineCounters]]  # by case_id, launch after launch
    texts: dict[str, str]
