"""The table of several runs side by side."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from slurmbench._analysis import matching
from slurmbench._analysis.pairs import REGRESSIONS
from slurmbench._analysis.parts import Part
from slurmbench._model.verdict import THRESHOLD
from slurmbench._report.table import Column, Table, filled
from slurmbench._report.tables.columns import (
    DIGITS,
    TIME_DIGITS,
    time_cells,
)


def table(parts: Sequence[Part], rows: pd.DataFrame) -> Table:
    """Several runs side by side, with the regressions first. `rows` is from `matching.matched`."""
    rows = rows.sort_values("alarm", ascending=False, kind="stable")
    keys = [Column("variant", rows["label"].tolist()), *filled([Column("point", rows["where"].tolist())])]
    times, speedups, verdicts = [], [], []
    for index, part in enumerate(parts):
        own = rows.assign(status=rows[f"status_{index}"], outcome=None)
        cells, marks = time_cells(own, f"time_{index}")
        marks |= {row: "absent" for row, cell in enumerate(cells) if cell == matching.ABSENT}
        times.append(
            Column(
                part.name,
                cells,
                TIME_DIGITS,
                "time (ms)",
                marks,
                key=f"time_{index + 1}",
                measure="time (ms)",
                unshown=[Column("status", rows[f"status_{index}"].tolist())],
            )
        )
        if index:
            cells, group = rows[f"speedup_{index}"].tolist(), f"speedup over {parts[0].name}"
            speedups.append(
                Column(part.name, cells, DIGITS, group, key=f"speedup_{index + 1}", measure="speedup")
            )
            texts = rows[f"verdict_{index}"].tolist()
            marks = {row: "failed" for row, text in enumerate(texts) if text in REGRESSIONS}
            verdicts.append(
                Column(
                    part.name, texts, None, "verdict", marks, key=f"verdict_{index + 1}", measure="verdict"
                )
            )
    caption = f"Every case of any of them. The verdicts are those of slurmbench compare, at {THRESHOLD:.0%}."
    columns = [*keys, *times, *filled(speedups), *verdicts]
    return Table("matched", "Side by side", caption, columns, len(keys))
