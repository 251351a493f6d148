"""Whether a time changed: the error of the ratio of two medians, and what counts as significant.

The samples of one run say little about the next: clocks, temperature and where memory lands all
change in between. So across runs the error of a log ratio has two terms, the scatter within each
run and the drift between them. Cases that were sampled in turns share their drift, which cancels.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from slurmbench._analysis.ranking import DEVICE_JITTER_MS

FALSE_ALARMS = 0.01  # the chance that any case of an unchanged run is called changed
Z_95 = NormalDist().inv_cdf(0.975)
MAD_TO_SIGMA = 1 / NormalDist().inv_cdf(0.75)

# Drift is a standard deviation of the log ratio. It is estimated from the two runs and kept within
# these limits; the upper one stops a real change of uneven size from passing as drift.
DEVICE_DRIFT = (0.01, 0.02)
HOST_DRIFT = (0.05, 0.25)
# Even in turns, two copies of a kernel have their code and outputs at different addresses, and a
# GPU's clock has steps of 32 ns.
DEVICE_IN_TURNS, HOST_IN_TURNS, JITTER_IN_TURNS_MS = 0.002, 0.01, 0.00007
DEVICE_TIMERS = ("cupti", "events")
LEAST_FOR_DRIFT = 3  # cases of one variant
STRETCHES = 4  # into which a case's samples are cut, to see its time wander
SCATTER_WITHOUT_INTERVAL = 0.03  # unless a device's timer gave several samples, which show their own


def with_scatter(cases: pd.DataFrame) -> pd.DataFrame:
    """Adds `value` to compare, the `variance` of its logarithm, and `per_jitter`.

    A jitter of j ms adds j² times `per_jitter` to the variance. A screened time has no value.
    """
    taken = cases[["samples_ms", "time_low_ms", "time_high_ms", "timer"]]
    return cases.assign(
        value=cases["time_ms"].mask(cases["screened"]),
        variance=np.array([_scatter(*row) ** 2 for row in taken.itertuples(False, None)], float),
        per_jitter=cases["time_ms"] ** -2,
    )


def judge(before: pd.DataFrame, after: pd.DataFrame, threshold: float, one_run: bool) -> pd.DataFrame:
    """For pairs of cases `with_scatter`: the ratio with its interval, `p_value` and `busy`.

    The ratio is `large` if it is past the threshold, and the time `moved` if it is significant as well.
    """
    change = np.log(after["value"] / before["value"])
    on_device = before["timer"].isin(DEVICE_TIMERS) & after["timer"].isin(DEVICE_TIMERS)
    busy = before["busy"].eq(True) | after["busy"].eq(True)
    # A resumed run can have the cases of one point in two jobs.
    in_turns = (before["job_id"] == after["job_id"]) & (before["device_id"] == after["device_id"]) & one_run
    drift = np.select(
        [in_turns & on_device, in_turns, on_device],
        [DEVICE_IN_TURNS, HOST_IN_TURNS, _drift(change[on_device], after["variant"], DEVICE_DRIFT)],
        _drift(change[~on_device & ~busy], after["variant"], HOST_DRIFT),
    )
    jitter = np.where(in_turns, JITTER_IN_TURNS_MS, DEVICE_JITTER_MS)
    variance = (
        before["variance"] + after["variance"] + jitter**2 * (before["per_jitter"] + after["per_jitter"])
    )
    error = np.sqrt(variance + drift**2)
    if one_run:  # a revision that changed none of the variant's files has a copy of the same measurement
        copied = (before["fingerprint"] != "") & (before["fingerprint"] == after["fingerprint"])
        error = error.mask(copied & (change == 0), 0)
    z = (change / error).dropna()
    p_value = _holm(z.map(lambda score: math.erfc(abs(score) / math.sqrt(2)))).reindex(change.index)
    ratio = np.exp(change)
    large = (ratio > 1 + threshold) | (ratio < 1 / (1 + threshold))
    return pd.DataFrame(
        {
            "ratio": ratio,
            "ratio_low": np.exp(change - Z_95 * error),
            "ratio_high": np.exp(change + Z_95 * error),
            "p_value": p_value,
            "busy": busy,
            "large": large,
            "moved": large & (p_value < FALSE_ALARMS) & ~busy,
        }
    )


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
