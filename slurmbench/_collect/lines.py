"""The rows of lines.parquet and sources.parquet, from what the jobs kept under profiles/."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pyarrow as pa

from slurmbench._model.lines import (
    LINE_COLUMNS,
    LINES,
    PROFILES,
    SOURCE_COLUMNS,
    SOURCES,
    KeptLines,
    LineCounters,
    line_unit,
)
from slurmbench._store.run import Run


def line_tables(run: Run) -> dict[str, Any]:
    """Arrow tables by file name; none if the run has no source lines."""
    cases: dict[str, tuple[str, list[LineCounters]]] = {}
    texts: dict[str, str] = {}
    for path in sorted((run.folder / PROFILES).glob("*.json")):  # a case's latest profile wins
        try:
            kept = KeptLines.model_validate_json(path.read_bytes())
        except ValueError:  # a damaged file costs its own lines alone
            continue
        cases |= {case: (path.with_suffix(".ncu-rep").name, lines) for case, lines in kept.cases.items()}
        texts |= kept.texts
    if not cases:
        return {}
    rows = []
    for case, (report, lines) in cases.items():
        sums: dict[tuple[str, int, str], float] = defaultdict(float)
        for line in lines:
            for metric, value in line.values.items():
                sums[line.file, line.line, metric] += value
        rows += [(case, *key, value, line_unit(key[2]), report) for key, value in sorted(sums.items())]
    return {LINES: _table(rows, LINE_COLUMNS), SOURCES: _table(sorted(texts.items()), SOURCE_COLUMNS)}


def _table(rows: list[Any], columns: dict[str, str]) -> Any:
    values = {name: [row[index] for row in rows] for index, name in enumerate(columns)}
    return pa.table(values, pa.schema(columns))
