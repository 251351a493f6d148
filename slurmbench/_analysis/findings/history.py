"""Sentences on the commits that made a variant faster or slower, or broke it."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from slurmbench._analysis import revisions, words
from slurmbench._analysis.findings.statement import UNTIMED, Statement
from slurmbench._analysis.parts import Part, doubt_about


def findings(part: Part) -> Iterator[Statement]:
    for series, rows in part.history.groupby("series", sort=False):
        for text in _sentences(part, series, rows):
            yield Statement("history", f"revisions-{series}", f"{text}.")


def _sentences(part: Part, series: str, rows: pd.DataFrame) -> Iterator[str]:
    name, points = words.name(series), rows["point"].nunique()
    listed = part.revisions(rows["variant"].iloc[0])

    def at(some: pd.DataFrame) -> str:
        if len(part.points) == 1:
            return ""
        if len(some) == 1:
            return f" at {some['where'].iloc[0]}"
        return (
            f" at {words.every_point(points) if len(some) == points else f'{len(some)} of {points} points'}"
        )

    notable = rows[rows["step"] | ~rows["timed"]]
    for revision in listed:
        own = notable[notable["revision"] == words.clean(revision.name)]
        commit = words.commit(revision.name, revision.subject)
        for _, step in own[own["step"]].groupby(own["ratio"] > 1):
            gap = int(step["gap"].max())
            between = (
                f", or {'the revision' if gap == 1 else f'one of the {gap}'} before it with no time,"
                * bool(gap)
            )
            yield f"{commit}{between} made {name} {words.span(1 / step['ratio'])}{at(step)}"
        for status, failed in own[~own["timed"]].groupby("status", sort=False):
            where = at(failed)
            yield f"At {commit}, {name} {UNTIMED.get(status, f'ended as {status}')}{where and ','}{where}"
    compared = rows[rows["ratio"].notna()]
    if not compared.empty and not rows["step"].any():
        text = f"No step of over {revisions.STEP:.0%} stands out from the noise in the"
        yield f"{text} {len(listed)} revisions of {name}{doubt_about(compared)}"
    # Small changes add up, and so do several steps.
    crept = rows[rows["crept"]]
    if not crept.empty and rows.loc[rows["step"], "revision"].nunique() != 1:
        overall = words.span(1 / crept["overall"])
        yield f"From its first timed revision to its last, {name} became {overall}{at(crept)}"
