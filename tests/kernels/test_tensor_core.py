"""cuda/tensor_core's backward pass, and the forward tiles that test_tuned_kernels.py leaves out."""

import pytest
import torch
from catalog import build_all_here, find
from exercise import MASKS, answer, attention, check, points, problem, subject

from slurmbench._host.gpu import visible_arch
from slurmbench._model.errors import Unsupported
from slurmbench._model.tensors import POISON

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

DEFAULT = find("cuda/tensor_core")
AS_V100 = DEFAULT.changed({"max_shortcut": "softmax"})
UNKNOWN_LAYOUT = DEFAULT.changed({"max_shortcut": "none"})
KERNELS = [DEFAULT, AS_V100, UNKNOWN_LAYOUT]
BACKWARD = {"direction": "backward"}
# (batch, heads, seq_len, head_dim)
PATHS = {
    "ragged": [(1, 1, 1, 1), (2, 3, 33, 17), (1, 2, 130, 100)],
    "tile-edges": [(1, 2, 128, 64), (1, 2, 129, 64), (1, 2, 160, 72), (1, 2, 161, 128)],
    "split-keys": [(1, 1, 1100, 40), (1, 2, 700, 128)],
    "several-groups-of-heads": [(1, 67, 391, 56), (3, 25, 391, 128)],
}
# A shape, and its kv_heads. With few heads of K, the queries of a tile of keys are split among blocks.
GROUPED = {
    "split-queries": [((1, 7, 700, 128), 1), ((1, 16, 333, 40), 1), ((2, 4, 1, 64), 2)],
    "whole-tiles": [((33, 8, 130, 128), 4), ((44, 9, 100, 64), 3)],
}


@pytest.fixture(scope="module")
def libraries():
    return build_all_here(KERNELS) or pytest.skip(f"{DEFAULT.name} is not for sm_{visible_arch()}")


def check_backward(kernel, libraries, shapes, dtype="float16", **axes):
    posed = [point | BACKWARD | axes for point in points("attention", shapes, [dtype], MASKS[:2])]
    check(kernel, libraries[str(kernel)], posed)


@pytest.mark.parametrize("kernel", [DEFAULT, AS_V100], ids=str)
@pytest.mark.parametrize("path", PATHS)
def test_gradients_are_right_on_each_path(kernel, libraries, path):
    check_backward(kernel, libraries, PATHS[path])


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_right_as_volta_ptx_from_cuda_12(as_volta_ptx, direction):
    shapes = [shape for path in ("ragged", "split-keys", "several-groups-of-heads") for shape in PATHS[path]]
    posed = points("attention", shapes, ["float16"], MASKS[:2])
    for shape, kv_heads in (cases[0] for cases in GROUPED.values()):
        posed.append(attention(shape, "float16", "causal") | {"kv_heads": kv_heads, "layout": "packed"})
    check(DEFAULT, as_volta_ptx(DEFAULT), [point | {"direction": direction} for point in posed])


@pytest.mark.parametrize("kernel", [DEFAULT, AS_V100], ids=str)
@pytest.mark.parametrize("path", GROUPED)
def test_gradients_are_right_with_grouped_heads(kernel, libraries, path):
    for shape, kv_heads in GROUPED[path]:
        check_backward(kernel, libraries, [shape], kv_heads=kv_heads)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_right_with_grouped_heads_at_each_width(kernel, libraries):
    shapes = [(2, 6, seq_len, head_dim) for seq_len in (1, 650) for head_dim in (64, 128, 256, 264)]
    posed = points("attention", shapes, ["float16"], MASKS[1:2])
    check(kernel, libraries[str(kernel)], [point | {"kv_heads": 2} for point in posed])


@pytest.mark.parametrize("values", ["peaked", "rising"])
def test_gradients_are_right_on_other_values(libraries, values):
    check_backward(AS_V100, libraries, [(1, 2, 700, 64), (1, 2, 700, 100)], values=values)


def test_gradients_are_right_in_bfloat16(libraries):
    if visible_arch() < 80:
        pytest.skip("bfloat16 needs sm_80")
    check_backward(DEFAULT, libraries, [(2, 3, 333, 64), (1, 2, 333, 100)], "bfloat16")


@pytest.mark.parametrize("head_dim", [64, 33], ids=["in-place", "padded-copies"])
@pytest.mark.parametrize("unwanted", range(3), ids=["dq", "dk", "dv"])
def test_an_unwanted_gradient_is_left_out(libraries, head_dim, unwanted):
    posed = problem(DEFAULT, attention((1, 2, 200, head_dim), "float16", "causal") | BACKWARD)
    bound = subject(DEFAULT, libraries[str(DEFAULT)], posed)
    whole = [each.clone() for each in answer(bound, posed.first).gradients.values()]
    with bound.given(posed.first):
        bound.kernel.arguments.input_gradients[unwanted].data = None
        bound.reset()
        bound.call()
    for index, found in enumerate(bound.outputs().gradients.values()):
        if index == unwanted:
            assert (found.view(torch.uint8) == POISON).all()
        else:
            torch.testing.assert_close(found, whole[index])


@pytest.mark.parametrize(
    ("kernel", "head_dim", "reason"),
    [(DEFAULT, 129, "head_dim up to 128, not 129"), (UNKNOWN_LAYOUT, 64, "needs a known layout")],
    ids=["wide-head", "unknown-layout"],
)
def test_a_declined_backward_pass_says_why(libraries, kernel, head_dim, reason):
    posed = problem(kernel, attention((1, 1, 8, head_dim), "float16") | BACKWARD)
    with pytest.raises(Unsupported, match=reason):
        subject(kernel, libraries[str(kernel)], posed)


def test_two_builds_in_one_process_keep_their_own_plans(libraries):
    """The second plans for two passes, which save no log-sum-exp for the first one's backward pass."""
    point = attention((1, 2, 200, 64), "float16")
    posed = problem(DEFAULT, point | BACKWARD)
    bound = subject(DEFAULT, libraries[str(DEFAULT)], posed)
    subject(UNKNOWN_LAYOUT, libraries[str(UNKNOWN_LAYOUT)], problem(UNKNOWN_LAYOUT, point))
    assert all(each.isfinite().all() for each in answer(bound, posed.first).gradients.values())


def test_right_with_each_size_of_product_tile(libraries):
    """Their keys end halfway through the widest tile."""
    shapes = [(1, 1, 600, 264), (1, 4, 600, 520), (1, 8, 600, 520), (1, 26, 600, 250 + 256)]
    check(DEFAULT, libraries[str(DEFAULT)], points("attention", shapes, ["float16"], MASKS[:2]))
