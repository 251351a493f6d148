"""A measure against one dimension of the grid, with a panel for each setting of the others."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd

from slurmbench._analysis import ranking, words
from slurmbench._analysis.axes import Dimension
from slurmbench._analysis.parts import Part
from slurmbench._report.chart import COLOURS, GREY, Band, Chart, Look, Panel, Scale, Trace
from slurmbench._report.charts import scales
from slurmbench._report.charts.looks import Looks
from slurmbench._report.charts.measures import Quantity, subject, tags

Line = list[Any]  # one series' rows in one panel, as named tuples in the order of their points
MOST_LINES = len(COLOURS)  # in a panel
# A line that later ones would hide is drawn thicker, so that it shows around them.
HIDDEN_WITHIN, MOST_LAYERS = 0.08, 2
DODGE = 0.6  # of the distance between categories


def chart(part: Part, looks: Looks, measure: Quantity, dimension: Dimension) -> Chart | None:
    facet_of = {point: facet for facet, line in dimension.lines.items() for point in line}
    lines: dict[tuple[str, str], Line] = {}
    for row in measure.rows[["point", "series", "setting", "ok", "y", "y_low", "y_high"]].itertuples(False):
        lines.setdefault((facet_of[row.point], row.series), []).append(row)
    if max(map(len, lines.values())) < 2:
        return None
    y = scales.of_values(measure.label, measure.rows["y"])
    xs = {facet: _x_axis(dimension, facet) for facet in dimension.lines}
    bands, overrides = [], tags(measure.rows)
    for heading, names in _bands(measure.rows):
        panels = []
        for facet, (x, places) in xs.items():
            own = {name: lines[facet, name] for name in names if (facet, name) in lines}
            traces = _traces(looks, own, places, dimension.has_order, {} if heading else overrides)
            if measure.name == "speedup" and traces:
                traces.append(
                    Trace("", Look(GREY, dash="dot", weight=0.6), [x.ticks[0][0], x.ticks[-1][0]], [1, 1])
                )
            panels.append(Panel(facet, x, y, traces))
        bands.append(Band(heading, panels))
    title = f"{measure.title} against {dimension.title}"
    return Chart(
        f"{measure.name}-{dimension.title}", title, subject(part), measure.caption, bands, shared=True
    )


def _bands(rows: pd.DataFrame) -> list[tuple[str, list[str]]]:
    """The chart's bands. If one would have too many lines, they are split by problem, and then evenly."""
    problem_of = dict(zip(rows["series"], rows["problem"], strict=True))
    groups = {"": list(problem_of)}
    problems = ranking.problems(rows)
    if len(problem_of) > MOST_LINES and 1 < len(problems) <= len(problem_of) / 2:
        groups = {each: [name for name in problem_of if problem_of[name] == each] for each in problems}
    bands = []
    for heading, names in groups.items():
        if names:
            size = math.ceil(len(names) / math.ceil(len(names) / MOST_LINES))
            bands += [(heading, names[start : start + size]) for start in range(0, len(names), size)]
    return bands


def _x_axis(dimension: Dimension, facet: str) -> tuple[Scale, dict[int, float]]:
    """A panel's axis, and where each of its points lies on it."""
    steps = dimension.lines[facet]
    used = sorted(set(steps.values()))
    texts = [", ".join(map(words.value_text, dimension.values[step])) for step in used]
    if not dimension.numeric:
        return scales.of_names(dimension.title, texts), {point: used.index(steps[point]) for point in steps}
    ticks = [(dimension.values[step][0], text) for step, text in zip(used, texts, strict=True)]
    return scales.of_sizes(dimension.title, ticks), {
        point: dimension.values[steps[point]][0] for point in steps
    }


def _traces(
    looks: Looks, lines: dict[str, Line], places: dict[int, float], joined: bool, overrides: dict[str, str]
) -> list[Trace]:
    courses = [{row.point: row.y for row in line} for line in lines.values()]
    traces = []
    for index, (name, line) in enumerate(lines.items()):
        line = sorted(line, key=lambda row: places[row.point])
        layers = sum(_hides(later, courses[index]) for later in courses[index + 1 :]) if joined else 0
        weight = 1 + 0.6 * min(MOST_LAYERS, layers)
        look = looks.of(name, joined=joined, checked=all(row.ok for row in line), weight=weight)
        shift = 0 if joined else DODGE * ((index + 0.5) / len(lines) - 0.5)
        points, _, settings, _, ys, lows, highs = zip(*line, strict=True)
        x = [places[point] + shift for point in points]
        notes = settings if any(settings) else ()
        traces.append(Trace(name, look, x, ys, lows, highs, notes=notes, tag=overrides.get(name, "")))
    return traces


def _hides(over: dict[int, float], under: dict[int, float]) -> bool:
    return all(math.isclose(over.get(point, 0), y, rel_tol=HIDDEN_WITHIN) for point, y in under.items())
