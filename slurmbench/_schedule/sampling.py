"""When to stop sampling, and the figures that the samples give."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from slurmbench._config.schema import Measure
from slurmbench._measure.timers import Sample
from slurmbench._model.protocol import Record
from slurmbench._model.stats import median_interval

ROUND_SECONDS = 0.01
ROUND_SAMPLES = 20
MIN_ROUNDS = 3  # so that the interval has seen some drift
MIN_SAMPLES = 10
MAX_SAMPLES = 1000
FAST_CALL = 1e-3
FAST_BUDGET = 0.15  # seconds; more samples of so short a call would only average over drift
NOISY_WIDTH = 0.05


def round_size(wall: float) -> int:
    return max(1, min(ROUND_SAMPLES, int(ROUND_SECONDS / wall)))


def is_enough(samples: Sequence[Sample], rounds: int, spent: float, wall: float, measure: Measure) -> bool:
    """`wall` is what the next sample would cost. A precision of 0 asks for the whole of max_time."""
    if not samples:
        return False
    budget = (
        min(measure.max_time, FAST_BUDGET) if wall < FAST_CALL and measure.precision else measure.max_time
    )
    if spent + wall > budget or len(samples) >= MAX_SAMPLES:
        return True
    calm = [sample.seconds for sample in samples if not sample.starved]
    interval = median_interval(calm)
    if interval is None or len(calm) < MIN_SAMPLES or rounds < MIN_ROUNDS or not measure.precision:
        return False
    return (interval[1] - interval[0]) / 2 <= measure.precision * statistics.median(calm)


def usable(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Those taken while the cores were free, if they are enough for an interval."""
    calm = [sample for sample in samples if not sample.starved]
    return calm if median_interval([sample.seconds for sample in calm]) else samples


def summary(seconds: Sequence[float]) -> tuple[Record, list[str]]:
    """The time columns, and the flags that the samples earn."""
    samples = [each * 1e3 for each in seconds]
    columns: Record = {"time_ms": statistics.median(samples), "samples_ms": samples}
    interval = median_interval(samples)
    if interval is None:
        return columns, ["few_samples"]
    columns["time_low_ms"], columns["time_high_ms"] = interval
    return columns, ["noisy"] if interval[1] - interval[0] > NOISY_WIDTH * columns["time_ms"] else []
