"""Calling a kernel once and judging it, with the worker's own binding and checks but none of its timing."""

import functools
import itertools

import torch

from slurmbench._config.workloads import built_in_workloads
from slurmbench._host.usercode import load_module
from slurmbench._kinds.base import Setting
from slurmbench._kinds.native import Native
from slurmbench._measure import checks
from slurmbench._measure.machine import Device
from slurmbench._measure.problem import Problem
from slurmbench._model.errors import Unsupported
from slurmbench._model.plan import Case

DTYPES = ("float32", "float16", "bfloat16")
# A window of 1 sees only the diagonal, 37 cuts through tiles, and the last is wider than any sequence.
MASKS = (("none", None), ("causal", None), ("local", 1), ("local", 37), ("local", 10**6))
# (batch, heads, seq_len, head_dim), and (m, n, k)
RAGGED = {
    "attention": [(1, 1, 1, 1), (2, 3, 33, 17), (1, 2, 257, 64), (1, 1, 1000, 33), (3, 1, 130, 300)],
    "matmul": [(1, 1, 1), (33, 17, 1000), (130, 257, 33)],
}


def attention(shape, dtype="float32", mask="none", window=None):
    sizes = dict(zip(("batch", "heads", "seq_len", "head_dim"), shape, strict=True))
    return sizes | {"dtype": dtype, "mask": mask, "window": window}


def points(workload, shapes=None, dtypes=DTYPES, masks=MASKS):
    pairs = itertools.product(shapes or RAGGED[workload], dtypes)
    if workload == "matmul":
        return [dict(zip("mnk", shape, strict=True)) | {"dtype": dtype} for shape, dtype in pairs]
    return [attention(shape, dtype, *mask) for shape, dtype in pairs for mask in masks]


@functools.cache
def _module(workload):
    return load_module(built_in_workloads()[workload])


@functools.cache
def _problem(workload, items, home):
    return Problem(_module(workload), dict(items), 0, torch.device(home))


def problem(kernel, point, home=None):
    """Shared among kernels, so that each reference is computed once."""
    return _problem(kernel.workload, tuple(point.items()), home or kernel.variant.device)


def subject(kernel, built, posed):
    """Raises Unsupported if the kernel declines."""
    device = Device(torch.device(kernel.variant.device), "", "", 0, 0, 0, 0)
    case = Case("", kernel.name, kernel.all_params, {}, posed.values)
    return Native(Setting(case, kernel.variant, posed, device, None, built))


def call(native, draw):
    """The outputs, from poisoned memory; the kernel must have kept to it and left its inputs alone."""
    stage = draw.problem.stage(native.setting.device.torch, unified=False)
    stage.load(draw)
    native.bind(stage.tensors)
    native.reset()
    native.call()
    assert not any(buffer.breach() for buffer in (*native.buffers.values(), *stage.buffers))
    assert stage.changed(draw) is None
    return native.outputs()


def verify(outputs, draw):
    checks.verify(outputs, draw.references, checks.default_tolerance([each.dtype for each in outputs]))


def check(kernel, built, all_points, declines=lambda point: False):
    """Right at each point, and finite on large inputs; or, just where `declines` says, skipped."""
    for point in all_points:
        posed = problem(kernel, point)
        try:
            native = subject(kernel, built, posed)
            assert not declines(point), f"accepted {point}"
            verify(call(native, posed.first), posed.first)
            if stress := posed.stress():
                checks.require_finite(call(native, stress))
        except Unsupported as reason:
            assert declines(point), f"declined {point}: {reason}"
        except checks.Wrong as wrong:
            raise AssertionError(f"at {point}: {wrong}") from None
