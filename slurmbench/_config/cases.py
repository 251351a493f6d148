"""Expanding the grid and the variants into cases."""

from __future__ import annotations

import ast
import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import simpleeval

from slurmbench._config.document import Document
from slurmbench._config.schema import Config
from slurmbench._config.variants import Key, swept_axes
from slurmbench._config.workloads import first_invalid
from slurmbench._model.errors import suggest
from slurmbench._model.plan import INPUTS, Case, Workload
from slurmbench._model.section import Values
from slurmbench._model.variant import Variant
from slurmbench._model.words import label

MAX_CASES = 1_000_000
_FUNCTIONS = {"min": min, "max": max, "abs": abs}


def _product(lists: dict[str, list[Any]]) -> Iterator[Values]:
    return (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))


def _size(*mappings: dict[str, list[Any]]) -> int:
    return math.prod(len(values) for mapping in mappings for values in mapping.values())


def case_id(workload: str, variant: str, params: Values, override: Values, point: Values) -> str:
    identity = json.dumps([workload, variant, params, override, point], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def make_case(workload: Workload, variant: str, params: Values, override: Values, point: Values) -> Case:
    return Case(
        case_id(workload.name, variant, params, override, workload.essential(point)),
        variant,
        params,
        override,
        point,
    )


class _Condition:
    """A `where` expression. It does not apply to a variant that lacks one of the params it names."""

    def __init__(self, document: Document, at: Key, source: str, known: set[str]) -> None:
        self.document, self.at, self.source = document, at, source.strip()
        try:
            self.tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            raise document.error(
                at, f"cannot read '{source}'", "For example: tile * head_dim <= 4096"
            ) from None
        self.names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)} - set(_FUNCTIONS)
        for name in sorted(self.names - known):
            tip = f"{suggest(name, sorted(known))} Words go in quotes."
            raise document.error(at, f"'{name}' is not an axis or a param", tip)
        self.evaluator = simpleeval.EvalWithCompoundTypes(functions=dict(_FUNCTIONS))

    def holds(self, values: Values) -> bool:
        if not self.names <= values.keys():
            return True
        self.evaluator.names = values
        try:
            return bool(self.evaluator.eval(self.source, previously_parsed=self.tree))
        except Exception as error:
            raise self.document.error(self.at, f"{error}, at {label(values)}") from None


def _grids(document: Document, config: Config, workload: Workload) -> list[dict[str, list[Any]]]:
    grids = []
    for index, mapping in enumerate(config.grid):
        given = swept_axes(document, ("grid", index), mapping, workload)
        if INPUTS in workload.added_axes:
            given.setdefault(INPUTS, list(workload.saved_inputs))
        for name, axis in workload.axes.items():
            if axis.required and name not in given:
                raise document.error(("grid", index), f"needs {name}")
        grids.append({name: given.get(name, [axis.default]) for name, axis in workload.axes.items()})
    return grids


def expand(
    document: Document, config: Config, workload: Workload, variants: dict[str, Variant]
) -> list[Case]:
    """Every case, point by point."""
    grids = _grids(document, config, workload)
    count = sum(map(_size, grids)) * sum(_size(each.params, each.override) for each in variants.values())
    if count > MAX_CASES:
        raise document.error(("grid",), f"{count:,} cases are over the limit of {MAX_CASES:,}")
    points = {tuple(point.values()): point for grid in grids for point in _product(grid)}

    known = {"variant", *workload.axes}
    any_param = {param for variant in variants.values() for param in variant.params}
    shared = [
        _Condition(document, ("where", i), line, known | any_param) for i, line in enumerate(config.where)
    ]
    choices = []
    for name, variant in variants.items():
        conditions = shared + [
            _Condition(document, ("variants", name, "where", i), line, known | set(variant.params))
            for i, line in enumerate(variant.where)
        ]
        for params, override in itertools.product(_product(variant.params), _product(variant.override)):
            choices.append((name, params, override, conditions))

    cases = [
        make_case(workload, name, params, override, point)
        for point in points.values()
        for name, params, override, conditions in choices
        if all(condition.holds({"variant": name} | point | override | params) for condition in conditions)
    ]
    if not cases:
        raise document.error(("where",), "leaves no case")
    _check_baseline(document, config, cases)
    _check_problems(document, workload, cases)
    return cases


def _check_baseline(document: Document, config: Config, cases: list[Case]) -> None:
    if config.baseline is None:
        return
    if config.baseline not in config.variants:
        tip = suggest(config.baseline, config.variants)
        raise document.error(("baseline",), f"no variant '{config.baseline}'", tip)
    for point, group in itertools.groupby(cases, lambda case: case.point):
        count = sum(case.variant == config.baseline for case in group)
        if count != 1:
            message = f"must be one case at each point, but '{config.baseline}' is {count} at {label(point)}"
            raise document.error(("baseline",), message, "Give it one value of each param, and no `where`.")


def _check_problems(document: Document, workload: Workload, cases: list[Case]) -> None:
    problems: dict[tuple[Any, ...], tuple[Key, Values]] = {}
    for case in cases:
        problems.setdefault(tuple(case.point.values()), (("grid",), case.point))
        if case.override:
            at = ("variants", case.variant, "override")
            problems.setdefault(tuple(case.problem.values()), (at, case.problem))
    places = list(problems.values())
    invalid = first_invalid(workload, [problem for _, problem in places])
    if invalid:
        where, problem = places[invalid[0]]
        raise document.error(where, f"{invalid[1]} (at {label(problem)})")
