"""Which cases a report explains, and against which rivals. The explaining itself is `explain`'s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.excerpts import Excerpt, costliest_lines
from slurmbench._analysis.explain import Explanation, RankedCause, SourceLines, explain_case
from slurmbench._analysis.explain.case import profile_of
from slurmbench._analysis.explain.rank import SAME_TIME
from slurmbench._analysis.parts import Part
from slurmbench._model import verdict

# In one report. Each takes time and up to 20 kB of the page, so not every case can have one.
MOST_DIAGNOSES = 48


@dataclass(frozen=True)
class Diagnosis:
    """Of one series, at one point."""

    case: pd.Series
    """A row of `Part.best`, as is `rival`."""
    limits: Explanation
    rival: pd.Series | None
    """None, as is `gap`, if no variant is clearly faster on the same problem and device."""
    gap: Explanation | None
    excerpts: list[Excerpt]

    @property
    def main_limit(self) -> RankedCause | None:
        """What to call it bound by, if the causes explain most of its time.

        A fault that its faster rival has as much of is passed over: a reader would take it for the reason.
        """
        causes = self.limits.causes if self.limits.explained else []
        if self.gap:
            differing = {"at_roof", *(cause.cause for cause in self.gap.causes)}
            causes = [cause for cause in causes if cause.cause in differing]
        return causes[0] if causes else None


def diagnose(part: Part, lines: SourceLines, most: int = MOST_DIAGNOSES) -> list[Diagnosis]:
    """One for each series that has a time on a GPU; or, of too many, for the `most` that matter most."""
    pairs = [(case, _rival(part, case)) for _, case in _subjects(part)[:most].iterrows()]
    needed = {row["case_id"] for pair in pairs for row in pair if row is not None}
    # Each explanation searches these tables, so they are cut down once.
    results = replace(part.results, metrics=_of_cases(part.results.metrics, needed))
    lines = replace(lines, rows=_of_cases(lines.rows, needed))
    stored = {row["case_id"]: row for _, row in _of_cases(results.cases, needed).iterrows()}
    profiles = {case_id: profile_of(results, lines, row) for case_id, row in stored.items()}
    explain = partial(explain_case, results, lines, profiles=profiles)
    found = []
    for case, rival in pairs:
        own = stored[case["case_id"]]
        limits = explain(own)
        gap = None if rival is None else explain(own, stored[rival["case_id"]])
        causes = [*(gap.causes if gap else []), *limits.causes]
        blamed = [(cause.file, cause.line) for cause in causes if cause.file and cause.line]
        # The profiler may have run the kernels more slowly than the timer did.
        sampled = profiles[case["case_id"]].total("sass_time")
        excerpts = costliest_lines(lines, case["case_id"], max(sampled, case["time_ms"] / 1e3), blamed)
        found.append(Diagnosis(case, limits, rival, gap, excerpts))
    return found


def main_limits(diagnoses: Sequence[Diagnosis]) -> dict[str, str]:
    """By case_id, in a few words."""
    return {each.case["case_id"]: in_a_sentence(each.main_limit) for each in diagnoses if each.main_limit}


def figures(cause: RankedCause) -> list[tuple[str, str, str]]:
    """Its evidence: each label, its value, and the rival's or nothing."""
    parted = (figure.partition(": ") for figure in words.clean(cause.evidence).split("; ") if figure)
    return [(label, *values.partition(" against ")[::2]) for label, _, values in parted]


def in_a_sentence(cause: RankedCause) -> str:
    """Reads after "bound by"."""
    return "the roof" if cause.cause == "at_roof" else cause.title[0].lower() + cause.title[1:]


def _of_cases(rows: pd.DataFrame, case_ids: set[str]) -> pd.DataFrame:
    return rows[rows["case_id"].isin(case_ids)]


def _subjects(part: Part) -> pd.DataFrame:
    """The case to explain of each series, in the order in which they matter."""
    best = part.best[part.best["on_gpu"]]
    if best.empty:
        return best
    points = dict.fromkeys([part.common_point, *ranking.points_by_size(part.cases)])
    keys = pd.DataFrame(
        {
            "bare": best["profiler"] == "",
            "place": best["point"].map({point: place for place, point in enumerate(points)}),
        }
    )
    # Where the variants are set side by side, or else at its largest point; but counters come first.
    chosen = best.loc[keys.sort_values(["bare", "place"], kind="stable").index].drop_duplicates("series")
    chosen = chosen.sort_values("time_ms", kind="stable")
    # A variant that sweeps an override has many series, which must not crowd out the other variants.
    order = pd.DataFrame(
        {
            "turn": chosen.groupby("variant").cumcount(),
            "not_baseline": chosen["variant"] != part.baseline,
            "library": chosen["library"],
        }
    )
    return chosen.loc[order.sort_values(list(order), kind="stable").index]


def _rival(part: Part, case: pd.Series) -> pd.Series | None:
    """The baseline if that is clearly faster; or else the fastest variant, if that is."""
    here = part.best[part.best["point"] == case["point"]]
    here = here[here["ok"] & (here["problem"] == case["problem"]) & (here["device"] == case["device"])]
    clear = ranking.pairwise(verdict.clearly_faster, here["timing"], [case["timing"]] * len(here))
    faster = here[clear & (here["time_ms"] * (1 + SAME_TIME) < case["time_ms"])]
    faster = faster.sort_values("time_ms", kind="stable")
    if faster.empty:
        return None
    baseline = faster[faster["variant"] == part.baseline]
    # Of those that tie for fastest a library's is taken, so that noise does not change the rival.
    fastest = faster["timing"].iloc[0]
    libraries = faster[faster["library"] & faster["timing"].map(lambda each: verdict.tied(each, fastest))]
    return next(rows.iloc[0] for rows in (baseline, libraries, faster) if not rows.empty)
