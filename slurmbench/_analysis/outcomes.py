"""The table of `pairs.judge` in words. What was not judged is never worded as no change."""

from __future__ import annotations

import numpy as np
import pandas as pd

from slurmbench._analysis import words
from slurmbench._model.status import Status
from slurmbench._model.verdict import Verdict

MOST_NAMED = 3  # cases or points in one sentence; the rest are folded


def headline(table: pd.DataFrame, threshold: float) -> str:
    regressions, unjudged = int(table["regression"].sum()), int(table["unjudged"].sum())
    missed = f"{unjudged:,} of {words.count(len(table), 'case')} could not be judged."
    if regressions:
        return f"{words.count(regressions, 'regression')}." + (f" {missed}" if unjudged else "")
    if unjudged:
        return f"Not passed: {missed}"
    if doubt := unseen_slowdown(table, threshold):
        return f"No regression was found, but {doubt}."
    return "No regression."


def unseen_slowdown(table: pd.DataFrame, threshold: float) -> str:
    """How large a slowdown the inconclusive cases could hide; empty if none past the threshold."""
    open_ended = table[(table["verdict"] == Verdict.INCONCLUSIVE) & (table["ratio_high"] > 1 + threshold)]
    if open_ended.empty:
        return ""
    most = words.percent(open_ended["ratio_high"].max() - 1)
    return f"noise could hide a slowdown of up to {most} in {words.count(len(open_ended), 'case')}"


def verdict_texts(table: pd.DataFrame) -> list[str]:
    """Each case's verdict, as a table shows it."""
    return list(table["verdict"].mask(table["unjudged"], table["verdict"] + " (not judged)"))


def speedups(table: pd.DataFrame) -> pd.Series:
    """The old time over the new, of the cases that are ok on both sides and were timed in full."""
    both_ok = (table["old_status"] == Status.OK) & (table["new_status"] == Status.OK)
    return 1 / table.loc[both_ok, "ratio"].dropna()


def largest_first(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("ratio", key=lambda ratio: -np.abs(np.log(ratio)), kind="stable")


def labels(rows: pd.DataFrame) -> str:
    return words.names(rows["label"], MOST_NAMED)


def places(rows: pd.DataFrame, points: int, lead: str = "") -> str:
    """Where these cases are, to end a clause; empty if the run has one point. `lead` goes before it."""
    wheres = list(dict.fromkeys(rows["where"]))
    if points == 1:
        return ""
    if len(wheres) == points:
        return f"{lead} at {words.every_point(points)}"
    if len(wheres) > 1:
        wheres = [f"({where})" if ", " in where else where for where in wheres]
    return f"{lead} at {words.listing(wheres, MOST_NAMED)}"


def reasons(unjudged: pd.DataFrame) -> pd.Series:
    """Why each case was not judged, without its own message."""
    return unjudged["detail"].map(lambda detail: detail.partition(": ")[0]).astype(object)


def why_unjudged(rows: pd.DataFrame) -> str:
    """The reasons, and how the times read, since a large change is news even without a verdict."""
    text = words.listing(dict.fromkeys(reasons(rows)))
    ratios = rows["ratio"].dropna()
    return f"{text}. The medians read {words.span(1 / ratios)}" if len(ratios) else text
