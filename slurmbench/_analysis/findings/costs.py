"""Sentences on other measures of cost than a burst's time: sustained time, energy and the caller's wait."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from slurmbench._analysis import words
from slurmbench._analysis.findings import speed
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part, doubt_about
from slurmbench._model import verdict


class Cost(NamedTuple):
    column: str
    name: str
    larger: str  # how a larger value reads
    table: str
    verbs: speed.Verbs | None  # if its table marks the least


_COSTS = (
    Cost(
        "sustained_ms",
        "sustained time",
        "takes {} as long back to back",
        "sustained",
        speed.Verbs("is fastest back to back", "tie back to back", "is fastest or tied back to back"),
    ),
    Cost(
        "energy_j",
        "energy",
        "uses {} the energy",
        "energy",
        speed.Verbs(
            "uses the least energy", "tie for the least energy", "uses the least energy, or ties for it,"
        ),
    ),
    Cost("graph_ms", "time in a CUDA graph", "takes {} as long in a graph", "cases", None),
    Cost("wall_ms", "wall_ms", "its caller waits {} as long", "cases", None),
)
NOTABLE_SLOWDOWN = 1.03  # of sustained load against bursts


def findings(part: Part) -> Iterator[Statement]:
    for cost in _COSTS:
        if cost.column in part.cost_standings:
            yield from _by_cost(part, cost)
    sustained = part.best[part.best["sustained_ms"] > NOTABLE_SLOWDOWN * part.best["time_ms"]]
    if not sustained.empty:
        span = words.span(sustained["time_ms"] / sustained["sustained_ms"])
        text = f"Back to back, {words.cases_of(sustained['variant'])} ran {span} than in bursts."
        yield Statement("cost", "sustained", text)
    missing = part.best[part.best["sustained_detail"] != ""]
    for detail, rows in missing.groupby("sustained_detail", sort=False):
        text = f"Sustained time, power or energy is missing for {words.cases_of(rows['variant'])}"
        yield Statement("cost", "cases", f"{text}: {detail.rstrip('.')}.")
    for detail, rows in part.best[part.best["graph_detail"] != ""].groupby("graph_detail", sort=False):
        text = f"The time in a CUDA graph is missing for {words.cases_of(rows['variant'])}"
        yield Statement("cost", "cases", f"{text}: {detail.rstrip('.')}.")


class _Priced(NamedTuple):
    """A series at one point, with its time in bursts and its other cost."""

    row: int
    variant: str
    series: str
    where: str
    leads: bool
    time: verdict.Timing
    cost: verdict.Timing | None
    cheapest: bool


def _by_cost(part: Part, cost: Cost) -> Iterator[Statement]:
    """Who costs least, as the cost's table marks it, and whether that is who is fastest in bursts."""
    by_cost = part.cost_standings[cost.column][
        ["problem", "point", "series", "label", "where", "value", "timing", "outcome", "unsure"]
    ]
    costs, outcomes = by_cost["timing"].to_dict(), by_cost["outcome"].to_dict()
    contests: dict[str, dict[int, list[_Priced]]] = {}
    columns = ["problem", "point", "variant", "series", "where", "outcome", "timing"]
    for row, problem, point, variant, series, where, outcome, time in part.standings[columns].itertuples():
        if outcome != "alone":
            leads, cheapest = outcome != "behind", outcomes.get(row) in ("win", "tie")
            priced = _Priced(row, variant, series, where, leads, time, costs.get(row), cheapest)
            contests.setdefault(problem, {}).setdefault(point, []).append(priced)
    for problem, points in contests.items():
        texts = list(_reversals(part, cost, points.values()))
        contested = by_cost[(by_cost["problem"] == problem) & (by_cost["outcome"] != "alone")]
        if cost.verbs and not contested.empty:
            texts += speed.leaders(part, contested, cost.verbs)[:1]  # the table has every point
            if all(map(_winner_holds, points.values())):
                texts[-1] += f". The winner holds: the fastest in bursts is also best or tied by {cost.name}"
        about = problem if len(part.problems) > 1 else ""
        yield from (Statement("cost", cost.table, f"{text}.", about) for text in texts)


def _winner_holds(contest: list[_Priced]) -> bool:
    return all(each.cost for each in contest) and any(each.leads and each.cheapest for each in contest)


class _Reversal(NamedTuple):
    fast: _Priced
    cheap: _Priced
    extra_cost: float  # that of the faster one, as a factor


def _reversal(fast: _Priced, cheap: _Priced) -> _Reversal | None:
    if not (fast.cost and cheap.cost):
        return None
    if verdict.clearly_faster(fast.time, cheap.time) and verdict.clearly_faster(cheap.cost, fast.cost):
        return _Reversal(fast, cheap, fast.cost.value / cheap.cost.value)
    return None


def _reversals(part: Part, cost: Cost, contests: Iterable[list[_Priced]]) -> Iterator[str]:
    """Where what wins in bursts clearly loses by this cost: to the cheapest rival, or to the baseline."""
    overall: list[_Reversal] = []
    against_baseline: dict[tuple[str, str], list[_Reversal]] = {}
    for contest in contests:
        priced = sorted((each for each in contest if each.cost), key=attrgetter("cost"))
        # A leader without this cost might be the cheapest.
        if all(each.cost for each in contest if each.leads):
            winner = next(each for each in priced if each.leads)
            if found := _reversal(winner, priced[0]):
                overall.append(found)
        if baseline := next((each for each in priced if each.variant == part.baseline), None):
            for each in priced:
                if found := _reversal(each, baseline):
                    against_baseline.setdefault((each.series, baseline.series), []).append(found)
    told = {(each.fast.series, each.cheap.series) for each in overall}
    groups = [("The winner differs", overall)] if overall else []
    groups += [("The order turns round", own) for pair, own in against_baseline.items() if pair not in told]
    for opening, own in groups:
        fast, cheap, extra_cost = max(own, key=attrgetter("extra_cost"))
        share = f" at {len(own)} of {len(part.points)} points" if len(part.points) > 1 else ""
        where = f"at {fast.where}, " if len(part.points) > 1 else ""
        doubt = doubt_about(part.standings.loc[[each.fast.row for each in own]])
        yield (
            f"{opening} by {cost.name}{share}: {where}{words.name(fast.series)} is "
            f"{words.relative(cheap.time.value / fast.time.value)} than {words.name(cheap.series)} "
            f"in bursts, but {cost.larger.format(words.factor(extra_cost))}{doubt}"
        )
