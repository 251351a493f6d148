"""An axis fitted to its data: its limits, its ticks, and where a value lies along it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

from slurmbench._report.chart import Scale

MARGIN = 0.06  # of the data's span, on each side
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Ruler:
    low: float
    high: float
    log: bool
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one."""
        if self.log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def fit(scale: Scale, values: Iterable[float], most_ticks: int) -> Ruler:
    if scale.named:
        return Ruler(-0.5, len(scale.ticks) - 0.5, False, scale.ticks)
    data = [at for at, _ in scale.ticks] or [
        v for v in values if math.isfinite(v) and (v > 0 or not scale.log)
    ]
    low, high = scale.limits or _limits(scale, min(data, default=1), max(data, default=1))
    ticks = scale.ticks or (_log_ticks if scale.log else _linear_ticks)(low, high, most_ticks)
    return Ruler(low, high, scale.log, ticks)


def _limits(scale: Scale, low: float, high: float) -> tuple[float, float]:
    if scale.log:
        room = max(1.1, (high / low) ** MARGIN)
        return low / room, high * room
    if scale.from_zero and not scale.ticks:
        return 0, high * (1 + MARGIN) or 1
    room = max(MARGIN * (high - low), 0 if scale.ticks else 0.02 * abs(high)) or 1
    return low - room, high + room


def _linear_ticks(low: float, high: float, most: int) -> list[tuple[float, str]]:
    ticks = MaxNLocator(most - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [(tick, f"{tick:,.10g}") for tick in ticks if low <= tick <= high]


def _log_ticks(low: float, high: float, most: int) -> list[tuple[float, str]]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [(m, power) for power in powers for m in multiples if low <= m * 10.0**power <= high]
        if len(ticks) <= most:
            break
    ticks = ticks[:: math.ceil(len(ticks) / most) or 1]
    if all(-4 <= power <= 4 for _, power in ticks):
        return [(m * 10.0**power, f"{m * 10.0**power:,.6g}") for m, power in ticks]
    return [
        (m * 10.0**power, f"{m}·" * (m != 1) + "10" + str(power).translate(_SUPERSCRIPTS))
        for m, power in ticks
    ]
