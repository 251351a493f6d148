"""cuda/hopper finds its rows in any layout, in ragged batches, and beyond 32-bit offsets."""

import itertools

import pytest
import torch
from catalog import find
from direct import require_free_gib, run
from exercise import attention, check

from slurmbench._model.errors import Unsupported

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

DENSE, RAGGED = find("cuda/hopper"), find("cuda/hopper", "ragged_attention")
CAUSAL, TRAINING = {"mask": "causal"}, {"direction": "both"}
MASKS = (("none", None), ("causal", None), ("local", 37))


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def cumulative(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")


def assert_same(found, expected):
    """The output has the same bits. The gradients may be summed in another order."""
    assert torch.equal(found[0], expected[0])
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert (ours.float() - theirs).norm() <= torch.finfo(torch.float16).eps * theirs.float().norm()


@pytest.mark.parametrize(
    "axes", [{"layout": "bshd"}, {"layout": "packed"}, {"scale": 0.3}], ids=["bshd", "packed", "scale"]
)
def test_right_in_each_layout_and_at_another_scale(axes):
    points = [
        attention((2, 6, 333, 64), "float16", "causal") | TRAINING | {"kv_heads": 2},
        attention((3, 25, 391, 128), "bfloat16") | TRAINING,
        attention((2, 4, 200, 256), "float16", "local", 37) | TRAINING | {"kv_heads": 2, "q_len": 70},
        attention((2, 2, 70, 17), "float16") | TRAINING,
        attention((2, 2, 2100, 64), "float16") | {"q_len": 11},
        attention((2, 4, 300, 264), "float16", "causal") | {"kv_heads": 2},
    ]
    check(DENSE, DENSE.build_here(), [point | axes for point in points])


def test_strides_that_tma_cannot_follow_give_the_same_answer():
    views = [
        normal(2, 6, 64, 300).mT,
        normal(2, 1, 300, 64).expand(2, 2, 300, 64),
        normal(2, 2, 300, 67)[..., 1:65],
    ]
    d_out, copies = normal(2, 6, 300, 64), [each.contiguous() for each in views]
    assert_same(*(run(DENSE, DENSE.build_here(), CAUSAL, given, d_out) for given in (views, copies)))


def test_a_misaligned_input_is_declined():
    with pytest.raises(Unsupported, match="aligned to 16 bytes"):
        run(DENSE, DENSE.build_here(), CAUSAL, [normal(1, 2, 100, 72)[..., 1:65] for _ in "qkv"])


@pytest.mark.parametrize("head_dim", [40, 128, 201])
@pytest.mark.parametrize(
    "axes",
    [{"lengths": "with_empty", "kv_heads": 2}, {"lengths": "uneven"}, {"q_len": 100, "kv_heads": 1}],
    ids=["empty-sequences", "uneven", "chunked-prefill"],
)
def test_right_on_ragged_batches(axes, head_dim):
    points = [attention((20, 6, 700, head_dim), "float16", *mask) | TRAINING | axes for mask in MASKS]
    check(RAGGED, RAGGED.build_here(), [*points, points[1] | {"dtype": "bfloat16"}])


def test_a_sequence_of_nan_does_not_reach_its_neighbours():
    starts, d_out = cumulative([70, 100, 1, 130]), normal(301, 4, 128)
    inputs = [normal(301, heads, 128) for heads in (4, 2, 2)]
    clean = run(RAGGED, RAGGED.build_here(), {}, [*inputs, starts, starts], d_out)
    for tensor in (*inputs, d_out):
        tensor[70:170] = torch.nan
    found = run(RAGGED, RAGGED.build_here(), {}, [*inputs, starts, starts], d_out)
    assert_same(*([torch.cat([each[:70], each[170:]]) for each in answer] for answer in (found, clean)))


def test_a_ragged_tensor_may_have_no_memory_before_it():
    """The shift that aligns a sequence with the tensor's end must not take TMA outside the tensor."""
    torch.cuda.empty_cache()
    starts = cumulative([70, 130])
    rows = 2**22  # the spare rows make K and V each an allocation of its own
    q, k, v = normal(200, 1, 128), normal(rows, 1, 128), normal(rows, 1, 128)
    found, expected = (
        run(RAGGED, RAGGED.build_here(), CAUSAL, [q, k[:end], v[:end], starts, starts])
        for end in (rows, 2**15)
    )
    assert torch.equal(found[0], expected[0])


def test_queries_without_keys_and_keys_without_queries_give_zeros():
    inputs = [normal(rows, heads, 64) for rows, heads in ((200, 4), (150, 2), (150, 2))]
    starts = cumulative([200, 0]), cumulative([0, 150])
    found = run(RAGGED, RAGGED.build_here(), {}, [*inputs, *starts], normal(200, 4, 64))
    assert all((each == 0).all() for each in found)


@pytest.mark.parametrize("kernel", [DENSE, RAGGED], ids=["dense", "ragged"])
def test_right_on_tensors_of_over_2_to_the_31_values(kernel):
    """The first and the last sequence come out as they do in a batch of their own."""
    require_free_gib(46)

    def answer(q, k, v, d_out):
        """All are [batch, rows, heads, head_dim]."""
        if kernel is DENSE:
            *inputs, d_out = (each.transpose(1, 2) for each in (q, k, v, d_out))
            return run(kernel, kernel.build_here(), CAUSAL, inputs, d_out)
        starts = cumulative([q.shape[1]] * len(q))
        inputs = [*(each.flatten(0, 1) for each in (q, k, v)), starts, starts]
        found = run(kernel, kernel.build_here(), CAUSAL, inputs, d_out.flatten(0, 1))
        return [each.view(q.shape) for each in found]

    given = [normal(8200, 256, 8, 128) for _ in range(4)]
    assert given[0][:-1].numel() > 2**31
    found = answer(*given)
    for some in (slice(40), slice(-40, None)):
        assert_same([each[some] for each in found], answer(*(each[some] for each in given)))
