"""Charts as matplotlib Figures, and as PNG, SVG and PDF files."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from slurmbench._report.chart import GREY, Band, Chart, Panel
from slurmbench._report.figures import panels, style

T = TypeVar("T")

WIDTH = 6.0  # inches. Scaled to a paper's 5.5, the text of 8 points still has over 7.
DPI = 200
LEGEND_SAMPLE = 0.4  # inches, with the space around it
MOST_ROWS = 6  # of panels, which fill a page
MOST_COLUMNS = {"plot": 4, "rows": 3, "map": 2}


def figure(chart: Chart) -> Figure:
    """The chart as a Figure, in the user's matplotlib style. Ours fills in what that leaves unset."""
    with style.applied():
        bands = _what_fits(chart)
        drawn, every = (sum(len(band.panels) for band in each) for each in (bands, chart.bands))
        notes = [
            ", ".join(filter(None, [bands[0].heading if chart.choices else "", chart.subject])),
            chart.note,
        ]
        if drawn < every and not chart.choices:
            notes.append(f"{drawn} of {every:,} panels are drawn here; the page has all.")
        made = Figure(layout="constrained", dpi=DPI)
        FigureCanvasAgg(made)
        title = made.suptitle(style.wrapped(chart.title, 0.75 * WIDTH), x=0.01, ha="left", weight="bold")
        note = "\n".join(style.wrapped(text, WIDTH) for text in notes if text)
        made.supxlabel(note, x=0.01, ha="left", size="medium", color=GREY)
        heights = [_height(chart, band) for band in bands]
        made.set_size_inches(
            WIDTH, sum(heights) + style.height(title.get_text()) * 1.2 + style.height(note) + 0.2
        )
        places = made.subfigures(len(bands), squeeze=False, height_ratios=heights)[:, 0]
        for place, band in zip(places, bands, strict=True):
            _draw_band(place, chart, band)
    return made


def files(chart: Chart, formats: Collection[str]) -> dict[str, bytes]:
    """The chart's files, by format. There is always a PNG."""
    # Publishers refuse Type 3 fonts. The salt makes an SVG's ids the same every time.
    settings = {"pdf.fonttype": 42, "svg.hashsalt": "slurmbench"}
    with matplotlib.rc_context(settings), style.applied(), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        made = figure(chart)
        # Laid out once for all the formats, where savefig would lay it out and draw it twice for each.
        made.get_layout_engine().execute(made)  # type: ignore[union-attr]
        made.set_layout_engine(None)
        streams = {kind: io.BytesIO() for kind in {"png", *formats}}
        for kind, stream in streams.items():
            options: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if kind == "png" else {}
            made.savefig(stream, format=kind, **options)
    return {kind: stream.getvalue() for kind, stream in streams.items()}


def _spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced and ending with the last."""
    if len(items) <= most:
        return list(items)
    step = (len(items) - 1) / max(1, most - 1)
    return [items[round(len(items) - 1 - step * index)] for index in reversed(range(most))]


def _what_fits(chart: Chart) -> list[Band]:
    bands = chart.bands[:1] if chart.choices else _spread(chart.bands, MOST_ROWS)
    rows = MOST_ROWS // len(bands) if chart.kind != "map" else MOST_ROWS // 2
    return [replace(band, panels=_fullest(band.panels, rows * MOST_COLUMNS[chart.kind])) for band in bands]


def _fullest(every: Sequence[Panel], most: int) -> list[Panel]:
    """At most so many panels. Those with only a single point are the first to be left out."""
    with_lines = [panel for panel in every if any(len(trace.x) > 1 for trace in panel.traces)]
    return _spread(with_lines if len(with_lines) >= most else every, most)


def _grid(chart: Chart, band: Band) -> tuple[int, int]:
    """The rows and columns of a band's panels."""
    most = MOST_COLUMNS[chart.kind]
    if chart.kind == "plot" and not chart.shared:
        most -= 1  # each has labels on its own y axis
    rows = math.ceil(len(band.panels) / most)
    return rows, math.ceil(len(band.panels) / rows)


def _height(chart: Chart, band: Band) -> float:
    """A band's height in inches."""
    rows, columns = _grid(chart, band)
    tallest = max(panels.height(panel, WIDTH, columns, crowded=len(chart.bands) > 1) for panel in band.panels)
    labels = list(_legend(chart, band))
    lines = math.ceil(len(labels) / _legend_columns(labels)) * max(map(style.height, labels), default=0)
    heading = 0 if chart.choices else style.height(style.wrapped(band.heading, WIDTH))
    return rows * tallest + 1.3 * lines + heading + 0.1


def _legend(chart: Chart, band: Band) -> dict[str, Artist]:
    """Each label with a sample of its look. Rows name themselves, unless they are stacked bars."""
    entries: dict[str, Artist] = {}
    for trace in (trace for panel in band.panels for trace in panel.traces if trace.name):
        label = style.wrapped(f"{trace.name} [{trace.tag}]" if trace.tag else trace.name, 0.85 * WIDTH)
        if trace.starts:
            entries[label] = Patch(color=style.colour(trace.look))
        elif chart.kind != "rows":
            look = replace(trace.look, weight=1) if trace.look.marker and trace.look.dash else trace.look
            entries[label] = Line2D([], [], **style.of_line(look))
    return entries


def _legend_columns(labels: list[str]) -> int:
    """The most that fit the figure's width. A legend is filled column by column."""
    widths = [style.width(label) + LEGEND_SAMPLE for label in labels]
    fitting = (
        count
        for count in range(len(labels), 1, -1)
        if sum(column.max() for column in np.array_split(widths, count)) <= WIDTH
    )
    return next(fitting, 1)


def _draw_band(place: SubFigure, chart: Chart, band: Band) -> None:
    rows, columns = _grid(chart, band)
    grid = place.add_gridspec(rows, columns)
    together = chart.shared or chart.kind == "rows"
    drawn: list[Axes] = []
    for index, panel in enumerate(band.panels):
        axes = place.add_subplot(
            grid[divmod(index, columns)], sharey=drawn[0] if chart.shared and index else None
        )
        drawn.append(axes)
        panels.draw(axes, panel, WIDTH, columns)
        if together and index % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
    for axes, panel in zip(drawn, band.panels, strict=True):
        panels.fit_to_values(axes, panel)
    if entries := _legend(chart, band):
        legend = place.legend(
            list(entries.values()),
            [" "] * len(entries),
            loc="outside upper left",
            ncols=_legend_columns(list(entries)),
            title=None if chart.choices else style.wrapped(band.heading, WIDTH * 0.85),
            title_fontproperties={"weight": "bold"},
            alignment="left",
        )
        for text, label in zip(legend.get_texts(), entries, strict=True):
            text.set_text(label)  # given to `legend`, a name that starts with _ would be left out
