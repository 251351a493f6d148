"""What a run with ranks shows: how well a variant scales, and whether one rank is slower than the others."""

from __future__ import annotations

import statistics

import pandas as pd

from slurmbench._analysis import axes, trends
from slurmbench._analysis.parts import Part
from slurmbench._model.plan import RANKS

# A rank is slow in a case if it takes this many times the others' median. The gap must also be more than a
# collective leaves between equal ranks: on GPUs, on CPUs, and on CPUs whose threads wait for time slices.
SLOWER, GPU_GAP_MS, CPU_GAP_MS, BUSY_GAP_MS = 1.1, 0.02, 1, 8
# It is steadily so if that holds in this share of a variant's cases. With few of them it must be far slower.
STEADY_SHARE, ENOUGH_CASES, FAR_SLOWER = 0.8, 3, 1.5


def dimension(part: Part) -> axes.Dimension | None:
    """The dimension `ranks`, if the run varies it. A workload's own axis of that name does not count."""
    if not any(map(len, part.cases["rank_times_ms"])):
        return None
    return next((each for each in axes.dimensions(part.points) if RANKS in each.axes), None)


def efficiency(part: Part, along: axes.Dimension) -> pd.DataFrame:
    """The best cases, with `efficiency`: a rank's rate over its rate with the `fewest` ranks on that line.

    The rate is of the work that one rank is given, so it serves a fixed total and a growing one alike.
    """
    cases = trends.along(part.best[part.best["ok"]], along).sort_values("step", kind="stable")
    rates = (cases["tflops"], cases["bus_gb_s"], cases["byte_count"] / cases["time_ms"])
    rate = next((each for each in rates if each.notna().any()), rates[-1])
    at = along.axes.index(RANKS)
    cases = cases.assign(rate=rate, ranks=[along.values[step][at] for step in cases["step"]])[rate > 0]
    lines = cases.groupby(["facet", "series"])
    cases = cases.assign(
        efficiency=cases["rate"] / lines["rate"].transform("first"), fewest=lines["ranks"].transform("first")
    )
    return cases[lines["ranks"].transform("nunique") > 1]


def slow_ranks(part: Part) -> pd.DataFrame:
    """The cases in which a steadily slow rank was slow: its `rank`, `place` and `ratio` to the others."""
    cases = part.cases[part.cases["ok"] & part.cases["time_low_ms"].notna()]
    rows = []
    for case in cases[cases["rank_devices"].map(len) > 1].itertuples():
        times, places = case.rank_times_ms, case.rank_devices
        usual = GPU_GAP_MS if case.on_gpu else BUSY_GAP_MS if case.busy else CPU_GAP_MS
        gap = max(usual, case.time_high_ms - case.time_low_ms)
        for rank, (time, place) in enumerate(zip(times, places, strict=False)):
            others = statistics.median(times[:rank] + times[rank + 1 :])
            if others > 0:
                slow = time > max(SLOWER * others, others + gap)
                rows.append((case.row, case.variant, rank, place, time / others, slow))
    found = pd.DataFrame(rows, columns=["row", "variant", "rank", "place", "ratio", "slow"])
    found = found.astype({"ratio": float, "slow": bool})
    own = found.groupby(["variant", "rank", "place"])
    telling = (own["slow"].transform("size") >= ENOUGH_CASES) | (own["ratio"].transform("min") >= FAR_SLOWER)
    return found[found["slow"] & telling & (own["slow"].transform("mean") >= STEADY_SHARE)]
