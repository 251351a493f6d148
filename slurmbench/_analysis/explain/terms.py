"""Splits the difference between two quantities that are built in the same way from sums and products."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

LARGEST_RATIO = 1000.0  # stands in for the ratio to a value of 0


@dataclass(frozen=True)
class Term:
    """A measured quantity, such as a time or a count, and the quantities that it depends on."""

    value: float
    name: str = ""
    """What is charged with a difference that neither the summands nor the factors account for."""
    least: float | None = None
    """Its value in a kernel without faults. By default, that follows from the summands or the factors."""
    summands: tuple[Term, ...] = ()
    factors: tuple[tuple[Term, float], ...] = ()
    """The value grows with each of these terms, raised to the power beside it."""


def total(*summands: Term) -> Term:
    return Term(sum(each.value for each in summands), summands=summands)


def ideal(term: Term) -> Term:
    """The same quantity in a kernel without faults."""
    summands = tuple(map(ideal, term.summands))
    factors = tuple((ideal(factor), power) for factor, power in term.factors)
    if term.least is not None:
        value = min(term.least, term.value)
    elif summands:
        value = sum(each.value for each in summands)
    else:
        value = term.value * math.exp(-sum(_growths(term, replace(term, factors=factors))))
    return replace(term, value=value, summands=summands, factors=factors)


def apportion(larger: Term, smaller: Term, amount: float) -> Counter[str]:
    """Shares `amount` out among the names that make one term larger than the other. The shares add up."""
    if larger.summands:
        pairs = list(zip(larger.summands, smaller.summands, strict=True))
        weights = [max(0.0, own.value - other.value) for own, other in pairs]
        accounted = 1.0
    else:
        pairs = [(own, other) for (own, _), (other, _) in zip(larger.factors, smaller.factors, strict=True)]
        weights = _growths(larger, smaller)
        # What the term would lose if its factors were the other's, as a share of the whole difference.
        whole = 1 - math.exp(-_log_ratio(larger.value, smaller.value))
        accounted = min(1.0, (1 - math.exp(-sum(weights))) / whole) if whole else 0.0
    if not any(weights):
        accounted = 0.0
    shares = Counter({larger.name: amount * (1 - accounted)})
    for (own, other), weight in zip(pairs, weights, strict=True):
        if weight:
            shares.update(apportion(own, other, amount * accounted * weight / sum(weights)))
    return +shares


def _growths(larger: Term, smaller: Term) -> list[float]:
    """For each factor, the logarithm of how much it raises the larger term."""
    return [
        power * _log_ratio(own.value, other.value)
        for (own, power), (other, _) in zip(larger.factors, smaller.factors, strict=True)
    ]


def _log_ratio(own: float, other: float) -> float:
    return math.log(own / max(other, own / LARGEST_RATIO)) if own > other else 0.0
