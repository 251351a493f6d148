"""The report's tables."""

from __future__ import annotations

from slurmbench._analysis.parts import Part
from slurmbench._report.table import Table
from slurmbench._report.tables import across, cases, history, launches, settings, summary


def of_part(part: Part) -> list[Table]:
    found = [summary.summary(part), *across.side_by_side(part), *history.revisions(part)]
    found += [*settings.best(part), *launches.launches(part)]
    found += [cases.every_case(part)] if len(part.points) > 1 else []
    return [*found, *cases.per_variant(part)]
