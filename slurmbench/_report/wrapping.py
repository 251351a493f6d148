"""Breaks text into lines. Nothing is left out, as long names tend to differ in only one place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

# Where a line may break, from the best place to the worst: after a space, within a name, anywhere.
_BREAKS = (re.compile(r"[^ ]+ ?"), re.compile(r"[^_/]*[_/] ?|[^_/]+"), re.compile(r". ?"))


def wrap(text: str, room: float, width: Callable[[str], float]) -> list[str]:
    lines = [""]
    for piece in _pieces(" ".join(text.split()), room, width):
        if lines[-1] and width((lines[-1] + piece).rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines if line]


def _pieces(text: str, room: float, width: Callable[[str], float], level: int = 0) -> Iterator[str]:
    for piece in _BREAKS[level].findall(text):
        if level + 1 < len(_BREAKS) and width(piece.rstrip()) > room:
            yield from _pieces(piece, room, width, level + 1)
        else:
            yield piece
