"""Chooses a report's figures from what the run varied and measured."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence

import matplotlib.style
import pandas as pd

from slurmbench._analysis import axes, ranking
from slurmbench._analysis.parts import Part
from slurmbench._report.figures import canvas, curves, matched, phases, rows, scatter, tuning
from slurmbench._report.figures.canvas import Drawing, Looks, Picture
from slurmbench._report.figures.measures import measures

# Drawing time goes by the panel, so the curves of a part share this many.
PANELS, PANELS_OF_LARGE_RUN = 160, 45
LARGE_RUN = 2000  # cases
FEWEST_PANELS, MOST_PANELS = 3, 16  # of one figure


class Painter:
    def __init__(self, parts: Sequence[Part], formats: Sequence[str]) -> None:
        self._parts, self._formats = parts, formats
        # By problem, so that rivals in one panel do not share a colour.
        self.looks = Looks(
            pair
            for part in parts
            for problem in ranking.problems(part.cases)
            for pair in part.cases.loc[part.cases["problem"] == problem, ["variant", "series"]].itertuples(
                False, None
            )
        )

    def of_part(self, part: Part) -> list[Picture]:
        with style():
            return [canvas.save(drawing, self._formats) for drawing in drawings(part, self.looks) if drawing]

    def of_matched(self, table: pd.DataFrame) -> list[Picture]:
        with style():
            drawing = matched.draw(self._parts, self.looks, table)
            return [canvas.save(drawing, self._formats)] if drawing else []


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Ours alone, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", canvas.RC]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def drawings(part: Part, looks: Looks) -> Iterator[Drawing | None]:
    yield rows.overview(part, looks)
    dimensions, shown = axes.dimensions(part.points), list(measures(part))
    budget = PANELS if len(part.cases) < LARGE_RUN else PANELS_OF_LARGE_RUN
    most = budget // max(1, len(dimensions) * len(shown))
    any_curve = False
    for measure in shown:
        for dimension in dimensions:
            drawing = curves.draw(part, looks, measure, dimension, min(MOST_PANELS, max(FEWEST_PANELS, most)))
            any_curve |= drawing is not None
            yield drawing
    if not any_curve:
        yield from rows.single_point(part, looks)
    yield phases.draw(part)
    yield from tuning.draw(part, looks)
    yield from scatter.rooflines(part, looks)
    yield from rows.counters(part, looks)
    yield scatter.error_against_speed(part, looks)
