"""The size and the outline of text, in points.

matplotlib takes over a millisecond to set one label, and a report has thousands. So each character
is set once, and labels are put together from those.
"""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath, text_to_path

from slurmbench._report import wrapping

SIZE = 7.5
LEADING = 1.25  # from one line to the next, in sizes


@cache
def font(size: float, bold: bool) -> FontProperties:
    return FontProperties(family="DejaVu Sans", size=size, weight="bold" if bold else "normal")


@cache
def _advance(character: str, bold: bool) -> float:
    """At size 1. matplotlib measures the ink alone, hence the bars around it."""
    return _ink(f"|{character}|", bold) - _ink("||", bold)


@cache
def _ink(text: str, bold: bool) -> float:
    return float(text_to_path.get_text_width_height_descent(text, font(1, bold), False)[0])


@cache
def _glyph(character: str, bold: bool) -> Path:
    return TextPath((0, 0), character, prop=font(1, bold))


def width(text: str, size: float = SIZE, bold: bool = False) -> float:
    return size * sum(_advance(character, bold) for character in text)


@lru_cache(maxsize=1024)
def outline(text: str, bold: bool) -> Path:
    """At size 1, from the start of the baseline. The text must hold more than spaces."""
    vertices, codes, start = [], [], 0.0
    for character in text:
        if not character.isspace() and len(glyph := _glyph(character, bold)):
            vertices.append(np.add(glyph.vertices, (start, 0)))
            codes.append(np.asarray(glyph.codes))
        start += _advance(character, bold)
    return Path(np.concatenate(vertices), np.concatenate(codes)) if vertices else Path(np.empty((0, 2)))


def wrap(text: str, room: float, size: float = SIZE, bold: bool = False) -> list[str]:
    return wrapping.wrap(text, room, lambda line: width(line, size, bold))


def widest(lines: list[str], size: float = SIZE, bold: bool = False) -> float:
    return max((width(line, size, bold) for line in lines), default=0)


def height(lines: list[str], size: float = SIZE) -> float:
    return len(lines) * size * LEADING
