"""The arithmetic and the memory traffic that a problem needs at the least, in its direction."""

from __future__ import annotations

import math
from typing import NamedTuple

from slurmbench._model.status import Direction
from slurmbench._model.tensors import Spec
from slurmbench._workload.problem import Problem
from slurmbench._workload.tensors import dtype_of, extent

# Each product of the forward pass becomes two: one for the gradient of each factor.
BACKWARD_FACTOR = 2


class Count(NamedTuple):
    value: float | None
    floor: float | None  # the part that the workload itself vouches for, which no right kernel can beat


def _for_direction(problem: Problem, forward: Count, backward: Count) -> Count:
    if problem.direction is not Direction.BOTH:
        return forward if problem.direction is Direction.FORWARD else backward
    known = forward.value is not None and backward.value is not None
    total = (forward.value or 0) + (backward.value or 0) if known else None
    return Count(total, (forward.floor or 0) + (backward.floor or 0))


def flops(problem: Problem) -> Count:
    forward, backward = problem.declared("flops"), problem.declared("backward_flops")
    guess = forward and BACKWARD_FACTOR * forward
    return _for_direction(
        problem, Count(forward, forward), Count(guess if backward is None else backward, backward)
    )


def _value_bytes(spec: Spec) -> int:
    """The gaps of a sliced tensor are not read, and the repeats of an expanded one are read once."""
    return 0 if spec.number else min(extent(spec), math.prod(spec.shape)) * dtype_of(spec).itemsize


def traffic(problem: Problem, *, has_outputs: bool) -> Count:
    """Unless the workload says otherwise, each tensor is read or written once."""
    forward, backward = problem.declared("bytes"), problem.declared("backward_bytes")
    if not has_outputs:
        return Count(forward, forward)
    sizes = list(map(_value_bytes, problem.input_specs))
    # The backward pass reads the outputs' gradients, which are as large as the outputs.
    shared = sum(sizes) + sum(map(_value_bytes, problem.output_specs))
    return _for_direction(
        problem,
        Count(shared + sum(sizes[i] for i in problem.updates) if forward is None else forward, forward),
        Count(shared + sum(sizes[i] for i in problem.gradients) if backward is None else backward, backward),
    )
