"""`where` conditions, and the settings of a variant that meet them. A search's are never listed."""

from __future__ import annotations

import ast
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

import simpleeval

from slurmbench._model.errors import InputError
from slurmbench._model.section import Scalar, Values
from slurmbench._model.words import label

_FUNCTIONS = {"min": min, "max": max, "abs": abs}
BLIND_DRAWS = 50
MOST_STEPS = 300_000  # of one walk through the space; a few seconds


class Condition:
    """A `where` expression. It does not apply to a variant that lacks one of the params it names.

    Raises SyntaxError, ValueError or RecursionError if it cannot be read.
    """

    def __init__(self, source: str, error: Callable[[str], InputError] | None = None) -> None:
        self.source = source.strip()
        self.error = error or (lambda message: InputError(f"where: {self.source}: {message}"))
        self.tree = ast.parse(self.source, mode="eval").body
        self.names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)} - set(_FUNCTIONS)
        self.evaluator = simpleeval.EvalWithCompoundTypes(functions=dict(_FUNCTIONS))

    def holds(self, values: Values) -> bool:
        if not self.names <= values.keys():
            return True
        self.evaluator.names = values
        try:
            return bool(self.evaluator.eval(self.source, previously_parsed=self.tree))
        except Exception as error:
            raise self.error(f"{error}, at {label(values)}") from None


class Space:
    """`fixed` holds the other names that conditions may use: the axes, and `variant`."""

    def __init__(
        self, params: Mapping[str, Sequence[Scalar]], conditions: Sequence[Condition], fixed: Values
    ) -> None:
        self.params, self.conditions, self.fixed = params, conditions, fixed
        self.size = math.prod(map(len, params.values()))

    def allows(self, setting: Values) -> bool:
        values = self.fixed | setting
        return all(condition.holds(values) for condition in self.conditions)

    def __contains__(self, setting: Values) -> bool:
        listed = setting.keys() == self.params.keys() and all(setting[n] in self.params[n] for n in setting)
        return listed and self.allows(setting)

    def draw(
        self, generator: random.Random, wanted: Callable[[Values], bool] = lambda _: True
    ) -> Values | None:
        """A random setting that is allowed and wanted; None if there is none, or a long look found none."""
        for _ in range(BLIND_DRAWS):
            setting = {name: generator.choice(values) for name, values in self.params.items()}
            if self.allows(setting) and wanted(setting):
                return setting
        return next(filter(wanted, self.walk(generator)), None)

    def walk(self, generator: random.Random) -> Iterator[Values]:
        """The allowed settings in a random order. A choice that breaks a condition is not followed."""
        order: dict[str, None] = {}  # the params of the conditions that name the fewest come first
        for condition in sorted(self.conditions, key=lambda each: len(each.names & self.params.keys())):
            order |= dict.fromkeys(sorted(condition.names & self.params.keys()))
        names, steps = list(order | dict.fromkeys(self.params)), iter(range(MOST_STEPS))

        def completions(chosen: Values) -> Iterator[Values]:
            if len(chosen) == len(names):
                yield {name: chosen[name] for name in self.params}
                return
            name = names[len(chosen)]
            deciding = [
                each
                for each in self.conditions
                if name in each.names and each.names & self.params.keys() <= {name, *chosen}
            ]
            for value, _ in zip(
                generator.sample(self.params[name], len(self.params[name])), steps, strict=False
            ):
                further = chosen | {name: value}
                if self._may_hold(deciding, further):
                    yield from completions(further)

        return filter(self.allows, completions({})) if self._may_hold(self.conditions, {}) else iter(())

    def _may_hold(self, conditions: Sequence[Condition], chosen: Values) -> bool:
        """A condition that raises is left to `allows`, where an earlier one may guard it."""
        try:
            return all(condition.holds(self.fixed | chosen) for condition in conditions)
        except InputError:
            return True
