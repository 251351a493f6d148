"""Dividing the cases among jobs."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

from slurmbench._model.plan import Case

# In units of the sweep's largest problem: sampling and checking cost this much however small a case is.
FIXED_COST = 0.1


def make_shards(cases: list[Case], max_jobs: int) -> list[list[Case]]:
    """Whole points, so that a speedup compares two kernels on one GPU; the costliest are placed first.

    Nothing has run yet, so a problem's cost is guessed as the product of its whole-number axes.
    """
    points = [list(group) for _, group in itertools.groupby(cases, lambda case: case.point)]
    sizes = [
        math.prod(max(value, 1) for value in point[0].point.values() if type(value) is int)
        for point in points
    ]
    largest = max(sizes)
    costs = [len(point) * (FIXED_COST + size / largest) for point, size in zip(points, sizes, strict=True)]
    loads = [0.0] * min(max_jobs, len(points))
    members = defaultdict(list)
    for index in sorted(range(len(points)), key=lambda index: -costs[index]):
        shard = loads.index(min(loads))
        loads[shard] += costs[index]
        members[shard].append(index)
    return [
        [case for index in sorted(members[shard]) for case in points[index]] for shard in range(len(loads))
    ]
