"""Sentences on how time grows, and on where one variant passes another."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import axes, ranking, trends, words
from slurmbench._analysis.findings.statement import Statement
from slurmbench._analysis.parts import Part

MOST_CROSSINGS = 4  # along one axis
MOST_SERIES = 40  # that are paired up in search of crossings: the fastest


def findings(part: Part) -> Iterator[Statement]:
    best = part.best[part.best["ok"]]
    with_copies = ranking.fastest_settings(part.cases[part.cases["ok"]], "total_ms")
    for dimension in axes.dimensions(part.points):
        line = trends.main_line(best, dimension)
        if line.empty or not dimension.has_order:
            continue
        yield from _growth(line, dimension)
        for text in _crossings(line, dimension):
            yield Statement("scaling", f"latency-{dimension.title}", f"{text}.")
        totals = trends.main_line(with_copies, dimension)
        if totals["on_gpu"].any():
            for text in _crossings(totals, dimension):
                yield Statement("scaling", f"total-{dimension.title}", f"With allocation and copies, {text}.")


def _facet(line: pd.DataFrame) -> str:
    facet = line["facet"].iloc[0]
    return f" (at {facet})" if facet else ""


def _growth(line: pd.DataFrame, dimension: axes.Dimension) -> Iterator[Statement]:
    growth = trends.growth(line, "x" if dimension.numeric else "flop_count").sort_values("exponent")
    if growth.empty:
        return
    first, last = (dimension.text(growth[end].iloc[0]) for end in ("first", "last"))
    groups = growth.groupby(growth["exponent"].round(1) + 0.0)["series"]  # adding 0 turns -0.0 into 0.0
    powers = "; ".join(f"{exponent:.1f} for {words.names(series, 4)}" for exponent, series in groups)
    size = dimension.title if dimension.numeric else "the FLOP count"
    span = f"From {dimension.name} = {first} to {last}{_facet(line)}"
    yield Statement(
        "scaling", f"latency-{dimension.title}", f"{span}, time grows as {size} to the power {powers}."
    )


def _crossings(line: pd.DataFrame, dimension: axes.Dimension) -> Iterator[str]:
    found = trends.crossings(ranking.of_fastest_series(line, MOST_SERIES), dimension.numeric)
    seen = found[~found["extrapolated"]].groupby(["winner", "before", "after", "cross_problem"], sort=False)
    sentences = [
        f"{words.name(winner)} overtakes {words.names(rows['loser'], 4)}{_other_problem(crossed)} between "
        f"{dimension.name} = {dimension.text(before)} and {dimension.text(after)}{_facet(line)}"
        for (winner, before, after, crossed), rows in seen
    ]
    sentences += [
        f"Extrapolated, not measured: {words.name(row.winner)} would overtake {words.name(row.loser)}"
        f"{_other_problem(row.cross_problem)} near {dimension.title} = {_roughly(row.x)}{_facet(line)}"
        for row in found[found["extrapolated"]].itertuples()
    ]
    yield from sentences[:MOST_CROSSINGS]


def _roughly(value: float) -> str:
    return f"{float(f'{value:.2g}'):.10g}"


def _other_problem(crossed: bool) -> str:
    return " (on another problem)" if crossed else ""
