"""Sentences on the best settings of a variant's params, and on the search that found them."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import axes, ranking, tuning, words
from slurmbench._analysis.findings.statement import Statement, outcome_of
from slurmbench._analysis.parts import Part

NOTABLE_EFFECT = 1.02
MOST_POINTS_NAMED = 2  # each with its own best setting


def findings(part: Part) -> Iterator[Statement]:
    tuned = part.settings.sort_index()
    for series, rows in tuned.groupby("series", sort=False):
        name = words.name(series)
        contested = rows[rows["rivals"] > 0]
        if not contested.empty:
            yield Statement("params", "best", f"{name}: {_best(part, contested)}.")
        if rows["point"].nunique() > 1 and (text := _one_for_all(part.cases, rows)):
            yield Statement("params", f"one-setting-{series}", f"{name}: {text}.")
        if len(tuning.swept_params(rows)) > 1 and not contested.empty:
            yield Statement("params", f"params-{series}", f"{name}: {_effects(tuning.effects(contested))}.")
    for series, trials in part.cases[part.cases["trial"].notna()].groupby("series", sort=False):
        yield Statement("params", f"search-{series}", f"{words.name(series)}: {_search(trials)}.")


def _best(part: Part, rows: pd.DataFrame) -> str:
    points = set(rows["point"])
    merit = rows.assign(behind=rows["slowdown"] * (1 + rows["outranked"])).groupby("setting", sort=False)
    merit = merit.agg(leads=("leading", "sum"), typical=("behind", "mean"))
    merit = merit.sort_values(["leads", "typical"], ascending=[False, True], kind="stable")
    always = list(merit.index[merit["leads"] == len(points)])
    everywhere = f" at {words.every_point(len(points))}" if len(points) > 1 else ""
    if len(points) == 1 and len(part.points) > 1:
        everywhere = f" at {rows['where'].iloc[0]}"
    if len(always) == len(merit):
        return f"all {len(merit)} settings tie{everywhere}"
    if len(always) > 1:
        shown = (f"({setting})" if ", " in setting else setting for setting in always)
        text = f"{words.listing(shown, 4)} tie for best{everywhere}"
    elif always:
        text = f"{always[0]} is best{' or tied' if merit['leads'].sum() > len(points) else ''}{everywhere}"
    elif len(points) <= MOST_POINTS_NAMED:
        winners = rows[rows["leading"]].sort_values(["point", "slowdown"]).drop_duplicates("point")
        ties = " or tied" if rows["leading"].sum() > len(winners) else ""
        text = "; ".join(f"{row.setting} is best{ties} at {row.where}" for row in winners.itertuples())
    else:
        won = rows.loc[rows["leading"] & (rows["setting"] == merit.index[0]), "point"]
        where = axes.describe(part.points, set(won), points)
        text = f"{merit.index[0]} is best or tied at {len(won)} of {len(points)} points"
        text += f" ({where})" if where else ""
    if rows["searched"].any():  # how bad a search's worst trial was says little
        return text
    worst = rows.loc[rows["slowdown"].idxmax()]
    text += f". The worst, {worst['setting']}, takes {'up to ' if len(points) > 1 else ''}"
    return f"{text}{words.factor(worst['slowdown'])} as long"


def _one_for_all(cases: pd.DataFrame, rows: pd.DataFrame) -> str:
    """What it costs to use one setting at all points; empty if one is the best everywhere."""
    points = rows["point"].nunique()
    if (rows.groupby("setting")["leading"].sum() == points).any():
        return ""
    shared = tuning.shared_setting(rows)
    if shared is None:
        tried = cases[(cases["series"] == rows["series"].iloc[0]) & cases["point"].isin(rows["point"])]
        tried_everywhere = (tried.loc[tried["setting"] != "", "setting"].value_counts() == points).any()
        verb = "is ok" if tried_everywhere else "was tried"
        return f"no setting {verb} at every point, so the cost of one setting for all is not known"
    caveat = "; some of its times were taken only briefly" if shared.screened else ""
    return (
        f"one setting for all points, {shared.setting}, would take {words.factor(shared.typical)} the best "
        f"time on average, and at most {words.factor(shared.worst)} (at {shared.worst_where})"
        f"{caveat}"
    )


def _effects(effects: pd.DataFrame) -> str:
    matter = effects["clear"] & (effects["effect"] >= NOTABLE_EFFECT)
    if not matter.any():
        return "no param has a clear effect of its own"
    shown = (f"{words.clean(row.param)} ({words.factor(row.effect)})" for row in effects[matter].itertuples())
    text = f"its time depends on {words.listing(shown, 4)}"
    rest = [words.clean(param) for param in effects.loc[~matter, "param"]]
    if rest:
        text += f", but not clearly on {words.listing(rest, 4)}"
    return f"{text}. A factor is the time at the param's worst value over that at its best"


def _search(trials: pd.DataFrame) -> str:
    points = trials["point"].nunique()
    text = f"the search made {words.count(len(trials), 'trial')}"
    text += f" over {points} points" if points > 1 else ""
    if objectives := set(trials["objective"]) - {"time_ms"}:
        text += f", ranked them by {objectives.pop()} (the figures for its params use that too)"
    winners = ranking.fastest_settings(trials[trials["ok"]])["trial"]
    if not winners.empty:
        first, last = int(winners.min()), int(winners.max())
        text += ", and found its best " + (
            f"between trials {first} and {last}" if last > first else f"at trial {first}"
        )
    rejected = trials.loc[trials["rejected"], "status"].value_counts(sort=False)
    if not rejected.empty:
        causes = (f"{count:,} {outcome_of(status)}" for status, count in rejected.items())
        text += f". Of the settings tried, {words.listing(causes)}"
    return text
