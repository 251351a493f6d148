"""Calling a kernel once and judging it, with the worker's own binding and checks but none of its timing."""

import functools
import itertools
from types import SimpleNamespace

import torch

from slurmbench._config.workloads import built_in_workloads, describe
from slurmbench._kernel.base import Placement
from slurmbench._kinds.base import Target
from slurmbench._measure.bound import BoundKernel, InputBuffers
from slurmbench._measure.validation.validator import Validator
from slurmbench._model.errors import Incorrect, Unsupported
from slurmbench._model.plan import Case
from slurmbench._model.settings import Measure
from slurmbench._model.status import Direction
from slurmbench._workload.harder import harder_inputs
from slurmbench._workload.input_set import Outputs
from slurmbench._workload.loading import load_workload
from slurmbench._workload.problem import Problem

_describe = functools.cache(describe)
DTYPES = ("float32", "float16", "bfloat16")
# A window of 1 sees only the diagonal, 37 cuts through tiles, and the last is wider than any sequence.
MASKS = (("none", None), ("causal", None), ("local", 1), ("local", 37), ("local", 10**6))
# (batch, heads, seq_len, head_dim), and (m, n, k)
RAGGED = {
    "attention": [(1, 1, 1, 1), (2, 3, 33, 17), (1, 2, 257, 64), (1, 1, 1000, 33), (3, 1, 130, 300)],
    "ragged_attention": [(1, 1, 1, 8), (6, 3, 300, 64), (9, 2, 700, 128), (4, 1, 257, 200)],
    "paged_attention": [(1, 1, 1, 8), (6, 3, 300, 64), (9, 2, 700, 128), (4, 1, 257, 200)],
    "matmul": [(1, 1, 1), (33, 17, 1000), (130, 257, 33)],
}


def attention(shape, dtype="float32", mask="none", window=None):
    sizes = dict(zip(("batch", "heads", "seq_len", "head_dim"), shape, strict=True))
    return sizes | {"dtype": dtype, "mask": mask, "window": window}


def paged(shape, dtype="float32", page_size=16, lengths="with_empty"):
    sizes = dict(zip(("batch", "heads", "seq_len", "head_dim"), shape, strict=True))
    return sizes | {"dtype": dtype, "page_size": page_size, "lengths": lengths}


def points(workload, shapes=None, dtypes=DTYPES, masks=MASKS):
    pairs = itertools.product(shapes or RAGGED[workload], dtypes)
    if workload == "matmul":
        return [dict(zip("mnk", shape, strict=True)) | {"dtype": dtype} for shape, dtype in pairs]
    if workload == "paged_attention":
        return [paged(shape, dtype) for shape, dtype in pairs]
    lengths = {"lengths": "with_empty"} if workload == "ragged_attention" else {}
    return [attention(shape, dtype, *mask) | lengths for shape, dtype in pairs for mask in masks]


@functools.cache
def _problem(workload, items, home):
    path, point = built_in_workloads()[workload], dict(items)
    point = {name: axis.default for name, axis in _describe(workload, path).axes.items()} | point
    direction = Direction(point.get("direction", "forward"))
    return Problem(load_workload(path), point, torch.device(home), direction, memory_bytes=2**40)


def problem(kernel, point, home=None):
    """Shared among kernels, so that each reference is computed once."""
    return _problem(kernel.workload, tuple(point.items()), home or kernel.variant.device)


def subject(kernel, built, posed, guarded=True):
    """The kernel with its memory. Raises Unsupported if it declines."""
    device, plan = torch.device(kernel.variant.device), SimpleNamespace(measure=Measure())
    case = Case("", kernel.name, kernel.all_params, {}, posed.point)
    native = kernel.variant.load(Target(plan, case, None), built, Placement(posed, device, case.params))
    return BoundKernel(
        native, posed, InputBuffers(posed, device, "torch", guarded), plan.measure.timeout, guarded
    )


def answer(bound, draw):
    """From poisoned memory; the kernel must have kept to it and left its inputs alone."""
    with bound.given(draw):
        bound.reset()
        bound.call()
    return bound.outputs()


def call(bound, draw):
    return answer(bound, draw).outputs


def assert_same_bits_each_call(kernel, built, point):
    posed = problem(kernel, point)
    bound = subject(kernel, built, posed)
    first = call(bound, posed.first)[0].clone()
    for _ in range(20):
        assert torch.equal(call(bound, posed.first)[0], first), point


def verify(outputs, draw):
    Validator(draw.problem).validate(Outputs(outputs), draw)


def check(kernel, built, all_points, declines=lambda point: False):
    """Right at each point, and on large inputs and edges; or, just where `declines` says, skipped."""
    for point in all_points:
        posed = problem(kernel, point)
        try:
            bound = subject(kernel, built, posed)
            assert not declines(point), f"accepted {point}"
            validator = Validator(posed)
            validator.validate(answer(bound, posed.first), posed.first)
            for harder in harder_inputs(posed, short_type=True):
                inputs = harder.make()
                validator.validate(answer(bound, inputs), inputs, harder)
            assert not validator.unjudged, validator.unjudged
        except Unsupported as reason:
            assert declines(point), f"declined {point}: {reason}"
        except Incorrect as wrong:
            raise AssertionError(f"at {point}: {wrong}") from None
