"""Sentences on who wins, and by how much."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from slurmbench._analysis import axes, ranking, words
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part, doubt_about, flagged
from slurmbench._model import verdict
from slurmbench._model.status import Flag

MOST_LEADERS = 3  # named for one problem


def findings(part: Part) -> Iterator[Statement]:
    ranked = part.standings
    if ranked.empty:
        yield Statement("fastest", "summary", "No case is ok, so nothing is ranked.")
        return
    contested = set(ranked.loc[ranked["outcome"] != "alone", "problem"])
    for problem in part.problems:
        rows = ranked[ranked["problem"] == problem]
        doubt, about = doubt_about(rows), _about(part, problem)
        if problem in contested:
            for index, text in enumerate(leaders(part, rows)):
                yield Statement("fastest", "time", f"{text}{'' if index else doubt}.", about)
        if not rows.empty:
            for text in _margins(part, rows, ranked):
                yield Statement("margin", "summary", f"{text}{doubt}.", about)
    yield from _unopposed(part, ranked[~ranked["problem"].isin(contested)], bool(contested))
    yield from _with_copies(part, ranked)


def _about(part: Part, problem: str) -> str:
    return problem if len(part.problems) > 1 else ""


class Verbs(NamedTuple):
    win: str
    tie: str  # of several
    either: str


FASTEST = Verbs("is fastest", "tie", "is fastest or tied")


def leaders(part: Part, rows: pd.DataFrame, verbs: Verbs = FASTEST) -> list[str]:
    """A sentence for each variant that leads somewhere, the most points first.

    `rows` are one problem's standings. Variants that tie wherever they lead share a sentence.
    """
    rows = rows[rows["outcome"] != "alone"]
    points = set(rows["point"])
    contested = "" if len(points) == len(part.points) else " that have a rival"
    columns = ["point", "series", "label", "where", "value", "outcome"]
    front = list(rows.loc[rows["outcome"] != "behind", columns].itertuples())
    series_of: dict[frozenset[int], list[str]] = {}
    for series in ranking.in_order(rows):
        if led := frozenset(row.point for row in front if row.series == series):
            series_of.setdefault(led, []).append(series)
    by_share = sorted(series_of.items(), key=lambda item: -len(item[0]))
    texts = []
    for won, names in by_share[:MOST_LEADERS]:
        own = sorted((row for row in front if row.series in names), key=lambda row: row.value)
        ties = any(row.outcome == "tie" for row in own)
        verb = verbs.tie if len(names) > 1 else verbs.either if ties else verbs.win
        text = f"{words.names([row.label for row in own] if len(won) == 1 else names, 4)} {verb}"
        if len(part.points) == 1:
            text += f", at {words.duration(own[0].value)}" if verbs is FASTEST else ""
        elif len(won) == 1:
            text += f" at {own[0].where}"
        elif len(won) == len(points):
            text += f" at {words.every_point(len(won))}{contested}"
        else:
            where = axes.describe(part.points, won, points)
            text += f" at {len(won)} of {len(points)} points{contested}" + (f" ({where})" if where else "")
        texts.append(text)
    if rest := [name for _, names in by_share[MOST_LEADERS:] for name in names]:
        texts.append(
            f"{words.names(rest)} also {'lead or tie' if len(rest) > 1 else 'leads or ties'} somewhere"
        )
    if unsure := rows.loc[rows["unsure"], "point"].nunique():
        where = f" at {words.count(unsure, 'point')}" if len(points) > 1 else ""
        texts[0] += f". The times are too noisy to be sure of the order{where}"
    return texts


def _unopposed(part: Part, rows: pd.DataFrame, others: bool) -> Iterator[Statement]:
    if rows.empty:
        return
    if others:
        verb = "has" if rows["series"].nunique() == 1 else "have"
        yield Statement(
            "fastest", "time", f"{words.names(rows['series'])} {verb} no rival on the same problem."
        )
        return
    largest = rows[rows["point"] == ranking.common_point(rows)].sort_values("value")
    times = words.listing(
        (f"{words.name(row.label)} takes {words.duration(row.value)}" for row in largest.itertuples()), 6
    )
    where = f" at {largest['where'].iloc[0]}" if len(part.points) > 1 else ""
    reason = " No two ok variants share a problem, so there is no winner."
    yield Statement(
        "fastest", "time", f"{times}{where}.{reason if part.cases['series'].nunique() > 1 else ''}"
    )


def _margins(part: Part, rows: pd.DataFrame, ranked: pd.DataFrame) -> Iterator[str]:
    """How far the best of the user's own variants is from the baseline and from its library peer."""
    own = rows[~rows["library"] & (rows["variant"] != part.baseline)]
    if own.empty:
        own = rows[rows["variant"] != part.baseline]
    if own.empty:
        own = rows
    merit = own.groupby("series", sort=False).agg(
        points=("lead", "size"), lead=("lead", ranking.geometric_mean)
    )
    # A variant that ran only where it is strong does not stand for the whole grid.
    merit = merit[merit["points"] * 2 > merit["points"].max()].fillna(1)
    best = own[own["series"] == merit["lead"].idxmax()]
    clauses = []
    measured = best[best["speedup"].notna() & (best["variant"] != part.baseline)]
    measured = measured[measured["point"].isin(ranked.loc[ranked["variant"] == part.baseline, "point"])]
    if not measured.empty and part.baseline:
        base = ranked[ranked["variant"] == part.baseline].drop_duplicates("point").set_index("point")
        base = base.loc[measured["point"]].set_axis(measured.index)
        ties = ranking.pairwise(verdict.tied, measured["timing"], base["timing"])
        note = " (on another problem)" if flagged(measured, Flag.CROSS_PROBLEM).any() else ""
        if (~ties & ~ranking.pairwise(_apart, measured["timing"], base["timing"])).any():
            note += " (by noisy medians)"
        margin = "level with" if ties.all() else f"{words.span(base['value'] / measured['value'])} than"
        clauses.append(f"{margin} {words.name(part.baseline)}{note}")
    peered = best[best["over_peer"].notna()]
    if not peered.empty and set(peered["peer"]) != {part.baseline}:
        one = peered["peer"].nunique() == 1
        peer = words.name(peered["peer"].iloc[0]) if one else f"the better of {words.names(peered['peer'])}"
        tied = peered["ties_peer"].all()
        clauses.append(f"level with {peer}" if tied else f"{words.span(peered['over_peer'])} than {peer}")
    if not clauses and best["lead"].notna().any():
        tied = (best["outcome"] == "tie").all()
        clauses.append(
            f"{'level with' if tied else words.span(best['lead'].dropna()) + ' than'} its best rival"
        )
    if clauses:
        label = best["label" if len(best) == 1 else "series"].iloc[0]
        yield f"{words.name(label)} is {', and '.join(clauses)}"


def _apart(one: verdict.Timing, other: verdict.Timing) -> bool:
    return verdict.clearly_faster(*sorted((one, other)))


def _with_copies(part: Part, ranked: pd.DataFrame) -> Iterator[Statement]:
    if (ranked["on_gpu"] & ranked["total_ms"].notna()).any():
        totals, opening = ranking.standings(part.cases, "total_ms"), "With allocation and copies,"
        for problem, rows in totals[totals["outcome"] != "alone"].groupby("problem", sort=False):
            for text in leaders(part, rows):
                yield Statement("fastest", "total", f"{opening} {text}.", _about(part, problem))
            # The margin of a GPU variant, which is what the copies change.
            for text in _margins(part, rows[rows["on_gpu"]], totals) if rows["on_gpu"].any() else ():
                yield Statement("margin", "total", f"{opening} {text}.", _about(part, problem))
    elif ranked.groupby(ranking.CONTEST)["on_gpu"].nunique().max() > 1:
        text = "GPU times leave out the copies to and from the device; measure.phases counts them."
        yield Statement("fastest", "time", text)
