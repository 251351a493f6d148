"""cuda/tensor_core and cuda/decode find rows the same way: in any layout, and beyond 32-bit offsets."""

import pytest
import torch
from catalog import find
from direct import require_free_gib, run
from exercise import attention, check

from slurmbench._model.errors import Unsupported

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

TENSOR_CORE, DECODE = find("cuda/tensor_core"), find("cuda/decode")
BOTH = pytest.mark.parametrize("kernel", [TENSOR_CORE, DECODE], ids=str)
CAUSAL = {"mask": "causal"}
POINTS = {
    TENSOR_CORE.name: [
        attention((2, 6, 333, 64), "float16", "causal") | {"kv_heads": 2, "direction": "backward"},
        attention((3, 25, 391, 128), "float16") | {"direction": "backward"},
        attention((2, 2, 70, 17), "float16") | {"direction": "backward"},
        attention((2, 2, 700, 200), "float16", "causal") | {"kv_heads": 1},
        attention((2, 4, 300, 264), "float16", "causal") | {"kv_heads": 2},
    ],
    DECODE.name: [
        attention((2, 8, 1500, 128), "float16", "causal") | {"kv_heads": 2, "q_len": 3},
        attention((35, 8, 2100, 64), "float16") | {"kv_heads": 4, "q_len": 1},
        attention((2, 6, 777, 100), "float16", "local", 300) | {"kv_heads": 2, "q_len": 30},
    ],
}


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


# Each makes a tensor of [batch, heads, rows, head_dim]. Only the first three are read where they lie.
STRIDES = {
    "tokens-outermost": lambda b, h, n, d: normal(n, b, h, d).permute(1, 2, 0, 3),
    "padded-rows": lambda b, h, n, d: normal(b, h, n, d + 8)[..., :d],
    "broadcast": lambda b, h, n, d: normal(1, h, n, d).expand(b, h, n, d),
    "transposed": lambda b, h, n, d: normal(b, h, d, n).mT,
    "odd-rows": lambda b, h, n, d: normal(b, h, n, d + 3)[..., 1 : d + 1],
    "every-other-column": lambda b, h, n, d: normal(b, h, n, 2 * d)[..., ::2],
}


def assert_like_float64(found, inputs, d_out):
    """`found` is what `run` gave under a causal mask."""
    q, k, v = leaves = [each.double().requires_grad_() for each in inputs]
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    sees = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device="cuda").tril(k.shape[2] - q.shape[2])
    out = (q @ k.mT * q.shape[3] ** -0.5).masked_fill(~sees, -torch.inf).softmax(-1) @ v
    gradients = () if d_out is None else torch.autograd.grad(out, leaves, d_out.double())
    for ours, exact in zip(found, (out, *gradients), strict=True):
        assert (ours - exact).norm() < 2 * torch.finfo(torch.float16).eps * exact.norm()


@BOTH
@pytest.mark.parametrize(
    "axes",
    [{"layout": "bshd"}, {"layout": "packed"}, {"scale": 0.3}, {"scale": 1e-3}],
    ids=["bshd", "packed", "large-scale", "small-scale"],
)
def test_right_in_each_layout_and_at_other_scales(kernel, axes):
    check(kernel, kernel.build_here(), [point | axes for point in POINTS[kernel.name]])


@BOTH
def test_a_scale_that_float32_rounds_to_zero_gives_the_mean(kernel):
    q, k, v = (normal(1, 2, 100, 64) for _ in "qkv")
    [out] = run(kernel, kernel.build_here(), CAUSAL | {"scale": 1e-60}, [q, k, v])
    means = v.float().cumsum(2) / torch.arange(1, 101, device="cuda")[:, None]
    torch.testing.assert_close(out, means.half(), rtol=2e-3, atol=1e-3)


@BOTH
@pytest.mark.parametrize("first", range(len(STRIDES)), ids=list(STRIDES))
def test_right_when_each_input_has_other_strides(kernel, first):
    makers = (2 * list(STRIDES.values()))[first : first + 3]
    inputs = [make(2, heads, 300, 64) for make, heads in zip(makers, (6, 2, 2), strict=True)]
    d_out = normal(2, 6, 300, 64) if kernel is TENSOR_CORE else None
    assert_like_float64(run(kernel, kernel.build_here(), CAUSAL, inputs, d_out), inputs, d_out)


@BOTH
@pytest.mark.parametrize("which", range(3), ids=list("qkv"))
def test_a_misaligned_input_is_declined(kernel, which):
    inputs = [normal(1, 2, 100, 72)[..., int(index == which) :][..., :64] for index in range(3)]
    with pytest.raises(Unsupported, match="multiple of 16 bytes"):
        run(kernel, kernel.build_here(), CAUSAL, inputs)


@BOTH
@pytest.mark.parametrize("shape", [(0, 2, 8, 64), (1, 2, 0, 64)], ids=["no-batch", "no-tokens"])
def test_an_empty_tensor_is_declined(kernel, shape):
    with pytest.raises(Unsupported, match="no empty tensor"):
        run(kernel, kernel.build_here(), CAUSAL, [normal(*shape) for _ in "qkv"])


@pytest.mark.parametrize(
    ("kernel", "q_len", "gib"), [(TENSOR_CORE, 256, 46), (DECODE, 2, 10)], ids=["tensor_core", "decode"]
)
def test_right_on_tensors_of_over_2_to_the_31_values(kernel, q_len, gib):
    require_free_gib(gib)
    inputs = [normal(8200, rows, 8, 128).transpose(1, 2) for rows in (q_len, 256, 256)]
    assert inputs[1][:-1].numel() > 2**31
    d_out = torch.randn_like(inputs[0]) if kernel is TENSOR_CORE else None
    found = run(kernel, kernel.build_here(), CAUSAL, inputs, d_out)
    for some in (slice(1), slice(-1, None)):
        its_d_out = None if d_out is None else d_out[some]
        assert_like_float64([each[some] for each in found], [each[some] for each in inputs], its_d_out)
