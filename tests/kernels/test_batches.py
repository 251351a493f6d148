"""ragged_attention and paged_attention: their inputs, their counts, and what their checks catch."""

import functools
import statistics
from types import SimpleNamespace

import pytest
import torch
from exercise import attention, paged, problem
from harness import DEVICES, QUICK, measure, verdicts, write

import slurmbench
from slurmbench._measure.validation.validator import Validator
from slurmbench._model.errors import Incorrect
from slurmbench._workload.harder import harder_inputs
from slurmbench._workload.input_set import Outputs

RAGGED = attention((8, 4, 600, 32), "bfloat16") | {"kv_heads": 2, "lengths": "with_empty"}
PAGED = paged((8, 4, 4000, 32), "bfloat16") | {"kv_heads": 2}


def posed(point):
    workload = "paged_attention" if "page_size" in point else "ragged_attention"
    return problem(SimpleNamespace(workload=workload), point, home="cpu")


def attend(q, k, v, seen=None, scale=None):
    """On [tokens, heads, head_dim], with the probabilities rounded as a fused kernel rounds them."""
    k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k) * (scale or q.shape[-1] ** -0.5)
    scores = scores if seen is None else scores.masked_fill(~seen, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1).to(q.dtype).float(), v).to(q.dtype)


def ragged_kernel(point, q, k, v, cu_q, cu_k, fault=None):
    outputs, cu_q, cu_k = [], cu_q.tolist(), cu_k.tolist()
    for first, last, start, end in zip(cu_q, cu_q[1:], cu_k, cu_k[1:], strict=False):
        is_long = end - start > 500
        start -= fault == "reads the key before" and is_long and start > 0
        end += (fault == "reads the key after" and is_long and end < cu_k[-1]) - (
            fault == "loses a key" and is_long
        )
        keys = torch.arange(end - start + (fault == "multiplies padding by zero"))
        ahead = 0 if fault == "queries come first" else end - start - (last - first)
        seen = (
            keys <= torch.arange(last - first)[:, None] + ahead
            if point["mask"] == "causal"
            else keys < end - start
        )
        outputs.append(attend(q[first:last], k[start + keys], v[start + keys], seen, point["scale"]))
    return torch.cat(outputs)


def paged_kernel(point, q, k_cache, v_cache, table, lengths, fault=None):
    outputs, size = [], k_cache.shape[1]
    for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
        tokens = torch.arange(length - (fault == "loses the newest token" and length > 1000))
        if fault == "loses a split":
            tokens = tokens[(tokens < 2048) | (tokens >= 2304)]
        if fault == "multiplies padding by zero":
            tokens = torch.arange(-(-length // size) * size)
        if fault == "gives an empty sequence a token" and not length:
            tokens = torch.arange(1)
        pages = pages.sort().values if fault == "takes the pages in order" else pages
        k, v = (cache[pages].flatten(0, 1)[tokens] for cache in (k_cache, v_cache))
        outputs.append(attend(query[None], k, v, tokens < max(length, 1), point["scale"]))
    return torch.cat(outputs)


def judge(point, fault=None):
    task = posed(point)
    kernel = functools.partial(
        paged_kernel if "page_size" in point else ragged_kernel, task.point, fault=fault
    )
    validator = Validator(task)
    validator.validate(Outputs([kernel(*task.first.inputs)]), task.first)
    for harder in harder_inputs(task, short_type=True):
        inputs = harder.make()
        validator.validate(Outputs([kernel(*inputs.inputs)]), inputs, harder)
    assert not validator.unjudged


@pytest.mark.parametrize("point", [RAGGED | {"mask": "causal", "q_len": 70}, RAGGED, PAGED])
@pytest.mark.parametrize("axes", [{}, {"dtype": "float16", "scale": 1.0, "values": "peaked"}], ids=str)
def test_a_right_kernel_passes(point, axes):
    judge(point | axes)


@pytest.mark.parametrize(
    ("point", "fault"),
    [
        (RAGGED | {"lengths": "equal", "batch": 2, "q_len": 4, "seq_len": 20_000}, "reads the key before"),
        (RAGGED | {"lengths": "equal", "batch": 2, "q_len": 4, "seq_len": 20_000}, "reads the key after"),
        (RAGGED, "loses a key"),
        (RAGGED, "multiplies padding by zero"),
        (RAGGED | {"mask": "causal", "q_len": 70}, "queries come first"),
        (PAGED, "loses the newest token"),
        (PAGED, "loses a split"),
        (PAGED, "multiplies padding by zero"),
        (PAGED, "gives an empty sequence a token"),
        (PAGED | {"lengths": "equal", "batch": 2, "seq_len": 100}, "takes the pages in order"),
    ],
)
def test_a_planted_fault_is_caught(point, fault):
    judge(point)
    with pytest.raises(Incorrect):
        judge(point, fault)


def test_lengths():
    def lengths(kind, batch):
        point = paged((batch, 1, 1000, 1), lengths=kind)
        first, second = (posed(point).draw(number).inputs[4].tolist() for number in (0, 1))
        assert first == second and len(first) == batch and max(first) == 1000
        return first

    assert lengths("uneven", 4) == [436, 231, 1000, 101]
    uneven = lengths("uneven", 64)
    assert 0 < min(uneven) < statistics.median(uneven) < statistics.mean(uneven) < 200
    assert lengths("equal", 3) == [1000] * 3
    assert lengths("with_empty", 3) == [1000, 0, 1]
    assert sorted(lengths("with_empty", 8))[:6] == [0, 0, 0, 1, 1, 145]


def test_all_that_must_not_be_read_is_nan():
    task = posed(PAGED | {"pages": 1000})
    for inputs in (task.first, *(each.make() for each in harder_inputs(task, short_type=True))):
        _, k, v, table, lengths = inputs.inputs
        assert len(k) == 1000 and table.max() > 900
        used = torch.arange(table.shape[1] * 16) < lengths[:, None]
        for cache in (k, v):
            finite = cache[table].flatten(1, 2).flatten(2).isfinite()
            assert finite.all(2).equal(used) and finite.any(2).equal(used)
            assert cache.isfinite().sum() == finite.sum()
    task = posed(RAGGED | {"direction": "backward"})
    used = task.first.inputs[4][-1]
    for name, tensor in zip("kv", task.first.inputs[1:3], strict=True):
        assert len(tensor) > used and tensor[used:].isnan().all() and tensor[:used].isfinite().all()
        assert not task.first.expected.gradients[name][used:].any()


def test_only_real_tokens_are_counted():
    sizes = {"batch": 3, "seq_len": 100, "lengths": "with_empty"}  # 100, 0 and 1 tokens
    of_q, of_k = 4 * 32 * 2, 2 * 32 * 2
    task = posed(RAGGED | sizes | {"mask": "local", "window": 10, "q_len": 2})
    assert task.declared("flops") == 4 * 4 * 32 * (11 + 10 + 1)
    assert task.declared("bytes") == 2 * 3 * of_q + 2 * 12 * of_k
    task = posed(PAGED | sizes)
    assert task.declared("flops") == 4 * 4 * 32 * 101
    assert task.declared("bytes") == 2 * 3 * of_q + 2 * 101 * of_k


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("workload", "grid"),
    [
        ("ragged_attention", RAGGED | {"mask": "causal", "q_len": [None, 20], "direction": "both"}),
        ("paged_attention", PAGED | {"page_size": [1, 16]}),
    ],
)
def test_the_baseline_passes_in_the_worker(tmp_path, workload, grid, device):
    variants = {"sdpa": {"kernel": "torch/sdpa", "device": device}}
    config = {"workload": workload, "grid": grid | {"seq_len": 90, "scale": 0.3}, "variants": variants}
    verdicts(measure(tmp_path, config, QUICK), {"sdpa": "ok"})


@pytest.mark.gpu
def test_torchs_fused_kernel_passes_on_ragged_batches(tmp_path):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    grid = RAGGED | {"mask": ["causal", "local"], "window": 37, "q_len": 70, "direction": "both"}
    config = {"workload": "ragged_attention", "grid": grid, "variants": {"a": {"kernel": "torch/varlen"}}}
    verdicts(measure(tmp_path, config, QUICK), {"a": "ok"})


def test_a_loaded_kernel_takes_a_servers_own_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variants = {"sdpa": {"kernel": "torch/sdpa", "device": "cpu"}}
    config = {
        "workload": "paged_attention",
        "grid": paged((4, 2, 64, 8), lengths="uneven"),
        "variants": variants,
    }
    submitted = slurmbench.submit(write(tmp_path, "config.yaml", config), settings=[QUICK], local=True)
    kernel = slurmbench.load_kernel(slurmbench.collect(submitted, wait=True))
    q, (k, v) = torch.randn(3, 6, 32), torch.randn(2, 50, 4, 2, 32)
    given = q, k, v, torch.randperm(50)[:21].view(3, 7).int(), torch.tensor([27, 3, 10]).int()
    torch.testing.assert_close(kernel(*given), paged_kernel({"scale": None}, *given))
