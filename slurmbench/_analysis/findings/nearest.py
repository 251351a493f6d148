"""What `load_kernel` loses at a shape that was not measured, found by leaving out each point in turn."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from typing import Any

import pandas as pd

from slurmbench._analysis import words
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part

LEAST_POINTS, MOST_POINTS = 3, 200


def findings(part: Part) -> Iterator[Statement]:
    points = part.points.to_dict("index")
    for series, rows in part.settings.groupby("series", sort=False):
        contested = (rows["rivals"] > 0).any() and LEAST_POINTS <= rows["point"].nunique() <= MOST_POINTS
        costs = list(_costs(rows, points)) if contested else []
        known = [each for each in costs if each is not None]
        if known and max(known) > 1:
            text = (
                f"{words.name(series)}: with each point left out in turn, the nearest point's best setting, "
                f"which load_kernel would use, takes {words.factor(statistics.geometric_mean(known))} the "
                f"best time on average, and at most {words.factor(max(known))}"
            )
            if len(known) < len(costs):
                text += f"; at {len(costs) - len(known)} of {len(costs)} points it has no time"
            yield Statement("params", "best", f"{text}.")


def _costs(rows: pd.DataFrame, points: dict[int, dict[str, Any]]) -> Iterator[float | None]:
    """What each point loses by using its neighbour's setting; None if that was not timed there."""
    slowdowns = rows.groupby(["point", "setting"])["slowdown"].min().to_dict()
    best = rows.sort_values(["outranked", "slowdown"]).drop_duplicates("point").set_index("point")["setting"]
    for point in best.index:
        far, nearest = min(
            (_distance(points[point], points[other]), other) for other in best.index.drop(point)
        )
        if far < math.inf:
            yield slowdowns.get((point, best[nearest]))


def _distance(one: dict[str, Any], other: dict[str, Any]) -> float:
    """The distance of two points, in doublings of their sizes. Other axes must be equal."""
    total = 0.0
    for name, value in one.items():
        if value != other[name]:
            sizes = all(type(each) is int and each > 0 for each in (value, other[name]))
            total += abs(math.log2(value / other[name])) if sizes else math.inf
    return total
