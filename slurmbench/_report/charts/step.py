"""The model's step before and after `slurmbench apply`, divided by operation."""

from __future__ import annotations

import numpy as np

from slurmbench._analysis import words
from slurmbench._analysis.parts import Part
from slurmbench._report.chart import COLOURS, Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._store.applied import read_applied

REST_COLOUR = "#cfcfcf"


def chart(part: Part) -> Chart | None:
    applied = read_applied(part.results.folder)
    if not (applied and applied.replaced):
        return None
    totals = {"before": applied.step_ms_before, "after": applied.step_ms}
    known = [each for each in applied.replaced if each.before_ms is not None]
    times = np.array([[each.before_ms, each.after_ms] for each in known], dtype=float).reshape(-1, 2)
    rest = np.array(list(totals.values())) - times.sum(axis=0)
    if rest.min() <= 0:  # the calls took longer alone than in the step, so they cannot be drawn inside it
        known, times, rest = [], times[:0], np.array(list(totals.values()))
    times = np.vstack([rest, times])
    series = [("the rest of the step" if known else "the step", REST_COLOUR)]
    series += [(f"{each.name}: {each.variant}", COLOURS[i % len(COLOURS)]) for i, each in enumerate(known)]
    traces = [
        Trace(
            name,
            Look(colour),
            own.tolist(),
            [0, 1],
            notes=list(map(words.duration, own)),
            starts=start.tolist(),
        )
        for (name, colour), own, start in zip(series, times, times.cumsum(axis=0) - times, strict=True)
    ]
    rows = scales.of_names("", [f"{label}: {words.duration(total)}" for label, total in totals.items()])
    panel = Panel("", Scale("time of one step (ms)", limits=(0, applied.step_ms_before)), rows, traces)
    caption = f"With the kernels, a step is {applied.speedup:.2f} times as fast."
    if known:
        caption += " The whole bars were measured in the model, and each operation's part comes from its run."
    subject = f"{applied.script} on {applied.device}"
    return Chart("model-step", "The model's step", subject, caption, [Band("", [panel])], "rows")
