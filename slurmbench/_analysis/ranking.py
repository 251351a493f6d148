"""Who is fastest, within one problem at one point, and by how much."""

from __future__ import annotations

import numpy as np
import pandas as pd

CONTEST = ["point", "problem"]
ARENA = [*CONTEST, "device"]
# A tight interval understates how far a time moves from run to run, so every time is given at
# least this much room on each side.
LEAST_MARGIN = 0.005
MARGIN_WITHOUT_INTERVAL = 0.05
# How far a GPU time moves from run to run whatever its size, as seen on two H200s.
DEVICE_JITTER_MS = 0.00015


def with_ranges(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """The cases that have `column`, as `value`, with the range `low` to `high` in which it ties."""
    cases = cases[cases[column] > 0]
    value = cases[column]
    low, high = value * (1 - MARGIN_WITHOUT_INTERVAL), value * (1 + MARGIN_WITHOUT_INTERVAL)
    # The kernel's own scatter is also in a total, which has no interval to itself.
    below = value - cases["time_ms"] + cases["time_low_ms"]
    above = value - cases["time_ms"] + cases["time_high_ms"]
    if column == "time_ms":
        bare = cases["time_low_ms"].isna()
        samples = cases.loc[bare, "samples_ms"]
        least = pd.Series([min(taken, default=np.nan) for taken in samples], samples.index, float)
        most = pd.Series([max(taken, default=np.nan) for taken in samples], samples.index, float)
        below, above = below.fillna(least), above.fillna(most)
        low, high = low.where(bare, value * (1 - LEAST_MARGIN)), high.where(bare, value * (1 + LEAST_MARGIN))
    jitter = DEVICE_JITTER_MS * cases["on_gpu"]
    low, high = np.fmin(low, value - jitter), np.fmax(high, value + jitter)
    return cases.assign(value=value, low=np.fmin(low, below), high=np.fmax(high, above))


def fastest_settings(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """For each series at each point, its fastest timed case; one that is `ok` if there is one."""
    timed = with_ranges(cases, column).sort_values(["ok", "value"], ascending=[False, True], kind="stable")
    return timed.drop_duplicates(["point", "series"]).sort_index()


def standings(cases: pd.DataFrame, column: str = "time_ms") -> pd.DataFrame:
    """A row per series and point, for `ok` cases only.

    `outcome` is win, tie, behind or alone. `lead` is the time of the best other series over
    this one's. `peer` is the fastest library variant on the same problem and device.
    """
    best = fastest_settings(cases[cases["ok"]], column).sort_values("value", kind="stable")
    contest = best.groupby(CONTEST)
    place = contest.cumcount()
    leading = best["low"] <= contest["high"].transform("first")
    keys = [best[key] for key in CONTEST]
    runner_up = best["value"].where(place == 1).groupby(keys).transform("min")
    best["lead"] = runner_up.where(place == 0, contest["value"].transform("min")) / best["value"]
    alone, shared = contest["value"].transform("size") == 1, leading.groupby(keys).transform("sum") > 1
    best["outcome"] = np.select([alone, leading & shared, leading], ["alone", "tie", "win"], "behind")

    peers = best[best["library"]].drop_duplicates(ARENA)[[*ARENA, "series", "value", "low", "high"]]
    peer = best[ARENA].merge(peers, on=ARENA, how="left").set_axis(best.index)
    peer = peer.where(~best["library"], axis=0)
    best["peer"] = peer["series"].astype(object)
    best["over_peer"] = peer["value"].astype(float) / best["value"]
    best["ties_peer"] = (best["low"] <= peer["high"]) & (peer["low"] <= best["high"])
    return best.sort_index()


def over_library(cases: pd.DataFrame) -> pd.Series:
    """Each `ok` case's speedup over the fastest library case on the same problem and device."""
    time = cases["time_ms"].where(cases["ok"])
    peer = time.where(cases["library"]).groupby([cases[key] for key in ARENA]).transform("min")
    return (peer / time).mask(cases["library"])


def of_fastest_series(cases: pd.DataFrame, most: int) -> pd.DataFrame:
    """The cases of at most so many series: those that are, on average, nearest the best time at a point."""
    behind = np.log(cases["time_ms"] / cases.groupby("point")["time_ms"].transform("min"))
    return cases[cases["series"].isin(behind.groupby(cases["series"]).mean().nsmallest(most).index)]


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values.astype(float)).mean()))


def summary(cases: pd.DataFrame) -> pd.DataFrame:
    """A row per problem and series, fastest first. Speedups are geometric means over the points."""
    keys = ["problem", "series"]
    table = cases.groupby(keys, sort=False).agg(
        variant=("variant", "first"),
        library=("library", "first"),
        cases=("ok", "size"),
        ok=("ok", "sum"),
        rel_error=("rel_error", "max"),
        approx_error=("approx_error", "max"),
    )
    ranked = standings(cases)
    ranked = ranked.assign(
        wins=ranked["outcome"] == "win",
        ties=ranked["outcome"] == "tie",
        **{column: np.log(ranked[column].astype(float)) for column in ("speedup", "over_peer", "lead")},
    )
    measured = ranked.groupby(keys, sort=False).agg(
        wins=("wins", "sum"),
        ties=("ties", "sum"),
        speedup=("speedup", "mean"),
        over_peer=("over_peer", "mean"),
        lead=("lead", "mean"),
        tflops=("tflops", "max"),
    )
    for column in ("speedup", "over_peer", "lead"):
        measured[column] = np.exp(measured[column].astype(float))
    table = table.join(measured).reset_index()
    table["order"] = table["problem"].map({name: index for index, name in enumerate(problems(cases))})
    table = table.sort_values(["order", "lead"], ascending=[True, False], kind="stable")
    return table.drop(columns="order").reset_index(drop=True)


def problems(cases: pd.DataFrame) -> list[str]:
    """In the config's order, but for the grid's own problem, which is first."""
    own = cases.loc[cases["override"].isin(["", "{}"]), "problem"]
    return list(dict.fromkeys([*own, *cases["problem"]]))


def largest_point(cases: pd.DataFrame) -> int | None:
    """The point that stands for the run: the one with the most work, of those where most series ran."""
    timed = cases[cases["timed"]]
    if timed.empty:
        return None
    by_point = timed.groupby("point").agg(
        series=("series", "nunique"), work=("flop_count", "max"), time=("time_ms", "median")
    )
    return int(by_point.fillna(0).sort_values(["series", "work", "time"], kind="stable").index[-1])


def tuning(cases: pd.DataFrame) -> pd.DataFrame:
    """The `ok` cases of series that sweep params.

    `slowdown` is the time over that of the best setting at the point, and `leading` says
    whether it ties with that setting.
    """
    tuned = with_ranges(cases[cases["ok"] & (cases["setting"] != "")]).sort_values("value", kind="stable")
    group = tuned.groupby(["point", "series"])
    tuned["slowdown"] = tuned["value"] / group["value"].transform("first")
    tuned["leading"] = tuned["low"] <= group["high"].transform("first")
    return tuned[group["value"].transform("size") > 1].sort_index()
