"""cuda/hopper's backward pass."""

import pytest
import torch
from catalog import find
from exercise import answer, attention, check, problem, subject

from slurmbench._measure.validation.validator import Validator
from slurmbench._workload.input_set import InputSet

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

HOPPER = find("cuda/hopper")
MASKS = (("none", None), ("causal", None), ("local", 37), ("local", 300))
# (batch, heads, seq_len, head_dim), and further axes
PATHS = {
    "unaligned-rows": [((2, 3, 33, 17), {}), ((1, 2, 333, 100), {})],
    "tile-edges": [((1, 2, n, d), {}) for n, d in ((64, 128), (65, 72), (128, 64), (129, 40))],
    "several-tiles-a-block": [((3, 50, 391, 128), {}), ((1, 401, 50, 64), {})],
    "grouped-heads": [((2, 6, 333, d), {"kv_heads": 2}) for d in (64, 128, 256)],
    "grouped-heads-left-whole": [((33, 8, 256, d), {"kv_heads": 4}) for d in (64, 128)],
    "grouped-heads-split-in-two": [
        ((3, 44, 384, 128), {"kv_heads": 11}),
        ((1, 64, 512, 64), {"kv_heads": 16}),
    ],
    "few-queries": [((2, 4, 700, d), {"kv_heads": 2, "q_len": q_len}) for d, q_len in ((64, 300), (128, 1))],
    "wide-heads": [((2, 3, 65, 129), {}), ((1, 50, 391, 192), {}), ((1, 50, 200, 256), {})],
    "split-keys-forward": [((1, 1, 2100, 64), {"direction": "both"})],
}


@pytest.fixture(scope="module")
def built():
    return HOPPER.build_here()


def backward(shape, dtype="float16", mask="none", window=None, **axes):
    return attention(shape, dtype, mask, window) | {"direction": "backward"} | axes


@pytest.mark.parametrize("path", PATHS)
def test_right_on_each_path(built, path):
    for dtype, masks in ("float16", MASKS), ("bfloat16", MASKS[1:2]):
        points = [backward(shape, dtype, *mask, **axes) for shape, axes in PATHS[path] for mask in masks]
        check(HOPPER, built, points)


def test_declines_heads_wider_than_256(built):
    check(HOPPER, built, [backward((1, 1, 70, 257))], declines=lambda point: True)


@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_the_keys_that_pad_a_tile_add_nothing(built, head_dim):
    """Their logit of 0 is here so far above the real ones that its exponential overflows."""
    posed = problem(HOPPER, backward((1, 2, 150, head_dim)))
    q, k, v = (each.clone() for each in posed.first.inputs)
    q[..., :32], k[..., :32] = 5, -8
    found = answer(subject(HOPPER, built, posed), InputSet(posed, (q, k, v)))
    assert all(each.isfinite().all() for each in found.gradients.values())


@pytest.mark.parametrize("unwanted", range(3))
@pytest.mark.parametrize("kv_heads", [150, 3], ids=["whole-heads", "split-heads"])
def test_leaves_out_a_gradient_that_is_not_wanted(built, kv_heads, unwanted):
    posed = problem(HOPPER, backward((1, 150, 200, 100), mask="causal", kv_heads=kv_heads))
    bound = subject(HOPPER, built, posed)
    with bound.given(posed.first):
        bound.reset()
        bound.kernel.arguments.input_gradients[unwanted].data = None
        bound.call()
    found, name = bound.outputs(), "qkv"[unwanted]
    assert found.gradients[name].isnan().all()
    found.gradients[name].copy_(posed.first.expected.gradients[name])
    Validator(posed).validate(found, posed.first)


@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_can_follow_one_forward_pass_many_times(built, head_dim):
    """Only dQ's sum depends on the order in which blocks run, so a difference in dK or dV is a race."""
    posed = problem(HOPPER, backward((1, 150, 391, head_dim), mask="causal", kv_heads=25))
    bound = subject(HOPPER, built, posed)
    first = {name: each.clone() for name, each in answer(bound, posed.first).gradients.items()}
    for _ in range(20):
        bound.call()
        again = bound.outputs().gradients
        assert all(torch.equal(again[name], first[name]) for name in "kv")
        torch.testing.assert_close(again["q"], first["q"])
