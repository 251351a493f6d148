"""A verdict for each case of two runs.

The samples of one run say little about the next: clocks, temperature and where memory lands all
change in between. So the error of a log ratio has two terms, the scatter within each run and the
drift between them, and a change counts only if it stands out from both.
"""

from __future__ import annotations

import json
import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from slurmbench._analysis import words
from slurmbench._analysis.load import Results
from slurmbench._analysis.parts import axis_values, flagged, make_part
from slurmbench._analysis.ranking import DEVICE_JITTER_MS
from slurmbench._model.errors import InputError
from slurmbench._model.status import UNFINISHED

FALSE_ALARMS = 0.01  # the chance that any case of an unchanged run is called changed
Z_95 = NormalDist().inv_cdf(0.975)
MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)

# Drift is a standard deviation of the log ratio. It is estimated from the two runs and kept within
# these limits; the upper one stops a real change of uneven size from passing as drift.
DEVICE_DRIFT = (0.01, 0.02)
HOST_DRIFT = (0.05, 0.25)
DEVICE_TIMERS = ("cupti", "events")
LEAST_FOR_DRIFT = 3  # cases of one variant
STRETCHES = 4  # into which a case's samples are cut, to see its time wander
SCATTER_WITHOUT_INTERVAL = 0.03  # unless a device's timer gave several samples, which show their own

COLUMNS = [
    *("case_id", "variant", "params", "override", "point", "old_status", "new_status", "old_ms", "new_ms"),
    *("ratio", "ratio_low", "ratio_high", "p_value", "verdict", "regression", "detail"),
]
VERDICTS = (
    *("broken", "slower", "faster", "fixed", "inconclusive", "same"),
    *("baseline", "pending", "untimed", "added", "removed"),
)


def compare_runs(
    old: Results, new: Results, *, threshold: float = 0.05, relative: bool = False
) -> pd.DataFrame:
    """A row per case, with `verdict`, `regression`, and `ratio`: the new time over the old.

    With `relative`, each time is first divided by that of its own run's baseline at the same
    point. `attrs["warnings"]` lists what may make the runs unfit to compare.
    """
    if not 0 <= threshold < math.inf:
        raise InputError(f"the threshold must be a share such as 0.05, not {threshold}")
    runs = [old, new]
    before, after = (_cases(run, relative) for run in runs)
    if before.index.intersection(after.index).empty:
        raise InputError(
            f"{runs[0].folder.name} and {runs[1].folder.name} have no case in common",
            "Cases match when the workload, variant name, params, override and point are all the same.",
        )
    if relative and runs[0].manifest["baseline"] != runs[1].manifest["baseline"]:
        raise InputError("--relative needs the same baseline in both runs")
    identity = ["variant", "params", "override", "point", "label", "where"]
    table = pd.concat([after[identity], before.loc[before.index.difference(after.index), identity]])
    before, after = before.reindex(table.index), after.reindex(table.index)
    for side, cases in (("old", before), ("new", after)):
        table[f"{side}_status"], table[f"{side}_ms"] = cases["status"], cases["time_ms"]

    change = np.log(after["value"] / before["value"])
    on_device = before["timer"].isin(DEVICE_TIMERS) & after["timer"].isin(DEVICE_TIMERS)
    busy = before["busy"].eq(True) | after["busy"].eq(True)
    drift = np.where(
        on_device,
        _drift(change[on_device], table["variant"], DEVICE_DRIFT),
        _drift(change[~on_device & ~busy], table["variant"], HOST_DRIFT),
    )
    error = np.sqrt(before["variance"] + after["variance"] + drift**2)
    table["ratio"] = np.exp(change)
    table["ratio_low"], table["ratio_high"] = np.exp(change - Z_95 * error), np.exp(change + Z_95 * error)
    table["p_value"] = _holm((change / error).dropna().map(lambda z: math.erfc(abs(z) / math.sqrt(2))))

    table["verdict"], table["detail"] = _verdicts(table, after, busy, threshold)
    table["regression"] = table["verdict"].isin(["slower", "broken"])
    table = table.rename_axis("case_id").reset_index()[[*COLUMNS, "label", "where"]]
    table.attrs["warnings"] = _warnings(runs, before, after, relative)
    return table


def _cases(run: Results, relative: bool) -> pd.DataFrame:
    """By case_id: `value` to compare, and the `variance` of its logarithm within this run."""
    part = make_part(run)
    cases = part.cases.set_index("case_id")
    cases["value"] = cases["time_ms"]
    taken = cases[["samples_ms", "time_low_ms", "time_high_ms", "timer"]]
    cases["variance"] = [_scatter(*row) ** 2 for row in taken.itertuples(index=False)]
    cases["busy"] = flagged(cases, "busy_cpu")
    cases["variance"] += (DEVICE_JITTER_MS / cases["time_ms"]) ** 2
    cases["is_baseline"] = relative & (cases["variant"] == part.baseline)
    if relative:
        if part.baseline is None:
            raise InputError(f"--relative needs a baseline, and {run.folder.name} has none")
        base = cases[cases["is_baseline"] & cases["timed"]].drop_duplicates("point").set_index("point")
        cases["value"] = (cases["value"] / cases["point"].map(base["value"])).mask(cases["is_baseline"])
        cases["variance"] += cases["point"].map(base["variance"])
        cases["busy"] |= cases["point"].isin(base.index[base["busy"]])
    points = map(json.dumps, axis_values(run.cases, run.manifest))
    cases["point"] = pd.Series(list(points), index=[words.clean(text) for text in run.cases["case_id"]])
    return cases


def _scatter(samples: list[float], low: float, high: float, timer: str) -> float:
    """The standard error of a log median, or how far the time wandered during the run if that is more."""
    logs = np.log([sample for sample in samples if sample > 0])
    if not low > 0:
        if len(logs) < 2:
            return SCATTER_WITHOUT_INTERVAL
        return max(0 if timer in DEVICE_TIMERS else SCATTER_WITHOUT_INTERVAL, float(logs.std(ddof=1)))
    error = math.log(high / low) / (2 * Z_95)
    if len(logs) < 2 * STRETCHES:
        return error
    stretches = logs[: len(logs) // STRETCHES * STRETCHES].reshape(STRETCHES, -1)
    return max(error, float(np.median(stretches, axis=1).std(ddof=1)) / math.sqrt(STRETCHES))


def _drift(change: pd.Series, variant: pd.Series, limits: tuple[float, float]) -> float:
    """How far cases moved apart from the rest of their variant, which an edit tends to move as one."""
    change = change.dropna()
    group = change.groupby(variant[change.index])
    apart = (change - group.transform("median"))[group.transform("size") >= LEAST_FOR_DRIFT]
    return float(np.clip(MAD_TO_SIGMA * apart.abs().median(), *limits)) if len(apart) else limits[0]


def _holm(p_values: pd.Series) -> pd.Series:
    """Holm's correction, which holds however the cases depend on one another."""
    ascending = p_values.astype(float).sort_values()
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1)


def _verdicts(
    table: pd.DataFrame, after: pd.DataFrame, busy: pd.Series, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    old, new, limit = table["old_status"], table["new_status"], 1 + threshold
    significant = table["p_value"] < FALSE_ALARMS
    large = (table["ratio"] > limit) | (table["ratio"] < 1 / limit)
    became = "now " + new.fillna("") + (": " + after["detail"].fillna("")).where(after["detail"] != "", "")
    # The first rule that holds decides.
    rules = [
        (old.isna(), "added", ""),
        (new.isna(), "removed", ""),
        (new == "pending", "pending", "has not run yet"),
        (old.isin(UNFINISHED), "added", "was " + old.fillna("")),
        ((old == "ok") & (new != "ok"), "broken", became),
        (table["old_ms"].notna() & table["new_ms"].isna(), "broken", became),
        (table["old_ms"].isna() & table["new_ms"].notna(), "fixed", "was " + old.fillna("")),
        (table["new_ms"].isna(), "untimed", new.fillna("")),
        (after["is_baseline"].eq(True), "baseline", ""),
        (table["ratio"].isna(), "inconclusive", "the baseline has no time at this point"),
        (busy, "inconclusive", "timed on busy cores"),
        (significant & large & (table["ratio"] > 1), "slower", ""),
        (significant & large, "faster", ""),
        ((table["ratio_low"] >= 1 / limit) & (table["ratio_high"] <= limit), "same", ""),
        (large, "inconclusive", "could be noise or drift"),
    ]
    holds = [rule[0].to_numpy(bool) for rule in rules]
    verdict = np.select(holds, [rule[1] for rule in rules], "inconclusive")
    details = [np.asarray(rule[2], dtype=object) for rule in rules]
    return verdict, np.select(holds, details, "the interval reaches past the threshold")


def _warnings(runs: list[Results], before: pd.DataFrame, after: pd.DataFrame, relative: bool) -> list[str]:
    found = []
    if runs[0].folder.resolve() == runs[1].folder.resolve():
        found.append(f"OLD and NEW are the same run, {runs[0].folder.name}.")
    both = before["time_ms"].notna() & after["time_ms"].notna()
    old, new = before[both], after[both]
    if not both.any():
        found.append("No case has a time in both runs.")
    advice = "" if relative else " --relative judges each variant against its own run's baseline."

    def differing(column: str) -> str:
        pairs = dict.fromkeys(
            f"{a} then {b}" for a, b in zip(old[column], new[column], strict=True) if a != b
        )
        return words.listing(pairs, 3) if pairs else ""

    if devices := differing("device"):
        found.append(f"The devices differ: {devices}.{advice}")
    elif moved := int((old["device_id"] != new["device_id"]).sum()):
        found.append(f"{words.count(moved, 'case')} ran on another device of the same model.{advice}")
    if timers := differing("timer"):
        found.append(f"The timers differ: {timers}.")
    caches = [run.manifest.get("measure", {}).get("cache") for run in runs]
    if caches[0] != caches[1]:
        found.append(f"measure.cache differs: {caches[0]} then {caches[1]}.")
    for flag in ("throttled", "shared_gpu", "busy_cpu"):
        if how_many := int((flagged(old, flag) | flagged(new, flag)).sum()):
            found.append(f"{words.count(how_many, 'case')} had the flag {flag} in one run or both.")
    if gone := int(after["status"].isna().sum()):
        found.append(f"NEW lacks {words.count(gone, 'case')} of OLD.")
    return found
