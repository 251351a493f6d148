"""The quantities that charts show for each case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part, flagged
from slurmbench._model.status import Flag

MIB = 2**20
# What a chart needs of a case. Selecting rows is far quicker without the other columns.
PLOTTED = [
    *("point", "where", "variant", "series", "label", "setting", "problem", "override", "change"),
    *("status", "ok", "timed", "time_ms", "flop_count"),
]


@dataclass(frozen=True)
class Quantity:
    name: str
    title: str
    label: str
    """For the axis, with the unit."""
    caption: str
    rows: pd.DataFrame
    """Cases `with_values`."""


def with_values(cases: pd.DataFrame, y: pd.Series, interval: int = 0) -> pd.DataFrame:
    """Adds `y`, `y_low` and `y_high`. `interval` is 1 if y goes as the time, and -1 if as its inverse."""
    ends = [y * (cases[end] / cases["time_ms"]) ** interval for end in ("time_low_ms", "time_high_ms")]
    low, high = ends[::interval] if interval else [float("nan")] * 2
    return cases[PLOTTED].assign(y=y, y_low=low, y_high=high)


def measures(part: Part, every_setting: bool = False) -> Iterator[Quantity]:
    """The measures that have data. By default, each series is taken at its fastest setting."""
    for measure in _all(part, every_setting):
        rows = measure.rows[measure.rows["y"] > 0]
        if not rows.empty:
            tuned = not every_setting and (rows["setting"] != "").any()
            caption = measure.caption
            if tuned:
                caption += " Each variant is at its best params for each point."
            if not rows["ok"].all():
                caption += " Hollow markers were not checked."
            yield replace(measure, caption=caption, rows=rows)


def _all(part: Part, every_setting: bool) -> Iterator[Quantity]:
    cases = part.cases[part.cases["timed"] & ~part.cases["outranked"]]
    best = cases if every_setting else part.best
    interval = "Bars are 95% intervals, and often smaller than the markers."
    caption = f"Median time of one call. {interval}"
    yield Quantity("latency", "Latency", "time (ms)", caption, with_values(best, best["time_ms"], 1))
    if (cases["on_gpu"] & cases["total_ms"].notna()).any():
        totals = cases if every_setting else ranking.fastest_settings(cases, "total_ms")
        caption = "Allocation, the copies both ways and the kernel, by the host's clock."
        rows = with_values(totals, totals["total_ms"])
        yield Quantity("total", "Time with copies", "total time (ms)", caption, rows)
    if best.loc[best["variant"] != part.baseline, "speedup"].notna().any():
        caption = f"The time of {part.baseline} over the variant's. Bars carry the variant's 95% interval."
        if flagged(best, Flag.CROSS_PROBLEM).any():
            caption += " A variant with overrides solves another problem than the baseline."
        rows = with_values(best, best["speedup"], -1)
        yield Quantity("speedup", f"Speedup over {part.baseline}", f"speedup ({words.TIMES})", caption, rows)
    caption = f"Each variant's own problem is counted. {interval}"
    yield Quantity("tflops", "Throughput", "TFLOP/s", caption, with_values(best, best["tflops"], -1))
    caption = f"The bytes that each rank's link must carry, over the slowest rank's time. {interval}"
    rows = with_values(best, best["bus_gb_s"], -1)
    yield Quantity("bus", "Bus bandwidth", "bus bandwidth (GB/s)", caption, rows)
    caption = f"One over the median time. {interval}"
    yield Quantity("calls", "Call rate", "calls/s", caption, with_values(best, 1e3 / best["time_ms"], -1))
    caption = "The mean time of a call while calls run back to back, as in a training job."
    rows = with_values(best, best["sustained_ms"])
    yield Quantity("sustained", "Sustained time", "sustained time (ms)", caption, rows)
    caption = "What the GPU used for one call while calls ran back to back."
    yield Quantity("energy", "Energy", "energy of a call (J)", caption, with_values(best, best["energy_j"]))
    rows = with_values(best, best["peak_memory_bytes"] / MIB)
    yield Quantity(
        "memory", "Peak memory", "peak memory (MiB)", "Output and scratch, without the inputs.", rows
    )


def tags(cases: pd.DataFrame) -> dict[str, str]:
    """Each series' overrides, unless its name has them already."""
    rows = zip(cases["series"], cases["variant"], cases["change"], strict=True)
    return {series: change if series == variant else "" for series, variant, change in rows}


def subject(part: Part, where: str = "", device: str = "") -> str:
    """The shape, as far as the chart does not vary it, and the device."""
    declared = part.manifest.workload.axes
    given = {axis: value for axis, value in part.fixed.items() if value != declared[axis].default}
    shape = ", ".join(filter(None, [where, words.assignments(given)]))
    return ", ".join(filter(None, [shape, device or part.devices]))
