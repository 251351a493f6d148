"""Dividing the cases among jobs."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import replace

from slurmbench._model.plan import Case, Plan
from slurmbench._model.section import Values

# In units of the sweep's largest problem: sampling and checking cost this much however small a case is.
FIXED_COST = 0.1


def size_of(problem: Values) -> int:
    """Nothing has run yet, so a problem's size is guessed as the product of its whole-number axes."""
    return math.prod(max(value, 1) for value in problem.values() if type(value) is int)


def spread(shards: list[list[Case]], plan: Plan, max_jobs: int) -> list[list[Case]]:
    """Cuts each search that asks for several jobs into parts, each for a shard of its own."""
    wanted = {
        name: min(each.tune.jobs, each.tune.budget or max_jobs, max_jobs)
        for name, each in plan.variants.items()
        if each.tune
    }
    count = max([len(shards), *wanted.values()])
    own: list[list[Case]] = [[] for _ in range(count)]
    further: list[list[Case]] = [[] for _ in range(count)]
    for index, case in ((index, case) for index, shard in enumerate(shards) for case in shard):
        parts = wanted.get(case.variant, 1)
        own[index].append(replace(case, parts=parts) if parts > 1 else case)
        for part in range(1, parts):
            further[(index + part) % count].append(
                replace(case, case_id=f"{case.case_id}.{part}", part=part, parts=parts)
            )
    return [mine + others for mine, others in zip(own, further, strict=True) if mine or others]


def make_shards(cases: list[Case], max_jobs: int) -> list[list[Case]]:
    """Whole points, so that a speedup compares two kernels on one GPU; the costliest are placed first."""
    points = [list(group) for _, group in itertools.groupby(cases, lambda case: case.point)]
    sizes = [size_of(point[0].point) for point in points]
    largest = max(sizes)
    costs = [len(point) * (FIXED_COST + size / largest) for point, size in zip(points, sizes, strict=True)]
    members: list[list[int]] = [[] for _ in range(min(max_jobs, len(points)))]
    loads = [(0.0, shard) for shard in range(len(members))]  # a heap, with the lightest shard on top
    for index in sorted(range(len(points)), key=lambda index: -costs[index]):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + costs[index], shard))
        members[shard].append(index)
    return [[case for index in sorted(own) for case in points[index]] for own in members]
