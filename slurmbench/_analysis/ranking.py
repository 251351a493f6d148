"""Who is fastest, within one problem at one point, and by how much."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from slurmbench._model import verdict
from slurmbench._model.status import Status

CONTEST = ["point", "problem"]
ARENA = [*CONTEST, "device"]


def with_values(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """The cases that have `column`, with it as their `value` and in their `timing`."""
    cases = cases[cases[column] > 0].assign(value=lambda rows: rows[column])
    if column == "time_ms":
        return cases
    pairs = zip(cases["timing"], cases["value"], strict=True)
    timings = [timing.with_reading(column, value) for timing, value in pairs]
    return cases.assign(timing=pd.Series(timings, cases.index, object))


def pairwise(rule: Callable[..., bool], ones: pd.Series, others: Iterable[object]) -> pd.Series:
    """A rule of `verdict`, row by row, for two columns of timings. False where the other has none."""
    pairs = zip(ones, others, strict=True)
    holds = [isinstance(other, verdict.Timing) and rule(one, other) for one, other in pairs]
    return pd.Series(holds, ones.index, bool)


def fastest_settings(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """For each series at each point, its fastest timed case, or its best by its search's objective.

    It is one that is `ok` if there is one.
    """
    keys = cases.loc[
        (cases[column] > 0) & ~cases["outranked"], ["point", "series", "ok", "minimised", column]
    ]
    keys = keys.sort_values(["ok", "minimised", column], ascending=[False, True, True], kind="stable")
    return with_values(cases.loc[keys.drop_duplicates(["point", "series"]).index.sort_values()], column)


def one_for_each(cases: pd.DataFrame, best: pd.DataFrame) -> pd.DataFrame:
    """For each series at each point, its case in `best`; or, with none there, one that says why."""
    untimed = cases.loc[~cases["timed"], "status"]
    # A failure is more worth showing than a skip.
    order = untimed.index[(untimed == Status.SKIPPED).argsort(kind="stable")]
    keys = cases.loc[[*best.index, *order], ["point", "series"]]
    return cases.loc[keys.drop_duplicates().index.sort_values()]


def standings(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """A row per series and point, for `ok` cases only.

    `outcome` is win, tie, behind or alone; `unsure` marks the cases of a contest in which noise
    may be all that keeps one behind. `lead` is the time of the best other series over this one's.
    `peer` is the fastest library variant on the same problem and device.
    """
    best = fastest_settings(cases[cases["ok"]], column).sort_values("value", kind="stable")
    contest = best.groupby(CONTEST).ngroup()
    values = best["value"].groupby(contest)
    first = best[["value", "timing"]].groupby(contest).transform("first")
    place, leading = values.cumcount(), pairwise(verdict.tied, best["timing"], first["timing"])
    runner_up = best["value"].where(place == 1).groupby(contest).transform("min")
    best["lead"] = runner_up.where(place == 0, first["value"]) / best["value"]
    alone, shared = values.transform("size") == 1, leading.groupby(contest).transform("sum") > 1
    best["outcome"] = np.select([alone, leading & shared, leading], ["alone", "tie", "win"], "behind")
    beaten = pairwise(verdict.clearly_faster, first["timing"], best["timing"])
    best["unsure"] = (~leading & ~beaten).groupby(contest).transform("any")

    peers = best[best["library"]].drop_duplicates(ARENA)[[*ARENA, "series", "value", "timing"]]
    peer = best[ARENA].merge(peers, on=ARENA, how="left").set_axis(best.index)
    peer = peer.where(~best["library"], axis=0)
    best["peer"] = peer["series"].astype(object)
    best["over_peer"] = peer["value"].astype(float) / best["value"]
    best["ties_peer"] = pairwise(verdict.tied, best["timing"], peer["timing"])
    return best.sort_index()


def over_library(cases: pd.DataFrame) -> pd.Series:
    """Each `ok` case's speedup over the fastest library case on the same problem and device."""
    time = cases["time_ms"].where(cases["ok"])
    peer = (
        time.where(cases["library"] & ~cases["outranked"])
        .groupby([cases[key] for key in ARENA])
        .transform("min")
    )
    return (peer / time).mask(cases["library"])


def of_fastest_series(cases: pd.DataFrame, most: int) -> pd.DataFrame:
    """The cases of at most so many series: those that are, on average, nearest the best time at a point."""
    if cases["series"].nunique() <= most:
        return cases
    behind = np.log(cases["time_ms"] / cases.groupby("point")["time_ms"].transform("min"))
    return cases[cases["series"].isin(behind.groupby(cases["series"]).mean().nsmallest(most).index)]


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values.astype(float)).mean()))


def in_order(ranked: pd.DataFrame) -> list[str]:
    """The series of some `standings`, from the one that is on average nearest the best time."""
    rows = list(zip(*(ranked[column].tolist() for column in ("series", "value", *CONTEST)), strict=True))
    best: dict[tuple[int, str], float] = {}
    for _, value, point, problem in rows:
        best[point, problem] = min(value, best.get((point, problem), math.inf))
    merits: dict[str, list[tuple[float, float]]] = {}
    for series, value, point, problem in rows:
        merits.setdefault(series, []).append((math.log(value / best[point, problem]), value))
    return sorted(merits, key=lambda series: np.mean(merits[series], axis=0).tolist())


def summary(cases: pd.DataFrame, ranked: pd.DataFrame) -> pd.DataFrame:
    """A row per problem and series, fastest first. Speedups are geometric means over the points.

    `ranked` is the cases' `standings`. The settings that a search rejected are not counted.
    """
    keys = ["problem", "series"]
    table = (
        cases.assign(
            counted=~cases["rejected"], **cases[["rel_error", "approx_error"]].mask(cases["rejected"], axis=0)
        )
        .groupby(keys, sort=False)
        .agg(
            variant=("variant", "first"),
            library=("library", "first"),
            cases=("counted", "sum"),
            ok=("ok", "sum"),
            rel_error=("rel_error", "max"),
            approx_error=("approx_error", "max"),
        )
    )
    ranked = ranked.assign(
        wins=(ranked["outcome"] == "win") & ~ranked["unsure"],
        ties=ranked["outcome"] == "tie",
        **{column: np.log(ranked[column].astype(float)) for column in ("speedup", "over_peer")},
    )
    measured = ranked.groupby(keys, sort=False).agg(
        wins=("wins", "sum"),
        ties=("ties", "sum"),
        speedup=("speedup", "mean"),
        over_peer=("over_peer", "mean"),
        tflops=("tflops", "max"),
    )
    for column in ("speedup", "over_peer"):
        measured[column] = np.exp(measured[column].astype(float))
    table = table.join(measured).reset_index()
    problem_order = {name: index for index, name in enumerate(problems(cases))}
    places = {
        (problem, series): place
        for problem, rows in ranked.groupby("problem")
        for place, series in enumerate(in_order(rows))
    }
    order = [places.get(key, len(table)) for key in zip(table["problem"], table["series"], strict=True)]
    return table.iloc[np.lexsort((order, table["problem"].map(problem_order)))].reset_index(drop=True)


def problems(cases: pd.DataFrame) -> list[str]:
    """The problems in the config's order, except that the grid's own problem is first."""
    own = cases.loc[cases["override"].isin(["", "{}"]), "problem"]
    return list(dict.fromkeys([*own, *cases["problem"]]))


def points_by_size(cases: pd.DataFrame) -> list[int]:
    """The points that have a time, from the one with the most work down."""
    timed = cases.loc[cases["timed"], ["point", "flop_count", "time_ms"]]
    # The least time, which does not change when a slow variant fails.
    by_point = timed.groupby("point").agg({"flop_count": "max", "time_ms": "min"}).fillna(0)
    return [
        int(point) for point in by_point.sort_values(["flop_count", "time_ms"], kind="stable").index[::-1]
    ]


def common_point(cases: pd.DataFrame) -> int | None:
    """Where to set variants side by side: the largest of the points at which most series have a time."""
    series = cases.loc[cases["timed"], ["point", "series"]].groupby("point")["series"].nunique().to_dict()
    return max(points_by_size(cases), key=series.__getitem__, default=None)
