"""Calling a kernel on tensors with strides that no axis gives, or that are too large for a reference."""

from types import SimpleNamespace

import pytest
import torch

from slurmbench._kernel.base import Operands, Placement
from slurmbench._kinds.base import Target
from slurmbench._model.plan import Case
from slurmbench._model.settings import Measure
from slurmbench._model.status import Direction
from slurmbench._workload.tensors import dtype_of, spec_of


def require_free_gib(size):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < size * 2**30:
        pytest.skip(f"needs {size} GiB of free GPU memory")


def _poisoned(spec):
    empty = torch.empty_strided(spec.shape, spec.all_strides, dtype=dtype_of(spec), device="cuda")
    return empty.fill_(torch.nan)


def run(kernel, built, point, inputs, d_out=None):
    """The output, which has the first input's shape. With `d_out`, the gradients of Q, K and V follow."""
    direction = Direction.FORWARD if d_out is None else Direction.BACKWARD
    specs, point = list(map(spec_of, inputs)), point | {"direction": direction.value}
    signature = SimpleNamespace(
        code=None,
        point=point,
        direction=direction,
        input_specs=specs,
        output_specs=[specs[0].contiguous()],
        numbers={},
    )
    target = Target(SimpleNamespace(measure=Measure()), Case("", kernel.name, {}, {}, point), None)
    native = kernel.variant.load(target, built, Placement(signature, torch.device("cuda")))
    out = _poisoned(native.output_specs[0])
    gradients = [] if d_out is None else list(map(_poisoned, native.gradient_specs[:3]))
    if d_out is not None and d_out.stride() != out.stride():
        d_out = torch.empty_like(out).copy_(d_out)
    workspace = torch.full([native.workspace_bytes], 255, dtype=torch.uint8, device="cuda")
    d_outs = [] if d_out is None else [d_out]
    native.bind(Operands(inputs, {}, d_outs, [out], dict(enumerate(gradients)), workspace))
    native.forward()
    if gradients:
        native.backward()
    return [out, *gradients]
