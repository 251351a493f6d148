"""The first screen's ranking: for each problem, the variants in order, with their speedups and verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.findings.cautions import HAZARDS
from slurmbench._analysis.parts import Part
from slurmbench._model.status import Flag, Status

UNOPPOSED = "no rival on their problem"
_SHOWN_FLAGS = (*HAZARDS, Flag.BUSY_CPU, Flag.SHARED_GPU)


@dataclass(frozen=True)
class Standing:
    variant: str
    name: str
    """With its best setting, if that is the same at every point."""
    time_ms: float | None
    """At the point where the variants are set side by side."""
    speedup: float | None
    """The geometric mean over the points where both it and the reference are ok."""
    spread: str
    """The least and the greatest of those speedups."""
    standing: str
    leads: bool
    verdict: str
    alarming: bool


@dataclass(frozen=True)
class Board:
    problem: str
    """Empty if the run has only one."""
    reference: str
    """What the speedups are over: the baseline, or else the slowest of the variants with the most points."""
    note: str
    entries: list[Standing]


def boards(part: Part) -> list[Board]:
    """A ranking for each problem. Problems that have only one variant share the last ranking."""
    cases = part.cases
    rivals = cases.groupby("problem")["series"].nunique()
    lone = [problem for problem in part.problems[1:] if rivals.get(problem) == 1]
    groups = {problem: [problem] for problem in part.problems if problem in rivals}
    if len(lone) > 1:
        groups = {problem: own for problem, own in groups.items() if problem not in lone} | {UNOPPOSED: lone}
    return [
        _board(part, title if len(part.problems) > 1 else "", problems) for title, problems in groups.items()
    ]


def time_heading(part: Part, found: Sequence[Board]) -> str:
    """The heading of the entries' times. It is empty where speedups over many points say more."""
    if len(part.points) == 1:
        return "time"
    if part.common_point is None or any(board.reference for board in found):
        return ""
    return f"time at {part.wheres[part.common_point]}"


def _board(part: Part, title: str, problems: list[str]) -> Board:
    cases, ranked = (rows[rows["problem"].isin(problems)] for rows in (part.cases, part.standings))
    order = list(dict.fromkeys([*ranking.in_order(ranked), *cases["series"]]))
    base = part.standings[part.standings["variant"] == part.baseline].drop_duplicates("point")
    if base["point"].isin(ranked["point"]).any():
        reference = part.baseline or ""
    elif len(problems) == 1 and ranked["series"].nunique() > 1:
        points = ranked["series"].value_counts()
        reference = next(name for name in reversed(order) if points.get(name) == points.max())
        base = ranked[ranked["series"] == reference]
    else:
        reference, base = "", base[:0]
    ranked = ranked.assign(speedup=ranked["point"].map(base.set_index("point")["value"]) / ranked["value"])
    note = "" if base["problem"].isin(problems).all() else f"{reference} solves another problem"
    of_series = dict(list(ranked.groupby("series")))
    entries = {
        series: _entry(part, own, of_series.get(series, ranked[:0]), with_problem=len(problems) > 1)
        for series, own in cases.groupby("series")
    }
    return Board(title, reference, note, [entries[series] for series in order])


def _entry(part: Part, cases: pd.DataFrame, ranked: pd.DataFrame, with_problem: bool) -> Standing:
    """The ranking's row for one series, from all its `cases` and its standings, `ranked`."""
    # A search is expected to try settings that fail, as long as one works at the point.
    cases = cases[~(cases["rejected"] & cases.groupby("point")["timed"].transform("any"))]
    first, speedups = cases.iloc[0], ranked["speedup"].dropna()
    name = ranked["label"].iloc[0] if ranked["label"].nunique() == 1 else first["series"]
    if with_problem and first["series"] == first["variant"]:
        name += f" [{first['change']}]"
    least, most = (words.number(pick(speedups, default=1)) for pick in (min, max))
    verdict, alarming = _verdict(cases)
    if alarming and len(ranked) and ranked["label"].nunique() == 1 and cases["label"].nunique() > 1:
        # The name is that of the best setting, which must not be blamed for the others.
        named = cases["label"] == ranked["label"].iloc[0]
        (own, _), (others, others_alarming) = _verdict(cases[named]), _verdict(cases[~named])
        verdict = f"{own}; other settings: {others}" if others_alarming and others != own else own
    return Standing(
        variant=first["variant"],
        name=name,
        time_ms=next(iter(ranked.loc[ranked["point"] == part.common_point, "value"]), None),
        speedup=ranking.geometric_mean(speedups) if len(speedups) else None,
        spread=f"{least} to {most}" if least != most else "",
        standing=_standing(ranked, len(part.points)),
        leads=bool(ranked["outcome"].isin(["win", "tie"]).any()),
        verdict=verdict,
        alarming=alarming,
    )


def _standing(ranked: pd.DataFrame, points: int) -> str:
    outcomes = ranked["outcome"].mask((ranked["outcome"] == "win") & ranked["unsure"], "unsure")
    names = {"win": "fastest", "tie": "tied", "unsure": "perhaps fastest"}
    counts = {name: int((outcomes == outcome).sum()) for outcome, name in names.items()}
    return ", ".join(name if points == 1 else f"{name} at {count}" for name, count in counts.items() if count)


def _verdict(cases: pd.DataFrame) -> tuple[str, bool]:
    """The statuses of a series' cases and the flags that matter most, and whether any is bad news."""
    counts = cases["status"].value_counts(sort=False)
    parts = list(counts.index) if len(counts) == 1 else [f"{n:,} {status}" for status, n in counts.items()]
    present = {flag for flags in cases.loc[~cases["outranked"], "flags"] for flag in flags}
    flags = [flag.value for flag in _SHOWN_FLAGS if flag in present]
    return ", ".join([*parts, *flags]), bool(flags) or not set(counts.index) <= {Status.OK, Status.SKIPPED}
