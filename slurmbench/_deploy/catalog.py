"""What a results folder offers: its `ok` cases, and the code to build them from."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow.parquet as pq

from slurmbench._kernel import isolation
from slurmbench._kinds import opened
from slurmbench._model.errors import InputError, suggest
from slurmbench._model.plan import Case
from slurmbench._model.section import Values
from slurmbench._model.status import Direction, Flag, Status
from slurmbench._store.code import CODE, read_code
from slurmbench._store.run import RESULTS
from slurmbench._workload.interface import Interface
from slurmbench._workload.loading import load_workload

# These are right where they were measured, and can give wrong answers in a model.
UNSAFE = {Flag.OVERWRITES, Flag.IGNORES_STREAM}


@dataclass(frozen=True)
class Measured:
    case: Case
    point: Values  # what it solves, without the axes that the config added
    direction: Direction
    time_ms: float
    wall_ms: float
    flags: frozenset[str]
    device: str  # the model of the GPU, or cpu


class Catalog:
    def __init__(self, results: Path) -> None:
        self.folder, self.name, index = results, results.name, read_code(results)
        self.root, self.withheld = results.resolve() / CODE, index.withheld
        self.plan = opened(index.plan, self.root)
        self.measured = self._read(results)

    def _read(self, results: Path) -> list[Measured]:
        """The `ok` cases, the fastest first. Of a variant with revisions, only the last revision counts."""
        workload, found = self.plan.workload, []
        costs: dict[str, float] = {}
        last = {name: own[-1].same_as or own[-1].name for name, own in self.plan.revisions.items()}
        for row in pq.read_table(results / RESULTS, filters=[("status", "=", Status.OK.value)]).to_pylist():
            name, revision = row["variant"], last.get(row["variant"])
            if name not in self.plan.variants or (revision and row["revision"] != revision):
                continue
            point = {axis: row[axis] for axis in workload.axes}
            params, override = json.loads(row["params"]), json.loads(row["override"])
            case = Case(row["case_id"], name, params, override, point, revision)
            if workload.ranks(case.problem) > 1:
                continue
            costs[case.case_id] = row.get(self.plan.variants[name].objective) or math.inf
            found.append(
                Measured(
                    case,
                    {axis: value for axis, value in case.problem.items() if axis not in workload.added_axes},
                    workload.direction(case.problem),
                    row["time_ms"],
                    row.get("wall_ms") or row["time_ms"],
                    frozenset(row["flags"]),
                    "cpu" if row["cpu_threads"] else row["device"],
                )
            )
        found.sort(key=lambda each: (Flag.SCREENED in each.flags, costs[each.case.case_id], each.time_ms))
        # Variants compete by time, each with the setting that its own objective chose.
        best = {each.case.contest: each for each in reversed(found)}
        return sorted(found, key=lambda each: best[each.case.contest].time_ms)

    def usable(self) -> list[Measured]:
        """The cases that are safe anywhere, and solve the problem as it is posed, with no override."""
        return [e for e in self.measured if not e.case.override and not e.flags & UNSAFE]

    def cases_of(self, variant: str | None, point: Mapping[str, object]) -> list[Measured]:
        if variant is None:
            found = self.usable()
        elif variant in self.plan.variants:
            found = [each for each in self.measured if each.case.variant == variant]
        else:
            raise InputError(
                f"{self.name} has no variant '{variant}' that can be loaded",
                f"{suggest(variant, self.plan.variants)} A `command` cannot be loaded. {self.caveat}".strip(),
            )
        for axis in point.keys() - self.plan.workload.axes.keys():
            raise InputError(f"{self.name} has no axis '{axis}'", suggest(str(axis), self.plan.workload.axes))
        found = [each for each in found if all(each.case.problem[axis] == point[axis] for axis in point)]
        if not found:
            of, at = f" of {variant}" if variant else "", f" at {dict(point)}" if point else ""
            raise InputError(f"{self.name} has no `ok` case{of}{at} that can be loaded", self.caveat)
        return found

    @property
    def caveat(self) -> str:
        if self.plan.most_ranks > 1:
            return "A case of several ranks cannot be loaded."
        if not self.withheld:
            return ""
        return f"The results lack what holds text from slurm.setup: {', '.join(self.withheld)}."

    @cached_property
    def code(self) -> Interface:
        if not Path(self.plan.workload.path).is_file():
            raise InputError(f"{self.root} lacks the workload", self.caveat)
        with isolation.applied({}):
            return load_workload(Path(self.plan.workload.path), self.plan.seed)
