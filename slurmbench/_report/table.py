"""A table as every output sees it: the page, the terminal and the exported files."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from slurmbench._analysis import words

# How the marks of cells show where there is no colour.
BOLD, SUFFIXES = ("win", "tie"), {"tie": " =", "unchecked": " ?"}


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[Any]
    """Numbers, text or None."""
    digits: int | None = None
    """Significant digits. With 0, numbers are whole; with None, cells are shown as they are."""
    group: str = ""
    """A heading that neighbouring columns share."""
    marks: dict[int, str] = field(default_factory=dict)
    """By row: win, tie, unchecked, failed, skipped, pending or absent."""
    scientific: bool = False
    key: str = ""
    """Another name that a filter on the page may call it by."""
    measure: str = ""
    """If its title is that of a variant or a run, what its numbers are; such as "time (ms)"."""
    unshown: list[Column] = field(default_factory=list)
    """If its title is that of a variant, what else the page's filter knows of each cell's case."""

    @property
    def numeric(self) -> bool:
        return self.digits is not None or self.scientific

    @property
    def full_title(self) -> str:
        return f"{self.title} ({self.group})" if self.group else self.title

    @cached_property
    def texts(self) -> list[str]:
        return [self._text(cell) for cell in self.cells]

    def _text(self, cell: Any) -> str:
        if is_null(cell):
            return ""
        if isinstance(cell, str | bool) or not self.numeric:
            return words.value_text(cell)
        if self.scientific:
            return words.error(cell)
        return words.number(cell, self.digits) if self.digits else f"{cell:.15g}"


@dataclass(frozen=True)
class Table:
    name: str
    """Its anchor on the page, and the stem of its files."""
    title: str
    caption: str
    columns: list[Column]
    keys: int = 1
    """How many leading columns say what a row is."""
    unit: str = ""
    """That of all the numbers after the keys, if the columns' titles do not give it."""
    unshown: list[Column] = field(default_factory=list)
    """What else the page's filter knows of each row, such as its status and dtype."""

    @property
    def length(self) -> int:
        return len(self.columns[0].cells)

    def groups(self) -> list[tuple[str, int]]:
        """The shared headings with their widths; empty if there are none."""
        spans: list[tuple[str, int]] = []
        for column in self.columns:
            same = bool(spans) and spans[-1][0] == column.group
            spans.append((column.group, spans.pop()[1] + 1 if same else 1))
        return spans if any(group for group, _ in spans) else []


def is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def filled(columns: list[Column]) -> list[Column]:
    """The columns in which something was measured."""
    return [column for column in columns if not all(is_null(cell) or cell == "" for cell in column.cells)]
