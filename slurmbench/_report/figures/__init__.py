"""Charts as PNG, SVG and PDF files, drawn by matplotlib."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import Executor, Future

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from PIL import Image

from slurmbench._report.chart import Chart
from slurmbench._report.figures.layout import lay_out
from slurmbench._report.figures.sheet import POINTS_PER_INCH, Sheet

DPI = 200


def files(chart: Chart, formats: Collection[str], pool: Executor) -> dict[str, Future[bytes]]:
    """By format; always a PNG. Compressing that takes longer than drawing it, so `pool` does it meanwhile."""
    with style():
        sheet = lay_out(chart)
        width, height = (round(side * DPI / POINTS_PER_INCH) for side in (sheet.width, sheet.height))
        renderer = RendererAgg(width, height, DPI)  # type: ignore[no-untyped-call]
        sheet.draw(renderer)
        made = {"png": pool.submit(_png, renderer)}
        for kind in set(formats) - {"png"}:
            made[kind] = Future()
            made[kind].set_result(_vector(sheet, kind))
    return made


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Ours alone, whatever the user's matplotlibrc says."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        # Publishers refuse Type 3 fonts. The salt makes an SVG's ids the same every time.
        matplotlib.rcParams.update({"pdf.fonttype": 42, "svg.hashsalt": "slurmbench"})
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _png(renderer: RendererAgg) -> bytes:
    stream = io.BytesIO()
    pixels = renderer.buffer_rgba()  # type: ignore[no-untyped-call]
    image = Image.fromarray(np.asarray(pixels)).convert("RGB")
    image.save(stream, "png", dpi=(DPI, DPI), compress_level=2)
    return stream.getvalue()


def _vector(sheet: Sheet, kind: str) -> bytes:
    from matplotlib.figure import Figure  # slow to import, and a PNG does without it

    figure = Figure((sheet.width / POINTS_PER_INCH, sheet.height / POINTS_PER_INCH))
    figure.add_artist(copy.copy(sheet))  # an artist belongs to one figure
    stream = io.BytesIO()
    figure.savefig(stream, format=kind)
    return stream.getvalue()
