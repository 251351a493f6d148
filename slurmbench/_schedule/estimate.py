"""A rough cost of a run, from before it starts."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from slurmbench._kinds import typed
from slurmbench._kinds.base import Target
from slurmbench._model.plan import Case, Plan

# With their checks, for kernels of a millisecond or so. A slower kernel takes up to measure.max_time.
CASE_SECONDS, SCREENED_SECONDS, PROFILED_SECONDS = 0.25, 0.05, 0.8


class RoughCost(NamedTuple):
    builds: int  # at most, with an empty cache
    seconds: float
    largest: str | None  # the variant with the most settings in a plain grid, if one has several


def estimate(plan: Plan, cases: list[Case], cores: int) -> RoughCost:
    """For one job."""
    builds: dict[object, tuple[float, float]] = {}  # how many, and the seconds for each
    measuring = 0.0
    each = CASE_SECONDS + (plan.measure.sustained or 0) + PROFILED_SECONDS * (plan.profile.tool != "none")
    for case in cases:
        variant, tune = typed(plan.variant_of(case)), plan.variants[case.variant].tune
        if tune is None:
            measuring += each
            values = variant.build_values(Target(plan, case, None))
            builds[case.variant, case.revision, repr(values)] = (1, variant.BUILD_SECONDS)
            continue
        pace = max(SCREENED_SECONDS, variant.BUILD_SECONDS / cores)
        tried = (
            min(
                tune.budget or math.inf,
                (tune.time or math.inf) / pace,
                math.prod(map(len, variant.params.values())),
            )
            / case.parts
        )
        measuring += tried * SCREENED_SECONDS + each
        builds[case.case_id] = (tried, variant.BUILD_SECONDS)
    compiling = sum(count * seconds for count, seconds in builds.values()) / cores
    settings = Counter(
        variant for variant, _ in {(c.variant, repr(c.params)) for c in cases if c.part is None}
    )
    largest = next((name for name, count in settings.most_common(1) if count > 1), None)
    return RoughCost(
        round(sum(count for count, seconds in builds.values() if seconds)), compiling + measuring, largest
    )
