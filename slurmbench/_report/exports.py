"""Tables as CSV, Markdown and LaTeX. In each, what users wrote stays text."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

from slurmbench._report.table import Column, Table, is_null

SUFFIXES = {"tie": " =", "unchecked": " ?"}
_FORMULA_START = re.compile(r"\s*[=+\-@]")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_MARKDOWN_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "})
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\`{}",
        # At the start of a row, these would be read as options of the line break before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\n": " ",
    }
)


def to_csv(table: Table) -> str:
    """Numbers keep their full precision."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(column.full_title) for column in table.columns)
    writer.writerows(zip(*(map(_csv_cell, column.cells) for column in table.columns), strict=True))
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
        *zip(*(_marked(column, markdown_text, "**{}**") for column in table.columns), strict=True),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_markdown(table: Table) -> str:
    return f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}\n\n{markdown_rows(table)}"


def to_latex(table: Table) -> str:
    """A bare tabular for \\input, so that the paper sets the caption and the size."""

    def escape(text: str) -> str:
        return re.sub(r"([-'])(?=\1)", r"\1{}", text.translate(_LATEX))  # no dash from the -- of an option

    lines = [
        f"% {escape(table.title)}. {escape(table.caption)}".rstrip(),
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{''.join('r' if column.numeric else 'l' for column in table.columns)}}}",
        r"\toprule",
    ]
    if groups := table.groups():
        lines.append(
            " & ".join(rf"\multicolumn{{{span}}}{{c}}{{{escape(name)}}}" for name, span in groups) + r" \\"
        )
        start, rules = 1, ""
        for name, span in groups:
            rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if name else ""
            start += span
        lines.append(rules)
    lines += [" & ".join(escape(column.title) for column in table.columns) + r" \\", r"\midrule"]
    cells = (_marked(column, escape, r"\textbf{{{}}}") for column in table.columns)
    lines += [" & ".join(row) + r" \\" for row in zip(*cells, strict=True)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _marked(column: Column, escape: Any, bold: str) -> list[str]:
    texts = [
        escape(text) if isinstance(cell, str) else text
        for cell, text in zip(column.cells, column.texts, strict=True)
    ]
    for row, mark in column.marks.items():
        texts[row] = (bold.format(texts[row]) if mark in ("win", "tie") else texts[row]) + SUFFIXES.get(
            mark, ""
        )
    return texts


WRITERS = {"csv": to_csv, "md": to_markdown, "tex": to_latex}
