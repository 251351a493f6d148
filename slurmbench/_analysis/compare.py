"""A verdict for each case of two runs, or of one run's first and last revisions."""

from __future__ import annotations

import json
import math

import pandas as pd

from slurmbench._analysis import matching, pairs, words
from slurmbench._analysis.load import Results
from slurmbench._analysis.parts import Part, flagged, make_part
from slurmbench._model.errors import InputError
from slurmbench._model.status import Flag
from slurmbench._model.verdict import THRESHOLD

COLUMNS = [
    *("case_id", "variant", "params", "override", "point", "old_status", "new_status", "old_ms", "new_ms"),
    *("ratio", "ratio_low", "ratio_high", "p_value", "verdict", "regression", "unjudged", "detail"),
    *("old_revision", "new_revision"),
]


def compare_runs(
    old: Results, new: Results | None = None, *, threshold: float = THRESHOLD, relative: bool = False
) -> pd.DataFrame:
    """A row per case, with `verdict`, `regression`, `unjudged`, and `ratio`: the new time over the old.

    Two runs are compared at each variant's last revision. With no `new`, the first revision of
    `old` is compared with its last. With `relative`, each time is first divided by that of its own
    side's baseline at the same point. `attrs` has the names of the sides, `old` and `new`; `warnings`
    about what may make them unfit to compare; and `passed`: all was judged, and nothing regressed.
    """
    if not 0 <= threshold < math.inf:
        raise InputError(f"the threshold must be a share such as 0.05, not {threshold}")
    parts = [make_part(old)] * 2 if new is None else [make_part(old), make_part(new)]
    names = [words.clean(part.results.folder.name) for part in parts]
    if relative and parts[0].baseline != parts[1].baseline:
        raise InputError("--relative needs the same baseline in both runs")
    if relative and parts[0].baseline is None:
        raise InputError(f"--relative needs a baseline, and {names[0]} has none")
    chosen = _first_and_last(parts[0]) if new is None else matching.at_last_revisions(parts)
    # In one run, a baseline without revisions would divide both sides by the same time.
    divides = relative and (new is not None or parts[0].baseline in set(chosen[0]["variant"]))
    divisor = (parts[0].baseline or "") if divides else ""
    if divisor:
        chosen = [_over_baseline(cases, divisor) for cases in chosen]
    before, after = matching.keyed(parts, chosen)
    if not before["contest"].isin(after["contest"]).any():
        raise InputError(
            f"{names[0]} and {names[1]} have no case in common",
            "Cases match when the variant's name, override and point are the same.",
        )
    table = pairs.judge(before, after, threshold, new is None, divisor)
    if table["verdict"].isin([pairs.BASELINE, pairs.ADDED, pairs.REMOVED]).all():
        table["unjudged"] = True
    table["point"] = _points_as_json(parts[1], table["new_row"]).fillna(
        _points_as_json(parts[0], table["old_row"])
    )

    warnings = _warnings(parts, table, relative)
    if new is None:
        names = [_revision_name(names[0], *side) for side in ((before, "first"), (after, "last"))]
    elif old.folder.resolve() == new.folder.resolve():
        warnings.insert(0, f"OLD and NEW are the same run, {names[0]}.")
    # A search need not try the same settings twice.
    tried_others = table["searched"] & table["contest"].isin(after["contest"])
    if gone := int((table["new_status"].isna() & ~tried_others).sum()):
        warnings.append(f"NEW lacks {words.count(gone, 'case')} of OLD.")
    table = table.reset_index(drop=True)[[*COLUMNS, "label", "where"]]
    table.attrs = {
        "old": names[0],
        "new": names[1],
        "warnings": [words.plain(text) for text in warnings],
        "passed": not (table["regression"] | table["unjudged"]).any(),
    }
    return table


def _first_and_last(part: Part) -> list[pd.DataFrame]:
    oldest = part.every.groupby("variant")["age"].transform("max")
    if not (oldest > 0).any():
        problem = "has only one revision of each variant" if part.manifest.revisions else "has no revisions"
        raise InputError(
            f"{part.results.folder.name} {problem}, so there is nothing in it to compare",
            "Name two runs, or give a variant two commits or more, as in revisions: [main, HEAD]",
        )
    return [part.every[(oldest > 0) & (part.every["age"] == age)] for age in (oldest, 0)]


def _revision_name(run: str, cases: pd.DataFrame, role: str) -> str:
    revisions = set(cases["revision"].dropna())
    return f"{run} at {revisions.pop()}" if len(revisions) == 1 else f"{run} at the {role} revisions"


def _over_baseline(cases: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """The cases, with each `timing` as a multiple of the baseline's at the same point."""
    is_baseline = cases["variant"] == baseline
    base = cases[is_baseline & cases["timed"] & ~cases["screened"]].drop_duplicates("point")
    at_point = dict(zip(base["point"], base["timing"], strict=True))
    others = cases[~is_baseline & cases["timed"] & cases["point"].isin(at_point)]
    timings = [row.timing.over(at_point[row.point]) for row in others[["timing", "point"]].itertuples()]
    return cases.assign(timing=pd.Series(timings, others.index, object))


def _points_as_json(part: Part, rows: pd.Series) -> pd.Series:
    texts = [json.dumps(point) for point in matching.full_points(part)]
    return rows.map(part.every["point"].map(texts.__getitem__)).astype(object)


def _warnings(parts: list[Part], table: pd.DataFrame, relative: bool) -> list[str]:
    found = []
    both = table[table["old_ms"].notna() & table["new_ms"].notna()]
    old, new = (
        part.every.iloc[both[side].astype(int)]
        for part, side in zip(parts, ("old_row", "new_row"), strict=True)
    )
    old, new = old.set_axis(both.index), new.set_axis(both.index)
    if both.empty:
        found.append(f"No case has a time in both {'revisions' if parts[0] is parts[1] else 'runs'}.")
    advice = "" if relative else " --relative judges each variant against its own run's baseline."

    def differing(column: str) -> str:
        changes = dict.fromkeys(
            f"{a} then {b}" for a, b in zip(old[column], new[column], strict=True) if a != b
        )
        return words.listing(changes, 3) if changes else ""

    if devices := differing("device"):
        found.append(f"The devices differ: {devices}.{advice}")
    elif moved := int((old["device_id"] != new["device_id"]).sum()):
        found.append(f"{words.count(moved, 'case')} ran on another device of the same model.{advice}")
    if timers := differing("timer"):
        found.append(f"The timers differ: {timers}.")
    first, second = (part.manifest for part in parts)
    if first.workload.name != second.workload.name:
        found.append(words.clean(f"The workloads differ: {first.workload.name} then {second.workload.name}."))
    if first.measure.cache != second.measure.cache:
        found.append(f"measure.cache differs: {first.measure.cache} then {second.measure.cache}.")
    for flag in (Flag.THROTTLED, Flag.SHARED_GPU, Flag.BUSY_CPU):
        if how_many := int((flagged(old, flag) | flagged(new, flag)).sum()):
            found.append(f"{words.count(how_many, 'case')} had the flag {flag} in one run or both.")
    return found
