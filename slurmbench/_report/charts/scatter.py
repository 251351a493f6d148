"""The roofline, and error against speed."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.parts import Part
from slurmbench._report.chart import GREY, Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import DASHES, Looks
from slurmbench._report.charts.measures import subject, tags

MOST_SERIES = 30


def rooflines(part: Part, looks: Looks) -> Iterator[Chart]:
    best = part.best[
        (part.best["tflops"] > 0) & (part.best["peak_flops"] > 0) & (part.best["peak_bytes"] > 0)
    ]
    for device, rows in best.groupby("device", sort=False):
        dram_bytes = rows["dram_read_bytes"] + rows["dram_write_bytes"]
        measured = 2 * (dram_bytes > 0).sum() > len(rows)
        traffic = dram_bytes if measured else rows["byte_count"]
        rows = rows.assign(x=rows["flop_count"] / traffic, y=rows["tflops"])[traffic > 0]
        if rows.empty:
            continue
        source = "of DRAM traffic" if measured else "of inputs and outputs"
        x, y = Scale(f"arithmetic intensity (FLOP per byte {source})", log=True), Scale("TFLOP/s", log=True)
        caption = (
            "A marker for each variant at each point. The ceilings were measured on this device in this run."
        )
        if not measured:
            caption += (
                " Without counters, intensity assumes the least traffic; the true figure lies further left."
            )
        if not rows["peak_holds"].all():
            caption += " The compute ceiling may be too low here; see the warnings."
        name = "roofline" if rows["on_gpu"].any() or not best["on_gpu"].any() else "roofline-cpu"
        band = Band("", [Panel("", x, y, [*_markers(looks, rows), *_roofs(rows)])])
        yield Chart(name, "Roofline", subject(part, device=device), caption, [band], note=_left_out(rows))


def _roofs(rows: pd.DataFrame) -> Iterator[Trace]:
    bandwidth = rows["peak_bytes"].median() / 1e12
    peaks = (rows.groupby("peak_dtype")["peak_flops"].median() / 1e12).sort_values(ascending=False)
    left = min(rows["x"].min(), peaks.min() / bandwidth / 3)
    right = max(rows["x"].max(), peaks.max() / bandwidth * 2)
    for index, (dtype, peak) in enumerate(peaks.items()):
        look = Look(dash=DASHES[index % len(DASHES)], weight=0.8)
        yield Trace(
            f"{dtype} peak, {words.number(peak)} TFLOP/s", look, [peak / bandwidth, right], [peak, peak]
        )
    yield Trace(
        f"memory, {words.number(bandwidth * 1e3)} GB/s",
        Look("#a8a8a8", dash="solid", weight=1.8),
        [left, peaks.max() / bandwidth],
        [left * bandwidth, peaks.max()],
    )


def error_against_speed(part: Part, looks: Looks) -> Chart | None:
    best = part.best[part.best["ok"]]
    best = best[best["point"] == ranking.common_point(best)]
    error = best["approx_error"].fillna(best["rel_error"].where(best["change"] == ""))
    rows = best.assign(x=best["time_ms"], y=error)
    exact, rows = rows[rows["y"] == 0], rows[rows["y"] > 0]
    if len(rows) < 2:
        return None
    traces = _markers(looks, rows)
    by_time = rows[["x", "y"]].sort_values(["x", "y"])
    front = by_time[by_time["y"] < by_time["y"].cummin().shift(fill_value=np.inf)]
    if len(front) > 1:
        xs, ys = (front[axis].repeat(2).tolist() for axis in "xy")
        traces.append(Trace("least error for the time", Look(GREY, dash="dot", weight=0.6), xs[1:], ys[:-1]))
    low, high = rows["y"].min(), rows["y"].max()
    reach = max(
        1.5, (high / low) ** 0.06, (10 * low / high) ** 0.5
    )  # a decade at least, or rounding looks like a gap
    y = Scale("approx_error (relative L2 norm)", log=True, limits=(low / reach, high * reach))
    band = Band("", [Panel("", scales.of_values("time (ms)", rows["x"]), y, traces)])
    caption = (
        "Distance from the float64 answer to the grid's own problem: rounding, plus what any override costs."
    )
    note = _left_out(rows) + (
        f" Exact, and so not drawn: {words.listing(exact['series'])}." if len(exact) else ""
    )
    where = rows["where"].iloc[0]
    return Chart("error", "Error against time", subject(part, where), caption, [band], note=note.strip())


def _markers(looks: Looks, rows: pd.DataFrame) -> list[Trace]:
    overrides = tags(rows)
    rows = ranking.of_fastest_series(
        rows[["series", "point", "time_ms", "ok", "where", "x", "y"]], MOST_SERIES
    )
    return [
        Trace(
            series,
            looks.of(series, checked=bool(own["ok"].all()), weight=1.2 if len(own) == 1 else 1),
            own["x"].tolist(),
            own["y"].tolist(),
            notes=own["where"].tolist(),
            tag=overrides[series],
        )
        for series, own in rows.groupby("series", sort=False)
    ]


def _left_out(rows: pd.DataFrame) -> str:
    count = rows["series"].nunique()
    return f"The fastest {MOST_SERIES} of {count} variants are drawn." if count > MOST_SERIES else ""
