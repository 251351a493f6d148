"""Tables as CSV, Markdown and LaTeX. In each, what users wrote stays text."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

from slurmbench._report.latex import to_latex
from slurmbench._report.table import BOLD, SUFFIXES, Column, Table, is_null

_FORMULA_START = re.compile(r"\s*[=+\-@]")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_MARKDOWN_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "})


def to_csv(table: Table) -> str:
    """Numbers keep their full precision. A unit that no column names is in a last column."""
    columns = list(table.columns)
    if table.unit:
        taken = any(column.full_title == "unit" for column in columns)
        columns.append(Column("unit of the values" if taken else "unit", [table.unit] * table.length))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(column.full_title) for column in columns)
    writer.writerows(zip(*(map(_csv_cell, column.cells) for column in columns), strict=True))
    return text.getvalue()


def _csv_cell(cell: Any) -> Any:
    if is_null(cell):
        return ""
    # A spreadsheet would run such text as a formula; after an apostrophe it does not.
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).translate(_MARKDOWN_ENTITIES)


def markdown_rows(table: Table) -> str:
    rows = [
        [markdown_text(column.full_title) for column in table.columns],
        ["---:" if column.numeric else "---" for column in table.columns],
        *zip(*map(_markdown_cells, table.columns), strict=True),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_markdown(table: Table) -> str:
    return f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}\n\n{markdown_rows(table)}"


def _markdown_cells(column: Column) -> list[str]:
    texts = [
        markdown_text(text) if isinstance(cell, str) else text
        for cell, text in zip(column.cells, column.texts, strict=True)
    ]
    for row, mark in column.marks.items():
        texts[row] = (f"**{texts[row]}**" if mark in BOLD else texts[row]) + SUFFIXES.get(mark, "")
    return texts


WRITERS = {"csv": to_csv, "md": to_markdown, "tex": to_latex}
