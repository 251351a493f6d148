"""cuda/hopper and cuda/tensor_core choose a path by the problem's size. These problems reach each one."""

import pytest
import torch
from catalog import build_all_here, find
from exercise import (
    MASKS,
    assert_same_bits_each_call,
    attention,
    call,
    check,
    points,
    problem,
    subject,
    verify,
)

from slurmbench._host.gpu import visible_arch
from slurmbench._workload.input_set import InputSet

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

HOPPER, TENSOR_CORE = find("cuda/hopper"), find("cuda/tensor_core")
KERNELS = [
    HOPPER,
    TENSOR_CORE,
    TENSOR_CORE.changed({"max_shortcut": "softmax"}),  # a V100's tiles
    TENSOR_CORE.changed({"max_shortcut": "none"}),  # an unknown fragment layout
]
# (batch, heads, seq_len, head_dim)
PATHS = {
    "split-keys": [(1, 1, 2100, 40), (1, 2, 1100, 128), (1, 1, 1500, 250)],
    "several-tiles-a-block": [(1, 67, 650, 56), (3, 45, 391, 128), (1, 71, 391, 200)],
    "one-block-of-keys-a-tile": [(1, 401, 50, 64), (1, 401, 50, 100), (1, 401, 50, 256)],
    "tile-edges": [(1, 2, n, d) for n in (64, 65, 128, 129, 192, 193) for d in (64, 128, 256, 257)],
    "two-products": [(1, 1, 1000, 520), (1, 1, 2000, 1000), (2, 3, 1100, 520), (1, 1, 4000, 1020)],
}


@pytest.fixture(scope="module")
def libraries():
    return build_all_here(KERNELS)


@pytest.fixture(params=KERNELS, ids=str)
def kernel(request):
    if not request.param.runs_on(visible_arch()):
        pytest.skip(f"{request.param.name} is not for sm_{visible_arch()}")
    return request.param


@pytest.fixture
def built(kernel, libraries):
    return libraries[str(kernel)]


def masks(kernel):
    return (*MASKS, ("local", 300)) if kernel is HOPPER else MASKS[:2]


def dtypes():
    return ["float16", "bfloat16"] if visible_arch() >= 80 else ["float16"]


@pytest.mark.parametrize("path", PATHS)
def test_right_on_each_path(kernel, built, path):
    check(kernel, built, points("attention", PATHS[path], dtypes(), masks(kernel)))


def test_right_when_the_probabilities_outgrow_their_workspace(kernel, built):
    check(kernel, built, [attention((1, 9, 8200, 264), "float16", "causal")])


@pytest.mark.parametrize("heads", [1, 40], ids=["split-keys", "whole-rows"])
@pytest.mark.parametrize("head_dim", [64, 128, 256, 576])
def test_softmax_follows_drifting_logits(kernel, built, heads, head_dim):
    """Both kernels let a row's offset trail its maximum, which random inputs never push out of range."""
    for point in points("attention", [(1, heads, 900, head_dim)], dtypes(), masks(kernel)):
        posed = problem(kernel, point)
        native = subject(kernel, built, posed)
        for ends in (-150, 150), (150, -150), (-150, -140), (0, 12), (0, 40), (140, 150):
            q, k, v = (each.clone() for each in posed.first.inputs)
            q[..., 0], k[..., 0] = head_dim**0.5, torch.linspace(*ends, 900)  # the root undoes the scale
            draw = InputSet(posed, (q, k, v))
            verify(call(native, draw), draw)


@pytest.mark.parametrize("path", ["split-keys", "several-tiles-a-block", "two-products"])
def test_every_call_gives_the_same_bits(kernel, built, path):
    """No sum depends on the order in which blocks run, so any difference is a race."""
    for point in points("attention", PATHS[path], ["float16"], masks(kernel)):
        assert_same_bits_each_call(kernel, built, point)
