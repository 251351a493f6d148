"""The quantities that figures show for each case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._model.status import Flag

MIB = 2**20


@dataclass(frozen=True)
class Quantity:
    name: str
    title: str
    label: str
    """For the axis, with the unit."""
    caption: str
    rows: pd.DataFrame
    """Cases with `y`, and `y_low` and `y_high` where there is an interval."""


def measures(part: Part, every_setting: bool = False) -> Iterator[Quantity]:
    """Those for which there is data; by default for each series' fastest setting only."""
    cases = part.cases[part.cases["timed"]]
    best = cases if every_setting else ranking.fastest_settings(cases)
    time, low, high = best["time_ms"], best["time_low_ms"], best["time_high_ms"]

    def rate(y: pd.Series) -> pd.DataFrame:
        return best.assign(y=y, y_low=y * time / high, y_high=y * time / low)

    def bare(rows: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
        return rows.assign(y=y, y_low=float("nan"), y_high=float("nan"))

    interval = "Bars are 95% intervals, and often smaller than the markers."
    timed = best.assign(y=time, y_low=low, y_high=high)
    found = [Quantity("latency", "Latency", "time (ms)", f"Median time of one call. {interval}", timed)]
    if (cases["on_gpu"] & cases["total_ms"].notna()).any():
        totals = cases if every_setting else ranking.fastest_settings(cases, "total_ms")
        caption = "Allocation, the copies both ways and the kernel, by the host's clock."
        found.append(
            Quantity(
                "total", "Time with copies", "total time (ms)", caption, bare(totals, totals["total_ms"])
            )
        )
    if best.loc[best["variant"] != part.baseline, "speedup"].notna().any():
        caption = f"The time of {part.baseline} over the variant's. Bars carry the variant's 95% interval."
        if any(Flag.CROSS_PROBLEM in flags for flags in best["flags"]):
            caption += " A variant with overrides solves another problem than the baseline."
        found.append(
            Quantity(
                "speedup", f"Speedup over {part.baseline}", "speedup (\u00d7)", caption, rate(best["speedup"])
            )
        )
    memory = bare(best, best["peak_memory_bytes"] / MIB)
    found += [
        Quantity(
            "tflops",
            "Throughput",
            "TFLOP/s",
            f"Each variant's own problem is counted. {interval}",
            rate(best["tflops"]),
        ),
        Quantity("calls", "Call rate", "calls/s", f"One over the median time. {interval}", rate(1e3 / time)),
        Quantity(
            "memory", "Peak memory", "peak memory (MiB)", "Output and scratch, without the inputs.", memory
        ),
    ]
    for measure in found:
        rows = measure.rows[measure.rows["y"] > 0]
        if not rows.empty:
            caption = measure.caption + _notes(rows, every_setting)
            yield Quantity(measure.name, measure.title, measure.label, caption, rows)


def _notes(rows: pd.DataFrame, every_setting: bool) -> str:
    tuned = not every_setting and (rows["setting"] != "").any()
    return " Each variant is at its best params for each point." * bool(tuned) + (
        " Hollow markers were not checked." * (not rows["ok"].all())
    )


def titled(part: Part, title: str, where: str = "") -> str:
    """Names the device, and a run's only point, since a figure travels without its page."""
    if len(part.points) == 1:
        declared = part.manifest.workload.axes
        given = {axis: value for axis, value in part.fixed.items() if value != declared[axis].default}
        where = words.assignments(given)
    return title + (f" at {where}" if where else "") + (f", on {part.devices}" if part.devices else "")


def tagged(rows: pd.DataFrame) -> list[str]:
    """Names that tell the problems apart, for where there is no heading to do so."""
    return [
        variant + (f" [{change}]" if change else "")
        for variant, change in zip(rows["variant"], rows["change"], strict=True)
    ]
