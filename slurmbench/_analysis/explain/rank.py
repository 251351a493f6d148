"""Divides a case's time, or its gap to another case, among causes and a remainder."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from slurmbench._analysis.explain.advice import ADVICE
from slurmbench._analysis.explain.case import NARROW_TYPES, CaseProfile
from slurmbench._analysis.explain.evidence import blamed_line, evidence
from slurmbench._analysis.explain.launch import ratio
from slurmbench._analysis.explain.model import REMAINDERS, TimeModel
from slurmbench._analysis.explain.stored import SourceLines
from slurmbench._analysis.explain.terms import apportion, ideal

WORTH_NAMING = 0.05  # of the time, or of the gap
SAME_TIME = 0.03  # a smaller gap needs no cause
AT_ROOF = 0.75  # of a rate that was measured, not one from a data sheet
HOPPER = 90
SMALL_CAUSES = f"causes under {WORTH_NAMING:.0%} each"
ABOVE_ROOF = "its distance from the roof"
NEEDED = "work that a kernel without these faults would do too"


@dataclass(frozen=True)
class RankedCause:
    cause: str  # a key of ADVICE
    title: str
    cost_ms: float
    evidence: str
    advice: str
    file: str | None = None
    line: int | None = None
    code: str | None = None  # that line's text


@dataclass(frozen=True)
class Remainder:
    name: str
    cost_ms: float


def is_slower(case: CaseProfile, other: CaseProfile) -> bool:
    return case.seconds > other.seconds * (1 + SAME_TIME)


def rank(
    case: CaseProfile, other: CaseProfile | None, lines: SourceLines
) -> tuple[list[RankedCause], list[Remainder]]:
    """Costliest first. Together the two lists add up to the gap, or with no `other` to the time."""
    if other and not is_slower(case, other):
        return [], []
    at_stake = case.seconds - (other.seconds if other else 0)
    if not case.kernels or (other and not other.kernels):
        return [], [Remainder(REMAINDERS["unmeasured"], at_stake * 1e3)]
    costs = _of_gap(case, other) if other else _of_time(case)
    causes, rest = [], Counter[str]()
    for name, seconds in costs.most_common():
        if name in ADVICE and seconds >= WORTH_NAMING * at_stake:
            causes.append(_described(name, seconds, case, other, lines))
        else:
            rest.update({SMALL_CAUSES if name in ADVICE else REMAINDERS.get(name, name): seconds})
    return causes, [Remainder(name, seconds * 1e3) for name, seconds in rest.most_common()]


def counted_alike(case: CaseProfile, other: CaseProfile) -> list[CaseProfile]:
    """The two with only what was measured of both. What is unknown of one is not known to differ."""
    sides = [case, other]
    # A library has no compiler report, but is taken not to spill.
    common = case.measured & other.measured | {"spill_bytes", "local_memory_bytes"}
    if any(side.lines.empty for side in sides):
        sides = [replace(side, lines=side.lines.iloc[:0]) for side in sides]
    return [side.limited_to(common) for side in sides]


def _of_gap(case: CaseProfile, other: CaseProfile) -> Counter[str]:
    case, other = counted_alike(case, other)
    inner_loop = None
    if case.has("tensor_utilization") and other.uses_tensor_cores:
        if not case.uses_tensor_cores:
            inner_loop = "idle_tensor_cores"
        elif other.uses_wgmma and case.uses_wgmma is False:
            inner_loop = "older_tensor_instructions"
    slow, fast = TimeModel(case, inner_loop).time(), TimeModel(other).time()
    return apportion(slow, fast, case.seconds - other.seconds)


def _of_time(case: CaseProfile) -> Counter[str]:
    """The gap is then to the same kernel without faults, which can be no faster than the roof."""
    for_bytes, for_operations = case.least_seconds
    roof = min(case.seconds, max(for_bytes, for_operations))
    if roof >= AT_ROOF * case.seconds:  # only a faster rival can show what the rest is
        return +Counter({"at_roof": roof, ABOVE_ROOF: case.seconds - roof})
    inner_loop = None
    if case.has("tensor_utilization") and case.dtype in NARROW_TYPES:
        if not case.uses_tensor_cores:
            on_plain_cores = ratio(case.flop_count, case.card.flops_per_s.get("float32", 0))
            inner_loop = "idle_tensor_cores" if on_plain_cores > for_bytes else None
        elif case.card.arch == HOPPER and case.uses_wgmma is False and for_operations > for_bytes:
            inner_loop = "older_tensor_instructions"
    time = TimeModel(case, inner_loop).time()
    best = ideal(time)
    needed = max(roof, best.value)
    costs = apportion(time, best, case.seconds - needed)
    costs.update({NEEDED: needed})
    return +costs


def _described(
    name: str, seconds: float, case: CaseProfile, other: CaseProfile | None, lines: SourceLines
) -> RankedCause:
    title, advice = ADVICE[name]
    found = RankedCause(name, title, seconds * 1e3, evidence(name, case, other), advice(case))
    if place := blamed_line(name, case):
        return replace(found, file=place[0], line=place[1], code=lines.code(*place))
    return found
