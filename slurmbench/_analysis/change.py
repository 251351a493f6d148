"""The verdicts on many pairs of cases at once, with the drift that the pairs show between them."""

from __future__ import annotations

from statistics import NormalDist

import numpy as np
import pandas as pd

from slurmbench._model import verdict

MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)
# The drift between two runs is estimated from their cases, and kept within these limits. The upper
# one stops a real change of uneven size from passing as drift.
DEVICE_DRIFT = (0.01, 0.02)
HOST_DRIFT = (0.05, 0.25)
LEAST_FOR_DRIFT = 3  # cases of one variant


def judge(before: pd.DataFrame, after: pd.DataFrame, threshold: float, one_run: bool) -> pd.DataFrame:
    """For the rows with a `timing` on both sides: `ratio`, its interval, `p_value`, `verdict` and `busy`."""
    both = before["timing"].notna() & after["timing"].notna()
    before, after = before[both], after[both]
    pairs = list(zip(before["timing"], after["timing"], strict=True))
    moves = pd.Series([np.log(new.value / old.value) for old, new in pairs], after.index, float)
    on_device = np.array([old.on_device and new.on_device for old, new in pairs], bool)
    busy = np.array([old.busy or new.busy for old, new in pairs], bool)
    drifts = np.where(
        on_device,
        _drift(moves[on_device], after["variant"], DEVICE_DRIFT),
        _drift(moves[~on_device & ~busy], after["variant"], HOST_DRIFT),
    )
    # A resumed run can have the cases of one point in two jobs.
    in_turns = (before["job_id"] == after["job_id"]) & (before["device_id"] == after["device_id"]) & one_run
    # A revision that changed none of the variant's files has a copy of the same measurement.
    copied = (before["fingerprint"] != "") & (before["fingerprint"] == after["fingerprint"]) & (moves == 0)
    changes = [
        verdict.Change(1, 0) if one_run and copy else verdict.change(*pair, None if turns else drift)
        for pair, drift, turns, copy in zip(pairs, drifts, in_turns, copied, strict=True)
    ]
    rows = [
        (each.ratio, *each.interval, p_value, each.verdict(threshold, p_value).value)
        for each, p_value in zip(changes, verdict.corrected_p_values(changes), strict=True)
    ]
    numbers = ["ratio", "ratio_low", "ratio_high", "p_value"]
    table = pd.DataFrame(rows, after.index, [*numbers, "verdict"])
    return table.astype(dict.fromkeys(numbers, float)).assign(busy=busy)


def _drift(moves: pd.Series, variant: pd.Series, limits: tuple[float, float]) -> float:
    """The drift between two runs: how far each case moved from the rest of its variant."""
    group = moves.groupby(variant[moves.index])
    apart = (moves - group.transform("median"))[group.transform("size") >= LEAST_FOR_DRIFT]
    return float(np.clip(MAD_TO_SIGMA * apart.abs().median(), *limits)) if len(apart) else limits[0]
