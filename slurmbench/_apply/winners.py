"""For each run of a captured operation: the variant that beats the model's own code, and at which calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from slurmbench._deploy.catalog import Catalog, Measured
from slurmbench._deploy.loaded import LoadedKernel
from slurmbench._model.errors import InputError
from slurmbench._model.script import Replaced
from slurmbench._model.status import Direction, Flag
from slurmbench._store.applied import read_applied

Metric = Literal["time_ms", "wall_ms"]
LEAST_GAIN = 0.03  # a variant that saves less of a call's time is taken to tie with the model's own code


@dataclass(frozen=True)
class Point:
    """One of the workload's CALLS."""

    inputs: list[tuple[tuple[int, ...], str]]  # the shape and type of each
    outputs: list[dict[str, Any]]
    settings: list[str]
    kernel: LoadedKernel | None  # None if the model's own code is at least as fast here
    before_ms: float = 0
    after_ms: float = 0
    direction: Direction = Direction.FORWARD  # that these times are of


@dataclass(frozen=True)
class Winner:
    name: str
    variant: str
    run: str
    form: dict[str, Any]  # as in Call
    points: list[Point]
    tolerance: float | None

    def described(self, **facts: Any) -> Replaced:
        return Replaced(name=self.name, variant=self.variant, run=self.run, **facts)


def catalogs_of(runs: Sequence[Path]) -> list[Catalog]:
    catalogs = list(map(Catalog, dict.fromkeys(runs)))
    for catalog in catalogs:
        if not hasattr(catalog.code.module, "OPERATION"):
            raise InputError(
                f"{catalog.name} is not a run of a captured operation",
                "Begin with `slurmbench capture`, or call its kernel yourself with slurmbench.load_kernel.",
            )
    return catalogs


def winners_of(
    catalogs: Sequence[Catalog], metric: Metric | None = None
) -> tuple[list[Winner], list[Replaced]]:
    """The winners, and the operations that have none."""
    found = [_winner(catalog, metric or _last_metric(catalog)) for catalog in catalogs]
    return [each for each in found if isinstance(each, Winner)], [e for e in found if isinstance(e, Replaced)]


def _last_metric(catalog: Catalog) -> Metric:
    """The metric by which the command last chose for this run.

    If the step is unknown, the caller's wait is the safer guide, since it includes the device's time.
    """
    applied = read_applied(catalog.folder)
    return "time_ms" if applied and applied.limited_by == "device" else "wall_ms"


def _winner(catalog: Catalog, metric: Metric) -> Winner | Replaced:
    form, calls = dict(catalog.code.module.OPERATION), catalog.code.module.CALLS
    name, baseline = form.pop("name"), catalog.plan.baseline
    # What a variant prepared from the weights would have to be prepared again after each of their updates.
    usable = [
        each
        for each in catalog.usable()
        if Flag.PREPARED not in each.flags or each.direction is Direction.FORWARD
    ]
    best: dict[tuple[str, str], Measured] = {}
    for each in sorted(
        usable,
        key=lambda each: (
            each.direction is not Direction.BOTH,
            Flag.SCREENED in each.flags,
            getattr(each, metric),
        ),
    ):
        best.setdefault((each.case.variant, str(each.point["call"])), each)

    def saved_ms(variant: str, call: str) -> float:
        own, theirs = best.get((variant, call)), best.get((str(baseline), call))
        if not (own and theirs) or own.direction is not theirs.direction or own.device != theirs.device:
            return 0
        before, after = float(getattr(theirs, metric)), float(getattr(own, metric))
        return before - after if after < (1 - LEAST_GAIN) * before else 0

    def total_ms(variant: str) -> float:
        return sum(saved_ms(variant, call) * facts.get("count", 1) for call, facts in calls.items())

    variant = max(
        dict.fromkeys(variant for variant, _ in best if variant != baseline), key=total_ms, default=""
    )
    if not total_ms(variant):
        variant = ""
        reason = f"no variant that is `ok` beats the baseline by {LEAST_GAIN:.0%} in {metric}"
        if not any(each == baseline for each, _ in best):
            reason = "the run has no baseline that is `ok`"
        return Replaced(name=name, variant=variant, run=catalog.name, reason=reason)
    points = []
    for call, facts in calls.items():
        inputs = [(tuple(each["shape"]), each["dtype"]) for each in facts["inputs"].values()]
        if saved_ms(variant, call):
            own, theirs = best[variant, call], best[str(baseline), call]
            kernel, times = LoadedKernel(catalog, [own]), (getattr(theirs, metric), getattr(own, metric))
            points.append(Point(inputs, facts["outputs"], facts["settings"], kernel, *times, own.direction))
        else:
            points.append(Point(inputs, facts["outputs"], facts["settings"], None))
    return Winner(name, variant, catalog.name, form, points, catalog.plan.variants[variant].tolerance)
