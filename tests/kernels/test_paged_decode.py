"""cuda/decode on pages lays all sequences end to end, and cuts them into shares for its blocks."""

import pytest
import torch
from catalog import find
from direct import require_free_gib, run
from exercise import assert_same_bits_each_call, check, paged, problem

from slurmbench._host.gpu import visible_arch
from slurmbench._model.errors import Unsupported

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("forget_problems")]

PAGED = find("cuda/decode", "paged_attention")
# (batch, heads, the longest sequence, head_dim), kv_heads, page_size and lengths
PATHS = {
    "each-tile": [((5, 2 * group, 900, d), 2, 16, "uneven") for d in (64, 128, 256) for group in (4, 20, 40)],
    "page-sizes": [((6, 8, 1100, 128), 2, size, "with_empty") for size in (1, 48, 256)],
    "narrow-and-unaligned-rows": [((6, 6, 777, d), 2, 16, "with_empty") for d in (1, 40, 100)],
    "hundreds-of-splits": [((3, 4, 40_001, 128), 1, 32, "with_empty")],
    "several-sequences-a-share": [((150, 16, 900, 64), 8, 16, kind) for kind in ("uneven", "with_empty")],
    "three-rounds-of-search": [((1100, 2, 300, 64), 1, 16, "uneven")],
    "several-tiles-of-rows": [((4, 71, 1100, 64), 1, 16, "uneven")],
    "more-heads-than-blocks": [((4, 500, 200, 64), 500, 16, "with_empty")],
    "one-token-each": [((7, 8, 1, 128), 2, 16, "equal")],
}


def posed(path, dtype, **axes):
    return [
        paged(shape, dtype, page_size, lengths) | {"kv_heads": kv_heads} | axes
        for shape, kv_heads, page_size, lengths in PATHS[path]
    ]


def first_inputs(path):
    return list(problem(PAGED, posed(path, "float16")[0]).first.inputs)


@pytest.mark.parametrize("path", PATHS)
def test_right_on_each_path(path):
    check(PAGED, PAGED.build_here(), posed(path, "float16"))


@pytest.mark.parametrize("path", PATHS)
def test_right_as_volta_ptx_from_cuda_12(as_volta_ptx, path):
    check(PAGED, as_volta_ptx(PAGED), posed(path, "float16"))


@pytest.mark.parametrize("axes", [{"values": "peaked"}, {"values": "rising"}, {"scale": 0.3}], ids=str)
def test_right_on_other_values(axes):
    dtype = "bfloat16" if visible_arch() >= 80 else "float16"
    check(PAGED, PAGED.build_here(), posed("hundreds-of-splits", dtype, **axes))


def test_right_on_a_cache_of_over_2_to_the_31_values():
    require_free_gib(10)
    q, k, v, table, lengths = first_inputs("several-sequences-a-share")
    [expected] = run(PAGED, PAGED.build_here(), {}, [q, k, v, table, lengths])
    skipped = 2**31 // k[0].numel() + 1
    pools = [each.new_full((skipped + len(each), *each.shape[1:]), torch.nan) for each in (k, v)]
    pools[0][skipped:], pools[1][skipped:] = k, v
    assert torch.equal(run(PAGED, PAGED.build_here(), {}, [q, *pools, table + skipped, lengths])[0], expected)


def test_other_strides_give_the_same_bits():
    """K has its heads outside its tokens, and the others are views into wider tensors."""
    q, k, v, table, lengths = inputs = first_inputs("page-sizes")
    q, v, table, lengths = (torch.stack([each, each], 1)[:, 0] for each in (q, v, table, lengths))
    views = [q, k.transpose(1, 2).contiguous().transpose(1, 2), v, table.T.contiguous().T, lengths]
    assert torch.equal(*(run(PAGED, PAGED.build_here(), {}, given)[0] for given in (inputs, views)))


def test_unused_entries_of_the_table_are_not_followed():
    q, k, v, table, lengths = inputs = first_inputs("several-sequences-a-share")
    unused = torch.arange(table.shape[1], device="cuda") * k.shape[1] >= lengths[:, None]
    wild = [q, k, v, table.masked_fill(unused, 2**31 - 1), lengths]
    assert torch.equal(*(run(PAGED, PAGED.build_here(), {}, given)[0] for given in (inputs, wild)))


@pytest.mark.parametrize("shortened", range(5), ids=["q", "k_cache", "v_cache", "block_table", "seq_lens"])
def test_inputs_whose_shapes_disagree_are_declined(shortened):
    inputs = first_inputs("one-token-each")
    inputs[shortened] = inputs[shortened][:-1]
    with pytest.raises(Unsupported, match="agree in batch"):
        run(PAGED, PAGED.build_here(), {}, inputs)


def test_a_batch_without_tokens_gives_zeros():
    *others, lengths = first_inputs("page-sizes")
    assert (run(PAGED, PAGED.build_here(), {}, [*others, torch.zeros_like(lengths)])[0] == 0).all()


@pytest.mark.parametrize("path", ["hundreds-of-splits", "several-sequences-a-share"])
def test_every_call_gives_the_same_bits(path):
    """The merge starts while the splits still run, so a difference means that it did not wait for them."""
    assert_same_bits_each_call(PAGED, PAGED.build_here(), posed(path, "float16")[0])
