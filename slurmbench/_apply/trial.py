"""Timing a script's steps with and without the replacements, in turns, and keeping those that help."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from slurmbench._apply.replacing import Replacements
from slurmbench._model.stats import median_interval
from slurmbench._script.steps import Script, ScriptStep, Steps

LEAST_ROUNDS, MOST_ROUNDS = 8, 60
# The rounds end once each state has had these seconds, or once each speedup is known to within PRECISION.
SECONDS, PRECISION = 1.5, 0.005
Chosen = tuple[int, ...]  # which winners are in use


@dataclass
class Timed:
    """The steps of one state, one from each round."""

    ms: list[float] = field(default_factory=list)
    peak_bytes: int | None = None

    @property
    def median_ms(self) -> float:
        return statistics.median(self.ms)

    def speedups(self, before: Timed) -> list[float]:
        """The speedup in each round, so that a drift in the machine's speed cancels."""
        return [theirs / own for theirs, own in zip(before.ms, self.ms, strict=True)]

    def speedup(self, before: Timed) -> float:
        return statistics.median(self.speedups(before))


def in_turns(
    script: Script, replacements: Replacements, states: Sequence[Chosen]
) -> Steps[dict[Chosen, Timed]]:
    """Times a step in each state, round after round. The others are compared with the first state."""
    found, on_gpu = {state: Timed() for state in states}, script.device.type == "cuda"
    for number in range(MOST_ROUNDS):
        # In a new order each time, so that what a script does every few steps favours no state.
        for state in random.Random(number).sample(list(found), len(found)):
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            timed, step = found[state], (yield from step_with(script, replacements, state))
            timed.ms.append(step.seconds * 1e3)
            if on_gpu:
                timed.peak_bytes = max(timed.peak_bytes or 0, torch.cuda.max_memory_allocated())
        before = found[states[0]]
        intervals = [median_interval(each.speedups(before)) for each in found.values()]
        precise = all(each and each[1] - each[0] <= 2 * PRECISION for each in intervals)
        if number + 1 >= LEAST_ROUNDS and (precise or sum(before.ms) > 1e3 * SECONDS):
            break
    return found


def step_with(script: Script, replacements: Replacements, state: Chosen) -> Steps[ScriptStep]:
    """Makes a step in this state. A script that starts again defines new classes, which are replaced too."""
    script.on_model = lambda: replacements.use(state)
    replacements.use(state)
    while not (step := (yield)).whole:
        replacements.counts.clear()
    return step
