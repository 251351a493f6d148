"""Reads a results folder's counters by source line, and the texts that they refer to."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from slurmbench._model.errors import InputError
from slurmbench._model.lines import LINE_COLUMNS, LINES, SOURCE_COLUMNS, SOURCES


@dataclass(frozen=True)
class SourceLines:
    rows: pd.DataFrame
    """lines.parquet: a row per case, file, line and metric."""
    texts: dict[str, str]
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict, init=False, compare=False)

    def of_case(self, case_id: str) -> pd.DataFrame:
        """A row for each (file, line), and a column for each metric that is not zero throughout."""
        if case_id not in self._tables:
            own = self.rows[self.rows["case_id"] == case_id]
            sums = own.groupby(["file", "line", "metric"])["value"].sum()
            self._tables[case_id] = sums.unstack("metric", fill_value=0.0)
        return self._tables[case_id]

    def code(self, file: str, line: int) -> str | None:
        lines = self.texts.get(file, "").split("\n")
        return lines[line - 1].strip() or None if 0 < line <= len(lines) else None


def load_lines(folder: Path) -> SourceLines:
    """Empty for a run without profile.source."""
    sources = _read(folder / SOURCES, list(SOURCE_COLUMNS))
    texts = dict(zip(sources["file"], sources["text"], strict=True))
    return SourceLines(_read(folder / LINES, list(LINE_COLUMNS)), texts)


def _read(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=columns) if path.is_file() else pd.DataFrame(columns=columns)
    except (ValueError, OSError) as error:
        raise InputError(
            f"cannot read {path}: {error}", "Copy it again, or rewrite it with: slurmbench collect"
        ) from None
