"""How the figures look: our defaults under the user's matplotlib style, and a chart's looks in its terms."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib import rcParams, rcParamsDefault

from slurmbench._report import wrapping
from slurmbench._report.chart import COLOURS, INK, Look

DEFAULTS: dict[Any, Any] = {
    "font.size": 8,
    "figure.titlesize": "large",
    "axes.titlesize": "medium",
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.borderaxespad": 0.1,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
}
_MARKERS = {
    **{"circle": "o", "square": "s", "diamond": "D", "diamond-tall": "d", "cross": "P", "x": "X"},
    **{"triangle-up": "^", "triangle-down": "v", "triangle-left": "<", "triangle-right": ">", "": ""},
}
_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-.", "longdash": (0, (8, 2)), "": "none"}
CHARACTER, LINE = 0.62, 1.25  # a typical character's width and a line's height, in font sizes


def applied() -> AbstractContextManager[None]:
    ours = {key: value for key, value in DEFAULTS.items() if rcParams[key] == rcParamsDefault[key]}
    # The names are users' own, so TeX must not read them. `wrapped` keeps them from being read as math.
    return matplotlib.rc_context(ours | {"text.usetex": False, "text.parse_math": True})


def colour(look: Look) -> Any:
    """A style with a colour cycle of its own colours the variants."""
    cycle = rcParams["axes.prop_cycle"]
    if look.colour in COLOURS and cycle != rcParamsDefault["axes.prop_cycle"] and "color" in cycle.keys:
        return cycle.by_key()["color"][COLOURS.index(look.colour) % len(cycle)]
    return rcParams["text.color"] if look.colour == INK else look.colour


def of_line(look: Look) -> dict[str, Any]:
    return {
        "color": colour(look),
        "linestyle": _DASHES[look.dash],
        "linewidth": rcParams["lines.linewidth"] * look.weight,
        "marker": _MARKERS[look.marker],
        "markersize": rcParams["lines.markersize"] * look.weight,
        "markeredgewidth": 0.7,
        "fillstyle": "none" if look.hollow else "full",
    }


def wrapped(text: str, inches: float) -> str:
    """Users' text in lines of about this width, and with no $ that would start a formula."""
    return "\n".join(wrapping.wrap(text, max(inches, width("wide")), width)).replace("$", r"\$")


def width(text: str) -> float:
    """An estimate of the text's width in inches, for choosing sizes and line breaks."""
    return float(max(map(len, text.split("\n"))) * CHARACTER * rcParams["font.size"] / 72)


def height(text: str) -> float:
    return float(len(text.splitlines()) * LINE * rcParams["font.size"] / 72)
