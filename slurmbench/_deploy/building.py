"""Making one measured case's kernel for the caller's tensors, and checking it on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slurmbench._bench.caller import state_restored
from slurmbench._build.cache import cached
from slurmbench._build.runner import Runner
from slurmbench._config.space import Condition
from slurmbench._deploy.catalog import Catalog, Measured
from slurmbench._host.usercode import imports_of
from slurmbench._kernel.base import Kernel, Placement
from slurmbench._kinds import typed
from slurmbench._kinds.base import Target
from slurmbench._measure.bound import BoundKernel, InputBuffers
from slurmbench._measure.devices import arch_of
from slurmbench._measure.validation.validator import Validator
from slurmbench._model.errors import Incorrect, Unsupported, WorkloadError
from slurmbench._model.plan import DIRECTION
from slurmbench._model.section import Values
from slurmbench._model.signature import Shapes, shape_fields
from slurmbench._model.status import Direction
from slurmbench._model.tensors import Types
from slurmbench._workload.input_set import InputSet
from slurmbench._workload.interface import Interface
from slurmbench._workload.problem import Problem


@dataclass
class CallSignature(Shapes):
    """The signature of the caller's problem. Unlike the problem, it keeps none of their tensors alive."""

    code: Interface
    types: Types


class Given(Problem):
    """A problem whose only inputs are the caller's."""

    def __init__(self, catalog: Catalog, point: Values, inputs: Sequence[Any], direction: Direction) -> None:
        if DIRECTION in catalog.plan.workload.added_axes or direction is not Direction.FORWARD:
            point = {DIRECTION: direction.value} | point
        home = next(each.device for each in inputs if isinstance(each, Tensor))
        super().__init__(catalog.code, point, home, direction, root=catalog.root)
        self.first = InputSet(
            self, tuple(each.detach() if isinstance(each, Tensor) else each for each in inputs)
        )

    def draw(self, number: int) -> InputSet:
        return self.first

    @property
    def signature(self) -> CallSignature:
        return CallSignature(**shape_fields(self), code=self.code, types=self.types)


def signature_of(
    catalog: Catalog, point: Values, inputs: Sequence[Any], direction: Direction
) -> CallSignature:
    """Finds the outputs' shapes by running the reference, on the meta device if it can, to spare memory."""
    empty = [
        torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta")
        if isinstance(each, Tensor)
        else each
        for each in inputs
    ]
    with contextlib.suppress(WorkloadError):
        problem = Given(catalog, point, empty, direction)
        if direction is not Direction.FORWARD:  # the meta device has no generator to draw these with
            forward = Given(catalog, point, empty, Direction.FORWARD)
            problem.grad_outputs = list(forward.evaluate(forward.first, precise=True).outputs)
        vars(problem.first)["expected"] = problem.evaluate(problem.first, precise=True)  # it has no checksums
        return problem.signature
    problem = Given(catalog, point, inputs, direction)
    try:
        return problem.signature
    finally:
        problem.forget()


@contextlib.contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """Lets kernels be built and checked in the middle of the caller's model, which notices nothing of it."""
    with (
        state_restored(device, []),
        torch.autocast(device.type, enabled=False),
        # Activation checkpointing would count these tensors among the model's.
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor),
    ):
        yield
        if device.type == "cuda":
            torch.cuda.synchronize()


def build(
    catalog: Catalog,
    measured: Measured,
    shapes: CallSignature,
    device: torch.device,
    flags: Sequence[str] = (),
) -> Kernel:
    """Builds the case, with any further compiler `flags`. Raises Unsupported, BuildError or Failed."""
    plan = catalog.plan
    variant = typed(plan.variant_of(measured.case))
    if flags:
        variant = variant.model_copy(update={"flags": [*getattr(variant, "flags", ()), *flags]})
    case = replace(measured.case, point=measured.case.problem | shapes.point, override={})
    for condition in map(Condition, variant.where):
        if not condition.holds({"variant": case.variant} | case.point | case.params):
            raise Unsupported(f"`where: {condition.source}` rules it out")
    arch = arch_of(device) if device.type == "cuda" else None
    variant.require_arch(arch)
    target = Target(plan, case, arch, shapes.types if variant.NEEDS_TYPES else None, in_sweep=False)
    recipe = variant.recipe(target)
    folder = cached(recipe, Runner(plan.measure.build_timeout)).folder if recipe else Path()
    return variant.load(target, folder, Placement(shapes, device, case.params))


def check(catalog: Catalog, measured: Measured, kernel: Kernel, inputs: Sequence[Any]) -> None:
    """Checks the kernel against the reference, on guarded copies of the caller's tensors. Raises Incorrect.

    The kernel stays bound to the copies, so it should be dropped afterwards.
    """
    shapes = kernel.placement.problem
    problem = Given(catalog, shapes.point, inputs, shapes.direction)
    try:
        with imports_of([Path(catalog.plan.workload.path)]):
            _ = problem.first.expected, problem.first.in_own_types
        buffers = InputBuffers(problem, problem.home, "unified" if kernel.unified else "torch")
        bound = BoundKernel(kernel, problem, buffers, catalog.plan.measure.timeout)
        with bound.given(problem.first):
            bound.reset()
            bound.call()
            outputs = bound.outputs()
        validator = Validator(problem, catalog.plan.variant_of(measured.case).tolerance)
        validator.validate(outputs, problem.first)
        if validator.unjudged:
            raise Incorrect(f"it cannot be checked on these inputs: {validator.unjudged}")
    finally:
        problem.forget()
