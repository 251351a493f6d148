"""A sheet of lines, markers, boxes and text, which any of matplotlib's renderers can draw.

Lengths are in points, from the top left. One matplotlib Axes costs 30 ms and a report has hundreds
of panels, so they are made of these instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from matplotlib.artist import Artist
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from slurmbench._report.chart import INK, Look
from slurmbench._report.figures import lettering

POINTS_PER_INCH = 72
LINE_WIDTH, MARKER_SIZE = 1.2, 4.2
_MARKERS = {
    **{"circle": "o", "square": "s", "diamond": "D", "diamond-tall": "d", "cross": "P", "x": "X"},
    **{"triangle-up": "^", "triangle-down": "v", "triangle-left": "<", "triangle-right": ">"},
}
_DASHES = {"dash": [4.8, 1.8], "dot": [1.2, 1.5], "dashdot": [6, 1.5, 1.2, 1.5], "longdash": [9, 2.4]}
Spot = tuple[float, float]


@dataclass(frozen=True)
class Inscription:
    """One line of text, and the box that it fills."""

    text: str
    left: float
    top: float
    width: float
    height: float
    size: float
    bold: bool
    colour: str
    upright: bool  # it reads upwards


@dataclass(frozen=True)
class Stroke:
    spots: Sequence[Spot]
    look: Look
    fill: str = ""  # the colour inside the spots, if they are a box's corners


class Sheet(Artist):
    def __init__(self) -> None:
        super().__init__()
        self.width = self.height = 0.0
        self.strokes: list[Stroke] = []
        self.inscriptions: list[Inscription] = []

    def stroke(self, spots: Sequence[Spot], look: Look) -> None:
        self.strokes.append(Stroke(spots, look))

    def rule(self, start: Spot, end: Spot, colour: str, weight: float = 0.5) -> None:
        self.stroke([start, end], Look(colour, dash="solid", weight=weight))

    def box(self, one: Spot, other: Spot, fill: str, edge: str = "") -> None:
        corners = [one, (other[0], one[1]), other, (one[0], other[1]), one]
        self.strokes.append(Stroke(corners, Look(edge or INK, dash="solid" * bool(edge), weight=0.8), fill))

    def write(
        self,
        lines: list[str],
        at: Spot,
        anchor: Spot = (0, 0),
        *,
        size: float = lettering.SIZE,
        bold: bool = False,
        colour: str = INK,
        upright: bool = False,
    ) -> None:
        """`anchor` is the place in the text that lies `at`: (0, 0) is top left, (1, 1) bottom right."""
        step, depth = size * lettering.LEADING, lettering.height(lines, size)
        for index, line in enumerate(lines):
            length = lettering.width(line, size, bold)
            if upright:
                box = at[0] - anchor[0] * depth + index * step, at[1] - anchor[1] * length, step, length
            else:
                box = at[0] - anchor[0] * length, at[1] - anchor[1] * depth + index * step, length, step
            self.inscriptions.append(Inscription(line, *box, size, bold, colour, upright))

    def draw(self, renderer: RendererBase) -> None:
        unit = float(renderer.points_to_pixels(1.0))  # type: ignore[arg-type]
        place = Affine2D().scale(unit, -unit).translate(0, unit * self.height).frozen()
        paper = Path(
            [(-1, -1), (self.width + 1, -1), (self.width + 1, self.height + 1), (-1, self.height + 1)]
        )
        pen = _pen(renderer, "white", 0)
        renderer.draw_path(pen, paper, place, to_rgba("white"))
        pen.restore()
        for stroke in self.strokes:
            _draw_stroke(renderer, stroke, place, unit)
        for inscription in self.inscriptions:
            _draw_text(renderer, inscription, place, unit)


def _pen(renderer: RendererBase, colour: str, width: float) -> GraphicsContextBase:
    pen = renderer.new_gc()
    pen.set_foreground(colour)
    pen.set_linewidth(width)
    return pen


@cache
def _marker(name: str) -> Path:
    style = MarkerStyle(_MARKERS[name])
    return style.get_path().transformed(style.get_transform())


def _draw_stroke(renderer: RendererBase, stroke: Stroke, place: Affine2D, unit: float) -> None:
    look, path = stroke.look, Path(stroke.spots)
    if look.dash or stroke.fill:
        pen = _pen(renderer, look.colour, LINE_WIDTH * look.weight * bool(look.dash))
        pen.set_dashes(0, _DASHES.get(look.dash))
        renderer.draw_path(pen, path, place, to_rgba(stroke.fill) if stroke.fill else None)
        pen.restore()
    if look.marker:
        pen, size = _pen(renderer, look.colour, 0.7), Affine2D().scale(MARKER_SIZE * look.weight * unit)
        renderer.draw_markers(
            pen, _marker(look.marker), size, path, place, None if look.hollow else to_rgba(look.colour)
        )
        pen.restore()


def _draw_text(renderer: RendererBase, text: Inscription, place: Affine2D, unit: float) -> None:
    ascent = 0.96 * text.size  # from the top of the line's box to its baseline
    start = (text.left + ascent, text.top + text.height) if text.upright else (text.left, text.top + ascent)
    x, y = place.transform(start)
    angle, as_outline = 90 * text.upright, isinstance(renderer, RendererAgg)
    if as_outline:
        pen = _pen(renderer, text.colour, 0)
        pen.set_snap(False)
        onto = Affine2D().scale(text.size * unit).rotate_deg(angle).translate(x, y)
        renderer.draw_path(pen, lettering.outline(text.text, text.bold), onto, to_rgba(text.colour))
    else:  # as real text, which a reader of the PDF can select
        pen = _pen(renderer, text.colour, 1)
        y = renderer.get_canvas_width_height()[1] - y if renderer.flipy() else y
        renderer.draw_text(pen, x, y, text.text, lettering.font(text.size, text.bold), angle)
    pen.restore()
