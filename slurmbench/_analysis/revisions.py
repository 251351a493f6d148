"""How each setting of a variant changed from commit to commit."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from slurmbench._analysis import pairs
from slurmbench._model.verdict import STEP, THRESHOLD, Verdict

MOVED = (Verdict.SLOWER, Verdict.FASTER)


@dataclass(frozen=True)
class RevisionHistory:
    """`steps`, `ends` and `since_timed` are tables of `pairs.judge`."""

    cases: pd.DataFrame
    """Those of the variants with several revisions, oldest first."""
    steps: pd.DataFrame
    """Each revision against the one before it; or, if that has no time, the last that has.

    `gap` counts the revisions between the two.
    """
    ends: pd.DataFrame
    """The last revision against the first, as `compare` judges them."""
    since_timed: pd.DataFrame
    """Where the first revision has no time, the last against the first that has."""

    @property
    def regressions(self) -> int:
        """The number of regressions that `compare` finds with its default threshold."""
        return int((self.ends["regression"] & ~(self.ends["ratio"] <= 1 + THRESHOLD)).sum())

    def with_steps(self) -> pd.DataFrame:
        """The cases with their step's `ratio`, `verdict` and `unjudged`, and whether each is `best`.

        A search's lesser trials are left out.
        """
        steps = self.steps.dropna(subset="new_row").sort_values("regression", kind="stable")
        steps = steps.drop_duplicates("new_row", keep="last")
        cases = self.cases.join(
            steps.set_index(steps["new_row"].astype(int))[["ratio", "verdict", "unjudged"]]
        )
        best = cases["row"].isin(pairs.best_of_contests(_by_revision(self.cases))["row"])
        return cases.assign(best=best)[
            best | ~(cases["outranked"] | cases["rejected"]) | (cases["verdict"] == Verdict.BROKEN)
        ]


def history(every: pd.DataFrame) -> RevisionHistory | None:
    cases = every[every.groupby("variant")["age"].transform("max") > 0]
    if cases.empty:
        return None
    cases = cases.assign(contest=cases.groupby(["variant", "override", "point"]).ngroup())
    revisions = cases.groupby(["contest", "age"], sort=False)["timed"].any().reset_index()
    contest, age = revisions["contest"], revisions["age"]
    timed_age = age.where(revisions["timed"]).groupby(contest)
    last_timed = timed_age.ffill().groupby(contest).shift()
    earlier = last_timed.where(revisions["timed"]).fillna(age.groupby(contest).shift())
    oldest, oldest_timed = age.groupby(contest).transform("max"), timed_age.transform("max")
    return RevisionHistory(
        cases,
        _judged(cases, revisions, earlier),
        _judged(cases, revisions, oldest.where(age == 0)),
        _judged(cases, revisions, oldest_timed.where((age == 0) & (oldest_timed < oldest))),
    )


def _by_revision(cases: pd.DataFrame) -> pd.DataFrame:
    return cases.assign(contest=cases.groupby(["contest", "age"]).ngroup())


def _judged(cases: pd.DataFrame, revisions: pd.DataFrame, earlier: pd.Series) -> pd.DataFrame:
    """`earlier` is the age of the revision to judge each of `revisions` against, or null."""
    wanted = revisions.assign(earlier=earlier, pair=revisions.index)[earlier > revisions["age"]]
    settings = cases.assign(number=cases.groupby(["contest", "params"]).ngroup())

    def side(age: str) -> pd.DataFrame:
        keys = wanted[["contest", "pair"]].assign(age=wanted[age].astype(int))
        rows = settings.merge(keys, on=["contest", "age"])
        return rows.assign(contest=rows["pair"]).set_axis(list(rows["pair"] * len(cases) + rows["number"]))

    table = pairs.judge(side("earlier"), side("age"), STEP, one_run=True)
    # A setting that only the earlier revision has belongs to the same step.
    table["new_revision"] = table.groupby("contest")["new_revision"].transform("first")
    return table.assign(gap=table["contest"].map(wanted["earlier"] - wanted["age"] - 1))
