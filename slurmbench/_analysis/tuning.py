"""What the settings of a variant's params are worth, whether a grid or a search tried them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from slurmbench._analysis import ranking
from slurmbench._analysis.points import Assignment, is_number, ordered
from slurmbench._model import verdict

MOST_FITTED_POINTS = 24
MOST_DEGREE = 2  # of the curve that stands for a numeric param with too many values to fit each
GROSS_EFFECT = 1.25  # in a full grid, no noise that the samples missed is taken to reach this


@dataclass(frozen=True)
class SharedSetting:
    """The one setting that does best over all the points, and its time over the best at each."""

    setting: str
    typical: float  # the geometric mean
    worst: float
    worst_where: str
    screened: bool  # some of its times were taken briefly


def settings(cases: pd.DataFrame) -> pd.DataFrame:
    """The `ok` cases of series that sweep params, the best first at each point.

    `slowdown` is the time, or its search's objective, over that of the best setting at the point. `leading`
    says whether it ties with that setting, and `rivals` counts the other `ok` settings there.
    """
    tuned = ranking.with_values(cases[cases["ok"] & (cases["setting"] != "")])
    if (tuned["objective"] != "time_ms").any():
        parts = (ranking.with_values(rows, str(column)) for column, rows in tuned.groupby("objective"))
        tuned = pd.concat(parts).sort_index()
    tuned = tuned.sort_values(["outranked", "value"], kind="stable")
    group = tuned.groupby(["point", "series"])
    best = group[["value", "timing"]].transform("first")
    # A screened time can lie below the best by luck.
    slowdown = (tuned["value"] / best["value"]).clip(lower=1)
    leading = ~tuned["outranked"] & ranking.pairwise(verdict.tied, tuned["timing"], best["timing"])
    return tuned.assign(slowdown=slowdown, leading=leading, rivals=group["value"].transform("size") - 1)


def swept_params(rows: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(key for swept in rows["swept"] for key in swept))


def shared_setting(rows: pd.DataFrame) -> SharedSetting | None:
    """The best setting for all the points of one series; None if no setting is ok at all of them."""
    everywhere = rows[rows.groupby("setting")["point"].transform("size") == rows["point"].nunique()]
    if everywhere.empty:
        return None
    typical = np.log(everywhere["slowdown"]).groupby(everywhere["setting"], sort=False).mean()
    own = everywhere[everywhere["setting"] == typical.idxmin()]
    worst = own.loc[own["slowdown"].idxmax()]
    return SharedSetting(
        worst["setting"],
        float(np.exp(typical.min())),
        worst["slowdown"],
        worst["where"],
        own["screened"].any(),
    )


def progress(cases: pd.DataFrame) -> pd.DataFrame:
    """The trials of searches in order, with `so_far`: the least time of an `ok` setting until then."""
    trials = cases[cases["trial"].notna()].sort_values("trial", kind="stable")
    time = trials["time_ms"].where(trials["ok"], np.inf)
    return trials.assign(
        so_far=time.groupby([trials["series"], trials["point"]]).cummin().replace(np.inf, np.nan)
    )


def effects(rows: pd.DataFrame) -> pd.DataFrame:
    """For each param of one series' `settings`, the largest first: `effect`, and whether it is `clear`.

    The effect is the time at the param's worst value over that at its best. It comes from a
    least-squares fit of log time to all the params at once, since a search changes several together.
    It is clear if an F test tells it from what the fit leaves unexplained. A full grid may have too few
    settings for that, so there a gross effect only has to stand out from the samples' own noise.
    """
    params = swept_params(rows)
    swept, times = rows["swept"].to_numpy(), np.log(rows["value"].to_numpy())
    points = list(rows.groupby("point").indices.values())
    points = points[:: -(-len(points) // MOST_FITTED_POINTS)]
    fits = pd.DataFrame(
        [row for at in points for row in _fit(list(swept[at]), times[at], params)],
        columns=["param", "spread", "explained", "terms", "unexplained", "spare", "complete"],
    )
    noise = np.mean([verdict.change(timing, timing).error ** 2 / 2 for timing in rows["timing"]])
    level, found = verdict.FALSE_ALARMS / len(params), []
    for param, own in fits.groupby("param", sort=False):
        effect, terms, spare = math.exp(own["spread"].mean()), own["terms"].sum(), own["spare"].sum()
        explained = own["explained"].sum() / max(terms, 1)
        unexplained = max(own["unexplained"].sum() / max(spare, 1), noise)
        clear = _f_test(explained / unexplained, terms, spare) < level
        if own["complete"].all() and effect > GROSS_EFFECT:
            clear = _f_test(explained / noise, terms, math.inf) < level
        found.append((param, effect, clear))
    table = pd.DataFrame(found, columns=["param", "effect", "clear"])
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def _f_test(statistic: float, terms: float, spare: float) -> float:
    """The p-value of an F statistic with these degrees of freedom, by Paulson's approximation."""
    if not (terms and spare and statistic > 0):
        return 1.0
    a, b, root = 2 / (9 * terms), 2 / (9 * spare), statistic ** (1 / 3)
    return NormalDist().cdf(-((1 - b) * root - (1 - a)) / math.sqrt(a + b * root**2))


def _fit(tried: list[Assignment], times: np.ndarray, params: list[str]) -> list[tuple[object, ...]]:
    """At one point, a row for each param that took several values."""
    cells = {param: [setting.get(param) for setting in tried] for param in params}
    counts = {param: len(set(own)) for param, own in cells.items() if len(set(own)) > 1}
    complete = len(times) == math.prod(counts.values())
    each_value = complete or 2 * sum(counts.values()) <= len(times)
    terms = {param: _terms(cells[param], each_value) for param in counts}

    def solve(chosen: list[str]) -> tuple[np.ndarray, float, int]:
        design = np.hstack([np.ones((len(times), 1)), *(terms[param] for param in chosen)])
        weights, _, rank, _ = np.linalg.lstsq(design, times, rcond=1e-9)
        return weights, float(((design @ weights - times) ** 2).sum()), int(rank)

    weights, unexplained, rank = solve(list(terms))
    rows: list[tuple[object, ...]] = []
    start = 1
    for param, columns in terms.items():
        own, start = weights[start : start + columns.shape[1]], start + columns.shape[1]
        _, without, lower_rank = solve([other for other in terms if other != param])
        spread, explained = np.ptp(columns @ own), without - unexplained
        rows.append((param, spread, explained, rank - lower_rank, unexplained, len(times) - rank, complete))
    return rows


def _terms(cells: list[Any], each_value: bool) -> np.ndarray:
    """A param's columns in the fit: one for each value, or else the powers of its logarithm."""
    values = ordered(cells)
    if each_value or len(values) <= MOST_DEGREE + 1 or not all(map(is_number, values)):
        return np.array([[cell == value for value in values] for cell in cells], float)
    sizes = np.log(np.array(cells, float) + (0 if values[0] > 0 else 1 - values[0]))
    return np.vander(sizes - sizes.mean(), MOST_DEGREE + 1)[:, :-1]
