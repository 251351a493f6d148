"""The same cases in several runs, or on several GPUs."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part, doubt_about


def matched(parts: Sequence[Part]) -> pd.DataFrame:
    """A row per case that at least two parts have.

    Part i gives `status_i`, `time_i`, and `speedup_i` over the first part where both are `ok`.
    """
    sides = [part.cases.set_index("case_id") for part in parts]
    every = pd.concat([side[["variant", "label", "where"]] for side in sides])
    table = every[every.index.duplicated(keep="last") & ~every.index.duplicated()].copy()
    for index, side in enumerate(sides):
        table[f"status_{index}"], table[f"time_{index}"] = side["status"], side["time_ms"]
        both_ok = (table["status_0"] == "ok") & (table[f"status_{index}"] == "ok")
        table[f"speedup_{index}"] = (table["time_0"] / table[f"time_{index}"]).where(both_ok)
    return table


def sentences(parts: Sequence[Part], table: pd.DataFrame) -> list[str]:
    if table.empty:
        return ["No case was measured in more than one of these, so each stands alone below."]
    found = []
    for index, part in list(enumerate(parts))[1:]:
        speedups = table[f"speedup_{index}"].dropna()
        if not speedups.empty:
            mean = words.relative(ranking.geometric_mean(speedups))
            both = pd.concat(
                side.cases[side.cases["case_id"].isin(speedups.index)] for side in (parts[0], part)
            )
            found.append(
                f"{words.name(part.name)} is {mean} than {words.name(parts[0].name)}, by the geometric mean "
                f"of {words.count(len(speedups), 'case')} ok in both ({words.span(speedups)})"
                f"{doubt_about(both)}."
            )
    return found
