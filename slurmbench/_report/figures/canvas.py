"""What all figures share: type sizes, each variant's look, axes, legends and saving."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from PIL import Image

T = TypeVar("T")

DPI = 200
CHARACTER = 0.062  # inches, at the size of tick labels and legends
TITLE_CHARACTER = 1.15 * CHARACTER
LONGEST_LABEL = 44
LOG_SPAN = 15  # data that spans this factor gets a log scale
INK, GREY, FAINT = "#222222", "#6b6b6b", "#e4e4e4"
RC: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a $
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 9,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 7.5,
    "legend.title_fontsize": 7.5,
    "legend.frameon": False,
    "legend.labelspacing": 0.35,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "grid.linewidth": 0.5,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.2,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "slurmbench",
}
# The palettes of Okabe and Ito and of Paul Tol, without the tints too pale for a line. Nine colours
# and ten markers give ninety distinct pairs.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288", "#56B4E9", "#882255", "#444444")
MARKERS = "os^Dv<P>Xd"
DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (5, 1, 1, 1, 1, 1)))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Picture:
    """A drawing, saved."""

    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    preview: bytes
    """A smaller PNG, to embed in the page."""
    size: tuple[int, int]


class Looks:
    """A variant's colour and marker, the same in every figure of a report."""

    def __init__(self, series: Iterable[tuple[str, str]]) -> None:
        """`series` gives (variant, series) pairs; neighbours in it get different colours."""
        self._variants: dict[str, list[str]] = {}
        for variant, name in dict.fromkeys(series):
            self._variants.setdefault(variant, []).append(name)
        self._index = {variant: index for index, variant in enumerate(self._variants)}

    def colour(self, variant: str) -> str:
        return COLOURS[self._index[variant] % len(COLOURS)]

    def marker(self, variant: str, checked: bool = True) -> dict[str, Any]:
        colour = self.colour(variant)
        face = {"markerfacecolor": colour if checked else "white", "markeredgewidth": 0.7}
        return {"color": colour, "marker": MARKERS[self._index[variant] % len(MARKERS)], **face}

    def line(self, variant: str, series: str, checked: bool = True) -> dict[str, Any]:
        dashes = DASHES[self._variants[variant].index(series) % len(DASHES)]
        return self.marker(variant, checked) | {"linestyle": dashes}


def new_figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height + 0.3), dpi=DPI, layout="constrained")
    FigureCanvasAgg(figure)
    wrapped = textwrap.fill(title, int(width / (1.35 * CHARACTER)), max_lines=3)
    figure.suptitle(wrapped, x=0.06 / width, ha="left", fontweight="bold")
    return figure


def panels(figure: Figure, count: int, columns: int, **shared: Any) -> list[Axes]:
    grid = figure.subplots(math.ceil(count / columns), columns, squeeze=False, **shared).ravel().tolist()
    for unused in grid[count:]:
        unused.remove()
    return list(grid[:count])


def short(text: str, longest: int = LONGEST_LABEL) -> str:
    """Cuts the middle, since long names tend to differ at their ends."""
    text = " ".join(text.split())
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest - 1) // 2 + 1 :]}"


def width_of(labels: Iterable[str]) -> float:
    return CHARACTER * max((len(short(label)) for label in labels), default=0)


def panel_title(axes: Axes, text: str, width: float) -> None:
    axes.set_title(textwrap.fill(text, int(width / TITLE_CHARACTER), max_lines=6, placeholder=" …"), pad=3)


def legend(owner: Figure | Axes, entries: Sequence[tuple[str, Artist]], title: str = "") -> None:
    """To the right of a figure's panels, or of one panel."""
    place: dict[str, Any] = {"loc": "outside right center"}
    if isinstance(owner, Axes):
        place = {"loc": "upper left", "bbox_to_anchor": (1.03, 1), "borderaxespad": 0}
    # The labels go in afterwards, as matplotlib would drop one that starts with an underscore.
    box = owner.legend([handle for _, handle in entries], ["-"] * len(entries), handlelength=2.4, **place)
    for text, (label, _) in zip(box.get_texts(), entries, strict=True):
        text.set_text(short(label))
    if title:
        box.set_title(short(title), FontProperties(weight="bold", size=RC["legend.title_fontsize"]))
        box.set_alignment("left")


def handle(**look: Any) -> Line2D:
    return Line2D([], [], **look)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced and ending with the last."""
    if len(items) <= most:
        return list(items)
    return [items[index] for index in sorted(np.linspace(len(items) - 1, 0, most).round().astype(int))]


def scale(axes: Axes, which: Literal["x", "y"], values: Any, room: float = 0.06, most: int = 7) -> bool:
    """Sets limits and ticks for positive data, from 0 if linear. Returns whether it is logarithmic."""
    data = np.asarray(values, float).ravel()
    data = data[np.isfinite(data) & (data > 0)]
    low, high = (data.min(), data.max()) if len(data) else (1, 1)
    axis = axes.xaxis if which == "x" else axes.yaxis
    if high / low < LOG_SPAN:
        axes.set(**{f"{which}lim": (0, high * (1 + room))})
        # No tick far beyond the data, where its label would run into the next panel's.
        last = high * (1 + min(room, 0.2))
        ticks = [t for t in MaxNLocator(most - 2, steps=[1, 2, 5, 10]).tick_values(0, last) if t <= last]
        axis.set_ticks(
            ticks, [f"{tick:,.10g}" if tick == 0 or tick >= 1e-3 else f"{tick:.2g}" for tick in ticks]
        )
        return False
    log_scale(axes, which, low / (high / low) ** 0.06, high * (high / low) ** room, most)
    return True


def log_scale(axes: Axes, which: Literal["x", "y"], low: float, high: float, most: int = 7) -> None:
    axes.set(**{f"{which}scale": "log"})
    axes.set(**{f"{which}lim": (low, high)})
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [(m, power) for power in powers for m in multiples if low <= m * 10.0**power <= high]
        if len(ticks) <= most:
            break
    ticks = ticks[:: math.ceil(len(ticks) / most) or 1]
    plain = all(-4 <= power <= 4 for _, power in ticks)
    labels = [
        f"{m * 10.0**power:,.6g}"
        if plain
        else ("" if m == 1 else f"{m}·") + "10" + str(power).translate(_SUPERSCRIPTS)
        for m, power in ticks
    ]
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks([m * 10.0**power for m, power in ticks], labels)
    axis.set_minor_locator(NullLocator())


def value_axis(axes: Axes, xs: Sequence[float], labels: Sequence[str], numeric: bool, width: float) -> None:
    """An x axis with a tick at each value measured, as far as the labels have room in `width` inches."""
    place = np.asarray(xs, float)
    gaps = np.diff(place)
    if (
        numeric
        and place[0] > 0
        and len(gaps) > 1
        and place[-1] >= 4 * place[0]
        and gaps.max() > 1.5 * gaps.min()
    ):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        place = np.log(place)
    span = float(np.ptp(place)) or 1
    margin = span * 0.08 if numeric else 0.5
    limits = np.array([place[0] - margin, place[-1] + margin])
    axes.set_xlim(*(np.exp(limits) if axes.get_xscale() == "log" else limits))
    inches = place * width / (span + 2 * margin)
    needed = CHARACTER * (max(len(line) for label in labels for line in label.split("\n")) + 1.2)
    upright = not numeric and len(xs) > 1 and np.diff(inches).min() < needed
    kept = [len(xs) - 1]
    for index in reversed(range(len(xs) - 1)):
        if inches[kept[-1]] - inches[index] >= (2.2 * CHARACTER if upright else needed):
            kept.append(index)
    texts = [short(labels[index].replace("\n", ", "), 24) if upright else labels[index] for index in kept]
    axes.set_xticks([xs[index] for index in kept], texts, rotation=90 if upright else 0)


def save(drawing: Drawing, formats: Sequence[str]) -> Picture:
    figure, files = drawing.figure, {}
    # Laying out costs as much as drawing, so it is done once for all the formats.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine("none")
    canvas: Any = figure.canvas
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    files["png"] = _png(image)
    for kind in set(formats) - {"png"}:
        stream = io.BytesIO()
        figure.savefig(stream, format=kind)
        files[kind] = stream.getvalue()
    preview = _png(image.quantize(method=Image.Quantize.FASTOCTREE))
    return Picture(drawing.name, drawing.title, drawing.caption, files, preview, image.size)


def _png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "png", dpi=(DPI, DPI), compress_level=4)
    return stream.getvalue()
