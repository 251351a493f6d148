"""What a reader would see in a chart."""

import itertools

from slurmbench._report import charts
from slurmbench._report.charts.looks import Looks
from slurmbench._report.figures.layout import lay_out


def drawn(part):
    """The part's charts by name."""
    found = charts.of_part(part, Looks([part]))
    assert len({chart.name for chart in found}) == len(found)
    return {chart.name: chart for chart in found}


def panels(chart):
    return [panel for band in chart.bands for panel in band.panels]


def plotted(panel):
    return {trace.name: list(zip(trace.x, trace.y, strict=True)) for trace in panel.traces}


def written(chart):
    """All the text in its file, without the spaces, since lines may break there."""
    return "".join(each.text for each in lay_out(chart).inscriptions).replace(" ", "")


def flaws(chart):
    """Labels in its file that overlap, whatever leaves the sheet, and a chart with nothing in it."""
    sheet = lay_out(chart)
    boxes = [
        (t.text, t.left + 0.4, t.top + 0.4, t.left + t.width - 0.4, t.top + t.height - 0.4)
        for t in sheet.inscriptions
    ]
    found = [
        f"{a[0]!r} overlaps {b[0]!r}"
        for a, b in itertools.combinations(boxes, 2)
        if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
    ]
    boxes += [("a mark", x, y, x, y) for stroke in sheet.strokes for x, y in stroke.spots]
    found += [
        f"{text!r} is cut off"
        for text, left, top, right, bottom in boxes
        if not (0 <= left <= right <= sheet.width and 0 <= top <= bottom <= sheet.height)
    ]
    return found + ["empty"] * (not any(panel.traces or panel.cells for panel in panels(chart)))


def all_flaws(figures):
    return {name: found for name, chart in figures.items() if (found := flaws(chart))}
