"""How a grid is laid out for drawing and for trends: which axes are x axes, and along which lines."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from slurmbench._analysis import words
from slurmbench._analysis.points import is_number, ordered

MOST_LABELLED_POINTS = 16  # on an x axis that spells each point out
MOST_LISTED_POINTS = 2


@dataclass(frozen=True)
class Dimension:
    """One axis, or several that move together."""

    axes: tuple[str, ...]
    values: list[tuple[Any, ...]]
    lines: dict[str, dict[int, int]]
    """For each setting of the other axes, in words: point -> index into `values`."""

    @property
    def title(self) -> str:
        return ", ".join(self.axes)

    @property
    def name(self) -> str:
        """The dimension's name, as it stands before the equals sign in 'seq_len = 1024'."""
        return self.title if len(self.axes) == 1 else f"({self.title})"

    @property
    def numeric(self) -> bool:
        """Whether the values can be placed on a number line."""
        return len(self.axes) == 1 and all(is_number(value) for (value,) in self.values)

    @property
    def has_order(self) -> bool:
        """Whether joining neighbouring values means anything."""
        return all(is_number(value[0]) for value in self.values)

    def text(self, index: int) -> str:
        shown = ", ".join(map(words.value_text, self.values[index]))
        return shown if len(self.axes) == 1 else f"({shown})"


def dimensions(points: pd.DataFrame) -> list[Dimension]:
    """The x axes for a grid. Every point lies on a line of at least one of them."""
    if len(points) < 2:
        return []
    groups: dict[tuple[int, ...], list[str]] = {}
    for axis in points.columns:
        # Axes move together when they divide the points in the same way.
        first: dict[Any, int] = {}
        pattern = tuple(first.setdefault(value, len(first)) for value in points[axis])
        groups.setdefault(pattern, []).append(axis)
    found = [dimension for axes in groups.values() if (dimension := _dimension(points, axes, 2)).lines]
    # An axis of names, such as dtype, is better as panels, where the other axes reach every point.
    found.sort(key=lambda dimension: not dimension.has_order)
    for chosen in ([dimension for dimension in found if dimension.has_order], found):
        if len({point for each in chosen for line in each.lines.values() for point in line}) == len(points):
            return chosen
    if len(points) <= MOST_LABELLED_POINTS or not found:
        return [_dimension(points, list(points.columns), 1)]
    return [_dimension(points, list(found[0].axes), 1), *found[1:]]


def with_lone_points(points: pd.DataFrame, dimension: Dimension) -> Dimension:
    """The dimension, with an extra line for each point that has no neighbour along it."""
    return _dimension(points, list(dimension.axes), 1)


def _dimension(points: pd.DataFrame, axes: list[str], shortest: int) -> Dimension:
    others = [axis for axis in points.columns if axis not in axes]
    lines: dict[str, dict[int, tuple[Any, ...]]] = {}
    for point, (own, rest) in enumerate(zip(points[axes].to_numpy(), points[others].to_numpy(), strict=True)):
        lines.setdefault(words.assignments(dict(zip(others, rest, strict=True))), {})[point] = tuple(own)
    lines = {facet: line for facet, line in lines.items() if len(line) >= shortest}
    ranks = [{value: rank for rank, value in enumerate(ordered(points[axis]))} for axis in [*axes, *others]]

    def place(values: Any, offset: int = 0) -> list[int]:
        return [ranks[offset + index][value] for index, value in enumerate(values)]

    values = sorted({value for line in lines.values() for value in line.values()}, key=place)
    index = {value: position for position, value in enumerate(values)}
    rest = points[others].to_numpy()
    facets = sorted(lines, key=lambda facet: place(rest[next(iter(lines[facet]))], len(axes)))
    return Dimension(
        tuple(axes),
        values,
        {facet: {p: index[value] for p, value in lines[facet].items()} for facet in facets},
    )


def describe(points: pd.DataFrame, chosen: Collection[int], among: Collection[int]) -> str:
    """A short condition that picks out `chosen` among those points; empty if there is none."""
    wanted, pool = frozenset(chosen), points.loc[sorted(among)]
    conditions: dict[frozenset[int], str] = {}
    for axis in pool.columns:
        values = ordered(pool[axis])
        at = {value: frozenset(pool.index[[cell == value for cell in pool[axis]]]) for value in values}
        for value in values:
            conditions.setdefault(at[value], f"{axis}={words.value_text(value)}")
        if all(map(is_number, values)):
            for sign, run in (("≤", values), ("≥", values[::-1])):
                met: frozenset[int] = frozenset()
                for value in run:
                    met |= at[value]
                    conditions.setdefault(met, f"{axis} {sign} {value}")
    if wanted in conditions:
        return conditions[wanted]
    if len(wanted) <= MOST_LISTED_POINTS:
        return " and ".join(words.assignments(dict(pool.loc[point])) for point in sorted(wanted))
    wider = [met for met in conditions if wanted < met]
    for one, other in itertools.combinations(wider, 2):
        if one & other == wanted:
            both = f"{conditions[one]} and {conditions[other]}"
            return re.sub(r"^(\S+) ≤ (\S+) and \1 ≥ (\S+)$", r"\3 ≤ \1 ≤ \2", both)
    return ""
