"""cuda/decode chooses its tiles by the size of a group, and splits keys by the number of groups."""

import pytest
from catalog import find
from exercise import assert_same_bits_each_call, attention, check

from slurmbench._host.gpu import visible_arch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

DECODE = find("cuda/decode")
MASKS = (("none", None), ("causal", None), ("local", 300))
# (batch, heads, seq_len, head_dim), kv_heads and q_len. A group has heads / kv_heads x q_len rows.
PATHS = {
    "each-tile": [((1, 8, 1500, d), 2, q_len) for d in (64, 128, 256) for q_len in (1, 7, 13)],
    "narrow-and-unaligned-rows": [((2, 6, 777, d), 2, 3) for d in (1, 40, 100, 250)],
    "hundreds-of-splits": [((1, 4, 40_001, 128), 1, 1)],
    "whole-tasks-then-split-ones": [((35, 8, 2100, 128), 4, 2)],
    "whole-tasks-alone": [((70, 4, 130, 64), 4, 1), ((1, 2, 1, 128), 2, 1)],
    "several-tiles-of-rows": [((1, 32, 1100, 128), 1, 5), ((1, 3, 900, 64), 1, 150)],
}


def posed(path, dtype, masks=MASKS, **axes):
    return [
        attention(shape, dtype, *mask) | {"kv_heads": kv_heads, "q_len": q_len} | axes
        for shape, kv_heads, q_len in PATHS[path]
        for mask in masks
    ]


@pytest.mark.parametrize("path", PATHS)
def test_right_on_each_path(path):
    in_bfloat16 = posed(path, "bfloat16", MASKS[1:2]) if visible_arch() >= 80 else []
    check(DECODE, DECODE.build_here(), posed(path, "float16") + in_bfloat16)


@pytest.mark.parametrize("path", PATHS)
def test_right_as_volta_ptx_from_cuda_12(as_volta_ptx, path):
    check(DECODE, as_volta_ptx(DECODE), posed(path, "float16", MASKS[1:]))


@pytest.mark.parametrize("values", ["peaked", "rising"])
def test_right_on_other_values(values):
    for path in ("hundreds-of-splits", "whole-tasks-then-split-ones"):
        check(DECODE, DECODE.build_here(), posed(path, "float16", MASKS[1:2], values=values))


@pytest.mark.parametrize("path", ["hundreds-of-splits", "whole-tasks-then-split-ones"])
def test_every_call_gives_the_same_bits(path):
    """The merge starts while the splits still run, so a difference means that it did not wait for them."""
    assert_same_bits_each_call(DECODE, DECODE.build_here(), posed(path, "float16")[0])
