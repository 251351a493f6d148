"""Each variant's time at each of its revisions."""

from __future__ import annotations

from collections.abc import Iterator

from slurmbench._analysis import words
from slurmbench._analysis.parts import Part
from slurmbench._report.table import Column, Table, filled
from slurmbench._report.tables.columns import TIME_DIGITS, of_axes, of_numbers, time_cells


def revisions(part: Part) -> Iterator[Table]:
    rows = part.history
    if rows.empty:
        return
    known = {
        (variant, words.clean(each.name)): each
        for variant in set(rows["variant"])
        for each in part.revisions(variant)
    }
    commits = [known[key] for key in zip(rows["variant"], rows["revision"], strict=True)]
    cells, marks = time_cells(rows.assign(outcome=None), "time_ms")
    steps = [
        ("slower" if ratio > 1 else "faster") * step
        for ratio, step in zip(rows["ratio"], rows["step"], strict=True)
    ]
    keys = [
        Column("variant", rows["series"].tolist()),
        *of_axes(part, rows["point"]),
        Column("revision", rows["revision"].tolist()),
    ]
    columns = [
        Column("time (ms)", cells, TIME_DIGITS, marks=marks, key="time_ms"),
        of_numbers(rows, "over the one before", "ratio", TIME_DIGITS),
        Column("step", steps, marks={row: "failed" for row, step in enumerate(steps) if step == "slower"}),
        Column("subject", [words.clean(each.subject) for each in commits]),
        Column("date", [words.clean(each.date) for each in commits]),
        Column("same files as", [words.clean(each.same_as) for each in commits]),
    ]
    caption = "Oldest first, each at its best params."
    yield Table("revisions", "Revisions", caption, [*keys, *filled(columns)], len(keys))
