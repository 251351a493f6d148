"""Sentences on the commits that made a variant faster or slower, or broke it. The worst news is first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property

import pandas as pd

from slurmbench._analysis import outcomes, words
from slurmbench._analysis.findings.statement import Statement, outcome_of
from slurmbench._analysis.parts import Part
from slurmbench._analysis.revisions import MOVED, RevisionHistory
from slurmbench._model.status import UNFINISHED
from slurmbench._model.verdict import STEP, Verdict

_LINE = ["label", "point"]  # one setting at one point, through the revisions


class Order(IntEnum):
    BROKEN = 0
    SLOWER = 1
    UNJUDGED = 2
    UNDONE = 3
    FASTER = 4
    LEVEL = 5
    OLD_FAILURE = 6


News = Iterator[tuple[Order, str]]


def findings(part: Part) -> Iterator[Statement]:
    if part.history is None:
        return
    found = [
        (order, Statement("history", f"revisions-{series}", f"{text}.", alarming=order <= Order.UNJUDGED))
        for series in part.history.cases["series"].unique()
        for order, text in _Series(part, part.history, series).news()
    ]
    yield from (statement for _, statement in sorted(found, key=lambda each: each[0]))


class _Series:
    def __init__(self, part: Part, history: RevisionHistory, series: str) -> None:
        self.name, self.points = words.name(series), len(part.points)
        ends = pd.concat([history.ends, history.since_timed]) if len(history.since_timed) else history.ends
        self.cases, self.steps, self.ends = (
            table[table["series"] == series] for table in (history.cases, history.steps, ends)
        )
        listed = part.revisions(self.cases["variant"].iloc[0])
        self.commits = {words.clean(each.name): words.commit(each.name, each.subject) for each in listed}

    def news(self) -> News:
        found = [*self._breaks(), *self._steps(), *self._unjudged()]
        yield from found
        if not found and self.steps["ratio"].notna().any():
            text = (
                f"No step of over {STEP:.0%} stands out from the noise in the {len(self.commits)} revisions"
            )
            doubt = outcomes.unseen_slowdown(self.steps, STEP)
            yield Order.LEVEL, f"{text} of {self.name}" + (f", but {doubt}" if doubt else "")
        yield from self._overall()
        yield from self._other_failures()

    def _at(self, rows: pd.DataFrame, lead: str = "") -> str:
        return outcomes.places(rows, self.points, lead)

    @cached_property
    def _lasting_breaks(self) -> pd.DataFrame:
        """The steps that broke a setting which has not been ok since."""
        broken = self.steps[self.steps["verdict"] == Verdict.BROKEN]
        cases = self.cases
        last_ok = (
            cases["age"].where(cases["ok"]).groupby([cases["contest"], cases["params"]]).transform("min")
        )
        return broken[~broken["new_row"].isin(cases.index[last_ok < cases["age"]])]

    def _breaks(self) -> News:
        for (revision, status), rows in self._lasting_breaks.groupby(
            ["new_revision", "new_status"], sort=False
        ):
            who = outcomes.labels(rows)
            yield (
                Order.BROKEN,
                f"{self.commits[revision]} broke {who}{self._at(rows)}: it {outcome_of(status)}",
            )

    def _steps(self) -> News:
        moved = outcomes.largest_first(self.steps[self.steps["verdict"].isin(MOVED)])
        recovered = self.ends[self.ends["verdict"].isin([Verdict.SAME, Verdict.FASTER])]
        for (revision, verdict), rows in moved.groupby(["new_revision", "verdict"], sort=False):
            text = self.commits[revision]
            if gap := int(rows["gap"].max()):
                others = "the untimed revision" if gap == 1 else f"one of the {gap} untimed revisions"
                text += f", or {others} before it,"
            text += f" made {outcomes.labels(rows)} {words.span(1 / rows['ratio'])}{self._at(rows)}"
            if verdict == Verdict.FASTER:
                yield Order.FASTER, text
            elif _lines(rows).isin(_lines(recovered)).all():
                yield Order.UNDONE, f"{text}, but the last revision is no slower than the first"
            else:
                yield Order.SLOWER, text

    def _unjudged(self) -> News:
        steps = self.steps[self.steps["unjudged"] & (self.steps["verdict"] != Verdict.UNTIMED)]
        for _, rows in steps.groupby(outcomes.reasons(steps), sort=False):
            text = f"The change to {self.name} at {self._revisions(rows['new_revision'])} was not judged"
            yield Order.UNJUDGED, f"{text}{self._at(rows, ',')}: {outcomes.why_unjudged(rows)}"

    def _overall(self) -> News:
        """The change from the first revision to the last, unless a single step has told it already."""
        for verdict, order in zip(MOVED, (Order.SLOWER, Order.FASTER), strict=True):
            steps = self.steps[self.steps["verdict"].isin(MOVED)]
            single = steps[~steps.duplicated(_LINE, keep=False) & (steps["verdict"] == verdict)]
            rows = outcomes.largest_first(self.ends[self.ends["verdict"] == verdict])
            if not _lines(rows).isin(_lines(single)).all():
                text = f"From its first timed revision to its last, {outcomes.labels(rows)} became"
                yield order, f"{text} {words.span(1 / rows['ratio'])}{self._at(rows)}"
        broken = self.ends[self.ends["verdict"] == Verdict.BROKEN]
        for status, rows in broken[~_lines(broken).isin(_lines(self._lasting_breaks))].groupby("new_status"):
            text = f"{outcomes.labels(rows)} worked at first, and at the last revision {outcome_of(status)}"
            yield Order.BROKEN, text + self._at(rows, ",")
        unjudged = self.ends[self.ends["unjudged"] & (self.ends["verdict"] != Verdict.UNTIMED)]
        if not unjudged.empty and not any(self._unjudged()):
            text = f"The last revision of {self.name} was not judged against its first"
            yield Order.UNJUDGED, f"{text}{self._at(unjudged, ',')}: {outcomes.why_unjudged(unjudged)}"

    def _other_failures(self) -> News:
        """One sentence for all the revisions that failed alike. A search's failed trials are left out."""
        cases = self.cases
        nothing_works = ~cases.groupby(["contest", "age"])["timed"].transform("any")
        failed = cases[
            ~cases["timed"] & ~cases["status"].isin(UNFINISHED) & (nothing_works | ~cases["rejected"])
        ]
        # A lasting break stands for the failures that follow it.
        breaks = cases["age"].where(cases.index.isin(self._lasting_breaks["new_row"]))
        broken_since = breaks.groupby([cases["contest"], cases["params"]]).transform("max")
        failed = failed[~(failed["age"] <= broken_since[failed.index])]
        for status, rows in failed.groupby("status", sort=False):
            who = self.name if nothing_works[rows.index].all() else outcomes.labels(rows)
            text = f"At {self._revisions(rows['revision'])}, {who} {outcome_of(status)}"
            yield Order.OLD_FAILURE, text + self._at(rows, ",")

    def _revisions(self, names: pd.Series) -> str:
        """Revisions in words: one with its subject line, or several as 'c0 to c4 and c7'."""
        chosen = set(names)
        if len(chosen) == 1:
            return self.commits[chosen.pop()]
        runs = [list(run) for among, run in itertools.groupby(self.commits, chosen.__contains__) if among]
        parts = [text for run in runs for text in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else run)]
        return f"{len(chosen)} revisions ({words.listing(parts, 4)})"


def _lines(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[_LINE])
