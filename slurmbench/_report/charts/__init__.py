"""Chooses a report's charts from what the run varied and measured."""

from __future__ import annotations

from collections.abc import Iterator

from slurmbench._analysis import axes
from slurmbench._analysis.parts import Part
from slurmbench._report.chart import Chart
from slurmbench._report.charts import curves, history, params, phases, ranks, rows, scatter, searches, step
from slurmbench._report.charts.looks import Looks
from slurmbench._report.charts.measures import measures


def of_part(part: Part, looks: Looks) -> list[Chart]:
    """All the charts of a part. The first one goes on the page's first screen."""
    return [chart for chart in _candidates(part, looks) if chart]


def _candidates(part: Part, looks: Looks) -> Iterator[Chart | None]:
    yield from history.by_commit(part)
    yield step.chart(part)
    yield rows.overview(part, looks)
    dimensions = [axes.with_lone_points(part.points, each) for each in axes.dimensions(part.points)]
    lines = [curves.chart(part, looks, measure, each) for measure in measures(part) for each in dimensions]
    yield from lines if any(lines) else rows.single_point(part, looks)
    yield ranks.chart(part, looks)
    yield phases.chart(part)
    yield from searches.charts(part, looks)
    yield from params.charts(part, looks)
    yield from scatter.rooflines(part, looks)
    yield from rows.counters(part, looks)
    yield scatter.error_against_speed(part, looks)
