"""Sentences on several runs side by side. They rest on the verdicts of `compare`, the worst news first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pandas as pd

from slurmbench._analysis import outcomes, pairs, ranking, words
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part
from slurmbench._model.verdict import THRESHOLD, Verdict


def findings(parts: Sequence[Part], tables: Sequence[pd.DataFrame]) -> Iterator[Statement]:
    """Sentences on several runs, the last run's first. `tables` is from `matching.against_the_first`."""
    shared = [(table["old_status"].notna() & table["new_status"].notna()).any() for table in tables]
    old = words.name(parts[0].name)
    alarms: list[str] = []
    others: list[str] = []
    for part, table, in_common in reversed(list(zip(parts[1:], tables, shared, strict=True))):
        new = words.name(part.name)
        if in_common:
            alarms += _alarms(table, old, new)
            others += [*_overall(table, old, new), *_gains(table, old, new), *_lacking(table, old, new)]
        else:
            others.append(f"{new} and {old} have no case in common, so they were not compared")
    yield from (Statement("matched", "matched", f"{text}.", alarming=True) for text in alarms)
    yield from (Statement("matched", "matched", f"{text}.") for text in others)


def _alarms(table: pd.DataFrame, old: str, new: str) -> Iterator[str]:
    yield from _changes_of_status(table, Verdict.BROKEN, old, new)
    yield from _changes_of_time(table, Verdict.SLOWER, old, new)
    unjudged = table[table["unjudged"]]
    for _, rows in unjudged.groupby(outcomes.reasons(unjudged), sort=False):
        text = f"{_cases(rows)} in {new} {'was' if len(rows) == 1 else 'were'} not judged"
        yield f"{text}: {outcomes.why_unjudged(rows)}"


def _cases(rows: pd.DataFrame) -> str:
    return f"{words.count(len(rows), 'case')} of {outcomes.labels(rows)}"


def _gains(table: pd.DataFrame, old: str, new: str) -> Iterator[str]:
    yield from _changes_of_status(table, Verdict.FIXED, old, new)
    yield from _changes_of_time(table, Verdict.FASTER, old, new)


def _changes_of_status(table: pd.DataFrame, verdict: Verdict, old: str, new: str) -> Iterator[str]:
    changed = table[table["verdict"] == verdict]
    for (was, now), rows in changed.groupby(["old_status", "new_status"], sort=False):
        where = outcomes.places(rows, table["point"].nunique(), ",")
        yield f"{_cases(rows)} went from {was} in {old} to {now} in {new}{where}"


def _changes_of_time(table: pd.DataFrame, verdict: Verdict, old: str, new: str) -> Iterator[str]:
    changed = outcomes.largest_first(table[table["verdict"] == verdict])
    for _, rows in changed.groupby("variant", sort=False):
        verb = "is" if rows["label"].nunique() == 1 else "are"
        text = f"{outcomes.labels(rows)} {verb} {words.span(1 / rows['ratio'])} in {new} than in {old}"
        yield text + outcomes.places(rows, table["point"].nunique(), ",")


def _overall(table: pd.DataFrame, old: str, new: str) -> Iterator[str]:
    speedups = outcomes.speedups(table[~table["unjudged"]])
    if not (table["regression"] | table["unjudged"]).any():
        doubt = outcomes.unseen_slowdown(table, THRESHOLD)
        text = f"No regression of over {THRESHOLD:.0%} was found in {new}"
        yield f"{text}, but {doubt}" if doubt else text
    if len(speedups) > 1:
        mean = ranking.geometric_mean(speedups)
        level = words.factor(max(mean, 1 / mean)) == words.factor(1)
        text = f"{new} is {'level with' if level else words.relative(mean) + ' than'} {old}"
        yield f"{text}, by the geometric mean of the {len(speedups):,} judged cases that are ok in both"


def _lacking(table: pd.DataFrame, old: str, new: str) -> Iterator[str]:
    for has, lacks, verdict in ((old, new, pairs.REMOVED), (new, old, pairs.ADDED)):
        if not (rows := table[table["verdict"] == verdict]).empty:
            yield f"{has} has {words.cases_of(rows['variant'])} that {lacks} lacks"
