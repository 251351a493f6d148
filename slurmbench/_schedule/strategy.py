"""Which setting a search tries next."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Protocol

from slurmbench._config.space import Space
from slurmbench._model.section import Scalar, Values

Wanted = Callable[[Values], bool]

RANDOM_FIRST = 10
NEIGHBOURS = 200  # tried in place of a proposal that cannot be used


class Strategy(Protocol):
    def ask(self, wanted: Wanted) -> Values | None:
        """A setting of the space that is wanted; None if there is no more."""

    def tell(self, setting: Values, time_ms: float | None) -> None:
        """None for a setting that was not `ok`."""


class TreeParzen:
    """Optuna's tree-structured Parzen estimator, over the place of each value in its param's list."""

    def __init__(self, space: Space, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.optuna, self.space, self.random = optuna, space, random.Random(seed)
        self.lists = {name: _ordered(values) for name, values in space.params.items()}
        self.ranges: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.IntDistribution(0, len(values) - 1)
            if _is_numeric(values)
            else optuna.distributions.CategoricalDistribution(range(len(values)))
            for name, values in self.lists.items()
        }
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=0, multivariate=True, constant_liar=False
        )
        self.study = optuna.create_study(sampler=sampler)
        self.successes = 0

    def tell(self, setting: Values, time_ms: float | None) -> None:
        # The estimator looks only at the order of the times, so a failure is simply the worst.
        places = {name: _place(self.lists[name], value) for name, value in setting.items()}
        self.study.add_trial(
            self.optuna.create_trial(params=places, distributions=self.ranges, value=time_ms or math.inf)
        )
        self.successes += time_ms is not None

    def ask(self, wanted: Wanted) -> Values | None:
        if self.successes >= RANDOM_FIRST:
            trial = self.study.ask(self.ranges)
            self.study.tell(
                trial, state=self.optuna.trial.TrialState.FAIL
            )  # which it ignores; `tell` follows
            # Optuna knows neither the conditions nor what has been tried, so the nearest usable one is taken.
            for count in range(NEIGHBOURS):
                places = self._moved(trial.params, math.isqrt(count // 3) + (count > 0))
                setting = {name: self.lists[name][place] for name, place in places.items()}
                if wanted(setting) and self.space.allows(setting):
                    return setting
        return self.space.draw(self.random, wanted)

    def _moved(self, start: dict[str, int], steps: int) -> dict[str, int]:
        places = {name: start[name] for name in self.lists}
        for name in self.random.choices([name for name in places if len(self.lists[name]) > 1], k=steps):
            near = (
                [places[name] - 1, places[name] + 1]
                if _is_numeric(self.lists[name])
                else range(len(self.lists[name]))
            )
            places[name] = self.random.choice([place for place in near if 0 <= place < len(self.lists[name])])
        return places


def _is_numeric(values: Sequence[Scalar]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _ordered(values: Sequence[Scalar]) -> list[Scalar]:
    return sorted(values, key=lambda value: float(value or 0)) if _is_numeric(values) else list(values)


def _place(values: list[Scalar], value: Scalar) -> int:
    """`True` and `1` are equal in Python, but two settings."""
    return list(map(repr, values)).index(repr(value))
