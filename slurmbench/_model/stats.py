"""The median's interval, shared by the worker and the analysis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

MIN_SAMPLES = 6  # with fewer, even the smallest and largest sample cover less than 95%


@cache
def _rank(count: int) -> int:
    """How many samples may be cut from each end while each tail stays within 2.5%."""
    tail, rank = 1, 0
    while 40 * (tail := tail + math.comb(count, rank + 1)) <= 2**count:
        rank += 1
    return rank


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval from order statistics, which assumes no distribution."""
    if len(samples) < MIN_SAMPLES:
        return None
    ordered, rank = sorted(samples), _rank(len(samples))
    return ordered[rank], ordered[-1 - rank]
