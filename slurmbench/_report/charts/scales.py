"""Chooses between linear and logarithmic axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from slurmbench._report.chart import Scale

LOG_SPAN = 15  # values that span this factor get a log scale


def of_values(label: str, values: Iterable[float], from_zero: bool = True) -> Scale:
    positive = [value for value in values if value > 0]
    return Scale(label, bool(positive) and max(positive) >= LOG_SPAN * min(positive), from_zero=from_zero)


def of_sizes(label: str, ticks: Sequence[tuple[float, str]]) -> Scale:
    """A tick at each size that was measured, ascending. Sizes that double get a log scale."""
    sizes = [size for size, _ in ticks]
    gaps = [after - before for before, after in itertools.pairwise(sizes)]
    log = len(gaps) > 1 and 0 < 4 * sizes[0] <= sizes[-1] and max(gaps) > 1.5 * min(gaps)
    return Scale(label, log, ticks)


def of_names(label: str, names: Iterable[str], headings: Sequence[float] = ()) -> Scale:
    return Scale(label, ticks=list(enumerate(names)), named=True, headings=headings)
