"""Where the time of a whole job goes."""

from __future__ import annotations

import numpy as np

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import PHASES, Part
from slurmbench._report.chart import Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.measures import subject

# Not the variants' colours, and in steps of lightness that survive printing in grey.
COLOURS = {"alloc_ms": "#cfcfcf", "to_device_ms": "#88CCEE", "kernel_ms": "#2f4a80", "to_host_ms": "#DDAA33"}


def chart(part: Part) -> Chart | None:
    """The phases as shares, because a sweep's totals differ too much for one axis."""
    best = ranking.fastest_settings(part.cases, "total_ms")
    best = best.loc[best["on_gpu"], ["point", "label", "total_ms", *PHASES]]
    if best.empty:
        return None
    x, bands = Scale("share of the total time (%)", limits=(0, 100)), []
    for point, rows in best.groupby("point"):
        times, totals = np.nan_to_num(rows[list(PHASES)].to_numpy()), rows["total_ms"].to_numpy()
        shares = 100 * times / totals[:, None]
        starts = shares.cumsum(axis=1) - shares
        traces = [
            Trace(
                PHASES[phase],
                Look(COLOURS[phase]),
                shares[:, index].tolist(),
                list(range(len(rows))),
                notes=[words.duration(time) for time in times[:, index]],
                starts=starts[:, index].tolist(),
            )
            for index, phase in enumerate(PHASES)
        ]
        labels = [
            f"{label}: {words.duration(total)}" for label, total in zip(rows["label"], totals, strict=True)
        ]
        bands.append(Band("", [Panel(part.wheres[point], x, scales.of_names("", labels), traces)]))
    caption = "The total is beside each name."
    if best["to_device_ms"].isna().any():
        caption += " Unified memory has no copy to the device: its pages move during the kernel."
    return Chart("phases", "Where the time goes", subject(part), caption, bands, "rows")
