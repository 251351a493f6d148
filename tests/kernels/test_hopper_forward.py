"""cuda/hopper's forward pass on grouped heads, few queries, every width of tile, and awkward logits."""

import pytest
import torch
from catalog import find
from exercise import attention, call, check, problem, subject, verify

from slurmbench._workload.input_set import InputSet

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

HOPPER = find("cuda/hopper")
MASKS = (("none", None), ("causal", None), ("local", 37), ("local", 300))
# (batch, heads, seq_len, head_dim), and further axes
PATHS = {
    "each-width": [((1, 70, 333, d), {}) for d in (72, 96, 152, 192)],
    "the-shapes-for-long-work": [((1, 130, 1100, d), {}) for d in (80, 128)],
    "tiles-drawn-from-a-counter": [((1, 150, 500, d), {}) for d in (40, 128)],
    "grouped-heads": [((2, 6, 333, d), {"kv_heads": 2}) for d in (64, 200, 300)],
    "few-queries": [((2, 40, 700, d), {"kv_heads": 2, "q_len": 300}) for d in (64, 160, 264)],
    "few-queries-and-split-keys": [((1, 2, 2100, d), {"q_len": 11}) for d in (64, 256)],
}


@pytest.fixture(scope="module")
def built():
    return HOPPER.build_here()


@pytest.mark.parametrize("path", PATHS)
def test_right_on_each_path(built, path):
    for dtype, masks in ("float16", MASKS), ("bfloat16", MASKS[1:2]):
        points = [attention(shape, dtype, *mask) | axes for shape, axes in PATHS[path] for mask in masks]
        check(HOPPER, built, points)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("head_dim", [64, 96, 128, 192])
def test_softmax_follows_jumps_in_the_logits(built, head_dim, dtype):
    """Offsets come from the last keys. Padding may put those far under the rest, and a sink far over."""
    posed = problem(HOPPER, attention((1, 100, 900, head_dim), dtype))
    native = subject(HOPPER, built, posed)
    for keys, logit in (slice(600, None), -60000), (slice(600, None), -600), (0, 12), (0, 60), (450, 200):
        q, k, v = (each.clone() for each in posed.first.inputs)
        q[..., 0], k[..., 0] = head_dim**0.5, 0  # the root undoes the scale
        k[:, :, keys, 0] = logit
        draw = InputSet(posed, (q, k, v))
        verify(call(native, draw), draw)


def test_the_counters_of_tiles_can_be_used_again(built):
    """There are 1,024, and each launch must leave its own at zero."""
    posed = problem(HOPPER, attention((1, 500, 130, 64), "float16", "causal"))
    native = subject(HOPPER, built, posed)
    first = call(native, posed.first)[0].clone()
    for _ in range(1024):
        native.call()
    assert torch.equal(call(native, posed.first)[0], first)
