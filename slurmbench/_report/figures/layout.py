"""Sets a chart's title, panels and legends on a sheet that is as large as they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from slurmbench._report.chart import GREY, Band, Chart, Trace
from slurmbench._report.figures import lettering
from slurmbench._report.figures.frame import Frame
from slurmbench._report.figures.sheet import Sheet, Spot

T = TypeVar("T")

EDGE, SPACE = 6.0, 8.0
TITLE_SIZE = 9
LEGEND_ROOM, SWATCH = 170, 18
MOST_BANDS, MOST_PANELS, MOST_MAPS = 12, 36, 6
# The plot's width and height in points, by the number of columns.
PLOT = {1: (290, 175), 2: (185, 135), 3: (125, 100), 4: (100, 90), 5: (82, 85), 6: (72, 80)}


def lay_out(chart: Chart) -> Sheet:
    sheet, bands = Sheet(), _what_fits(chart)
    grids = [_frames(chart, band, len(bands)) for band in bands]
    # A column's plots line up through all the bands.
    columns = [
        [row[index] for grid in grids for row in grid if index < len(row)]
        for index in range(len(grids[0][0]))
    ]
    lefts, right = [], EDGE - SPACE
    for column in columns:
        lefts.append(right + SPACE + max(frame.left for frame in column))
        right = lefts[-1] + max(frame.width + frame.right for frame in column)
    legends = [_legend(chart, band) for band in bands]
    widths = [
        SWATCH + 4 + lettering.widest(lines, bold=trace is None) for each in legends for lines, trace in each
    ]
    sheet.width = max(280, right + SPACE * bool(widths) + max(widths, default=0) + EDGE)

    top = _heading(sheet, chart, bands)
    for grid, legend in zip(grids, legends, strict=True):
        below_legend = _draw_legend(sheet, legend, (right + SPACE, top + grid[0][0].top))
        for row in grid:
            top += max(frame.top for frame in row)
            for frame, left in zip(row, lefts, strict=False):
                frame.draw(sheet, (left, top))
            top += max(frame.height + frame.bottom for frame in row)
        top = max(top, below_legend) + SPACE / 2
    sheet.height = top + EDGE
    return sheet


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced and ending with the last."""
    if len(items) <= most:
        return list(items)
    return [
        items[round((len(items) - 1) * (1 - index / max(1, most - 1)))] for index in reversed(range(most))
    ]


def _what_fits(chart: Chart) -> list[Band]:
    bands = chart.bands[:1] if chart.choices else spread(chart.bands, MOST_BANDS)
    most = MOST_MAPS if chart.kind == "map" else MOST_PANELS // len(bands)
    return [replace(band, panels=spread(band.panels, most)) for band in bands]


def _frames(chart: Chart, band: Band, bands: int) -> list[list[Frame]]:
    count = len(band.panels)
    size: Spot
    if chart.kind == "rows":
        columns, size = count, (max(62, 210 / count), 0)
    elif chart.kind == "map":
        columns, size = min(2, count), (150, 0)
    else:
        most = 6 if bands > 1 or count > 16 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4
        columns = math.ceil(count / math.ceil(count / most))
        size = PLOT[columns][0], min(PLOT[columns][1], 110 if bands > 1 else math.inf)
    together = chart.shared or chart.kind == "rows"
    frames = [
        Frame(panel, size, band.panels if chart.shared else [panel], not together or index % columns == 0)
        for index, panel in enumerate(band.panels)
    ]
    return [frames[start : start + columns] for start in range(0, count, columns)]


def _heading(sheet: Sheet, chart: Chart, bands: list[Band]) -> float:
    """Returns where it ends."""
    room, top = sheet.width - 2 * EDGE, EDGE
    title = lettering.wrap(chart.title, room, TITLE_SIZE, bold=True)
    sheet.write(title, (EDGE, top), size=TITLE_SIZE, bold=True)
    top += lettering.height(title, TITLE_SIZE)
    drawn, every = (sum(len(band.panels) for band in each) for each in (bands, chart.bands))
    left_out = f"{drawn} of {every:,} panels are drawn here; the page has all." * (
        drawn < every and not chart.choices
    )
    subject = ", ".join(filter(None, [bands[0].heading * chart.choices, chart.subject]))
    for text in (subject, f"{chart.note} {left_out}"):
        lines = lettering.wrap(text, room)
        sheet.write(lines, (EDGE, top), colour=GREY)
        top += lettering.height(lines)
    return top + SPACE / 2


def _legend(chart: Chart, band: Band) -> list[tuple[list[str], Trace | None]]:
    """The lines of each entry, and a trace that shows its look; the heading has none."""
    traces = [trace for panel in band.panels for trace in panel.traces if trace.name]
    named = {trace.name: trace for trace in traces if chart.kind != "rows" or trace.starts}
    entries: list[tuple[list[str], Trace | None]] = [
        (lettering.wrap(f"{name} [{trace.tag}]" if trace.tag else name, LEGEND_ROOM), trace)
        for name, trace in named.items()
    ]
    heading = lettering.wrap("" if chart.choices else band.heading, LEGEND_ROOM, bold=True)
    return [(heading, None), *entries] if entries and heading else entries


def _draw_legend(sheet: Sheet, entries: list[tuple[list[str], Trace | None]], corner: Spot) -> float:
    """Returns where it ends."""
    left, top = corner
    for lines, trace in entries:
        sheet.write(lines, (left + (SWATCH + 4) * bool(trace), top), bold=trace is None)
        y = top + lettering.height(lines[:1]) / 2
        if trace and trace.starts:
            sheet.box((left, y - 3), (left + SWATCH, y + 3), trace.look.colour)
        elif trace:
            look = replace(trace.look, weight=1) if trace.look.marker and trace.look.dash else trace.look
            sheet.stroke([(left, y), (left + SWATCH, y)], replace(look, marker=""))
            sheet.stroke([(left + SWATCH / 2, y)], replace(look, dash=""))
        top += lettering.height(lines) + 1.5
    return top
