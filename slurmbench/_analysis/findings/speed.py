"""Sentences on who wins, by how much, and with which params."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import axes, ranking, words
from slurmbench._analysis.parts import Part, doubt_about, flagged

Finding = tuple[str, str, str]
MOST_LEADERS = 3  # named for one problem


def findings(part: Part) -> Iterator[Finding]:
    ranked = ranking.standings(part.cases)
    if ranked.empty:
        yield "fastest", "summary", "No case is ok, so nothing is ranked."
        return
    problems = ranking.problems(part.cases)
    contested = set(ranked.loc[ranked["outcome"] != "alone", "problem"])
    prefixes = {problem: f"{problem}: " if len(problems) > 1 else "" for problem in problems}
    for problem in problems:
        rows = ranked[ranked["problem"] == problem]
        doubt = doubt_about(rows)
        if problem in contested:
            yield "fastest", "time", f"{prefixes[problem]}{_winners(part, rows)}{doubt}."
        if not rows.empty:
            for text in _margins(part, rows, ranked):
                yield "margin", "summary", f"{prefixes[problem]}{text}{doubt}."
    yield from _unopposed(part, ranked[~ranked["problem"].isin(contested)], bool(contested))
    yield from _with_copies(part, ranked, prefixes)
    yield from _best_params(part)


def _winners(part: Part, rows: pd.DataFrame) -> str:
    rows = rows[rows["outcome"] != "alone"]
    points = set(rows["point"])
    contested = "" if len(points) == len(part.points) else " that have a rival"
    leaders: dict[tuple[str, ...], list[int]] = {}
    for point, group in rows[rows["outcome"] != "behind"].groupby("point"):
        leaders.setdefault(tuple(group["series"]), []).append(point)
    by_share = sorted(leaders.items(), key=lambda item: -len(item[1]))
    clauses: list[str] = []
    for series, won in by_share[:MOST_LEADERS]:
        leading = rows[rows["series"].isin(series) & rows["point"].isin(won)].sort_values("value")
        who = words.names(leading["label"] if len(won) == 1 else series, 4)
        verb = " tie" if len(series) > 1 else " is fastest"
        if len(part.points) == 1:
            clauses.append(f"{who}{verb}, at {words.duration(leading['value'].iloc[0])}")
        elif len(points) == 1:
            clauses.append(f"{who}{verb} at {leading['where'].iloc[0]}")
        elif len(won) == len(points):
            clauses.append(f"{who}{verb} at {words.every_point(len(won))}{contested}")
        else:
            where = axes.describe(part.points, won, points)
            share = f"{len(won)}" if clauses else f"{len(won)} of {len(points)} points{contested}"
            clauses.append(f"{who}{verb} at {share}" + (f" ({where})" if where else ""))
    if rest := sum(len(won) for _, won in by_share[MOST_LEADERS:]):
        clauses.append(f"other winners or ties take {rest}")
    return "; ".join(clauses)


def _unopposed(part: Part, rows: pd.DataFrame, others: bool) -> Iterator[Finding]:
    if rows.empty:
        return
    if others:
        verb = "has" if rows["series"].nunique() == 1 else "have"
        yield "fastest", "time", f"{words.names(rows['series'])} {verb} no rival on the same problem."
        return
    largest = rows[rows["point"] == ranking.largest_point(rows)].sort_values("value")
    times = words.listing(
        f"{words.name(row.label)} takes {words.duration(row.value)}" for row in largest.itertuples()
    )
    where = f" at {largest['where'].iloc[0]}" if len(part.points) > 1 else ""
    reason = " No two ok variants share a problem, so there is no winner."
    yield "fastest", "time", f"{times}{where}.{reason if part.cases['series'].nunique() > 1 else ''}"


def _margins(part: Part, rows: pd.DataFrame, ranked: pd.DataFrame) -> Iterator[str]:
    """For the best variant that is not a library's: against the baseline, and against its library peer."""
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
        value, low, high = (measured["point"].map(base[column]) for column in ("value", "low", "high"))
        tied = ((measured["low"] <= high) & (low <= measured["high"])).all()
        note = " (on another problem)" if flagged(measured, "cross_problem").any() else ""
        margin = "level with" if tied else f"{words.span(value / measured['value'])} than"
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


def _with_copies(part: Part, ranked: pd.DataFrame, prefixes: dict[str, str]) -> Iterator[Finding]:
    totals = ranking.standings(part.cases, "total_ms")
    if totals["on_gpu"].any():
        for problem, rows in totals[totals["outcome"] != "alone"].groupby("problem", sort=False):
            opening = f"{prefixes[problem]}With allocation and copies,"
            yield "fastest", "total", f"{opening} {_winners(part, rows)}."
            # The margin of a GPU variant, which is what the copies change.
            for text in _margins(part, rows[rows["on_gpu"]], totals) if rows["on_gpu"].any() else ():
                yield "margin", "total", f"{opening} {text}."
    elif ranked.groupby(ranking.CONTEST)["on_gpu"].nunique().max() > 1:
        text = "GPU times leave out the copies to and from the device; measure.phases counts them."
        yield "fastest", "time", text


def _best_params(part: Part) -> Iterator[Finding]:
    for series, rows in ranking.tuning(part.cases).groupby("series", sort=False):
        points = set(rows["point"])
        merit = rows.groupby("setting", sort=False).agg(
            leads=("leading", "sum"), typical=("slowdown", ranking.geometric_mean), worst=("slowdown", "max")
        )
        merit = merit.sort_values(["leads", "typical"], ascending=[False, True], kind="stable")
        always = list(merit.index[merit["leads"] == len(points)])
        everywhere = f" at {words.every_point(len(points))}" if len(points) > 1 else ""
        if len(always) == len(merit):
            text = f"all {len(merit)} settings tie{everywhere}"
        elif len(always) > 1:
            shown = (f"({setting})" if ", " in setting else setting for setting in always)
            text = f"{words.listing(shown, 4)} tie for best{everywhere}"
        elif always:
            text = (
                f"{always[0]} is best{' or tied' if merit['leads'].sum() > len(points) else ''}{everywhere}"
            )
        else:
            chosen = merit.index[0]
            won = rows.loc[rows["leading"] & (rows["setting"] == chosen), "point"]
            where = axes.describe(part.points, set(won), points)
            text = f"{chosen} is best or tied at {len(won)} of {len(points)} points" + (
                f" ({where})" if where else ""
            )
            if rows.loc[rows["setting"] == chosen, "point"].nunique() == len(points):
                text += f", and never over {words.factor(merit['worst'].iloc[0])} the best time"
        if len(always) < len(merit):
            worst = rows.loc[rows["slowdown"].idxmax()]
            text += f". The worst, {worst['setting']}, takes {'up to ' if everywhere else ''}"
            text += f"{words.factor(worst['slowdown'])} as long"
        yield "params", "tuning", f"{words.name(series)}: {text}."
