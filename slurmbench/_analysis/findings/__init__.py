"""What a run shows, in sentences. Each module's `findings` yields the statements on its topics."""

from __future__ import annotations

from collections.abc import Sequence

from slurmbench._analysis.diagnoses import Diagnosis
from slurmbench._analysis.findings import (
    causes,
    cautions,
    costs,
    history,
    nearest,
    params,
    ranks,
    scaling,
    speed,
)
from slurmbench._analysis.findings.statement import TOPICS, Statement
from slurmbench._analysis.parts import Part

__all__ = ["TOPICS", "Statement", "findings"]


def findings(part: Part, diagnoses: Sequence[Diagnosis] = ()) -> list[Statement]:
    """Every finding on a part, in the order of TOPICS."""
    modules = (speed, history, costs, cautions, params, nearest, ranks, scaling)
    found = [statement for module in modules for statement in module.findings(part)]
    found += causes.findings(part, diagnoses)
    return sorted(found, key=lambda statement: list(TOPICS).index(statement.topic))
