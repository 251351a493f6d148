"""Verdicts on tied, quantised, paged and fused kernels. A function's name says what it must get.

They go through bench(), which checks as a job does and starts no process.
"""

import itertools
import math
import re

import pytest
import torch
from harness import DEVICES
from torch.nn import functional

import slurmbench

FLOAT8 = torch.float8_e4m3fn
SHORT = [torch.bfloat16, torch.float16]
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, *SHORT], ids=str)


@pytest.fixture(params=DEVICES, autouse=True)
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def judge(reference, inputs, *, right=(), wrong=(), fragile=(), said="", **options):
    """The reference is one of the right variants. `said` is a pattern for the wrong ones' details."""
    groups = {"right": [reference, *right], "wrong": wrong, "fragile": fragile}
    variants = {f"{kind} {n}": each for kind, group in groups.items() for n, each in enumerate(group)}
    table = slurmbench.bench(variants, inputs, measure={"max_time": 0.001}, **options)
    for row in table.itertuples():
        kind, told = row.variant.split()[0], f"{row.variant}: {row.status} {row.flags}: {row.detail}"
        assert row.status == ("incorrect" if kind == "wrong" else "ok"), told
        assert ("fragile" in row.flags) == (kind == "fragile"), told
        assert kind != "wrong" or re.search(said, row.detail), told
    return table


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def by_sorting(scores, k=8, flip=False):
    """Ties go to the first place, or with `flip` to the last."""
    values, places = (scores.flip(-1) if flip else scores).sort(descending=True, stable=True)
    return values[:, :k], (scores.shape[-1] - 1 - places if flip else places)[:, :k]


@pytest.mark.parametrize(
    "scores",
    [
        lambda: randn(256, 200, dtype=torch.bfloat16),
        lambda: torch.randint(40, (64, 100)).float(),
        lambda: (randn(64, 40) - 1).relu(),
    ],
    ids=["rounded", "whole", "zeros"],
)
def test_top_k_with_ties(scores):
    def repeats_an_index(scores):
        values, _ = by_sorting(scores)
        return values, (scores[:, None] == values[..., None]).int().argmax(-1)

    judge(
        lambda scores: tuple(scores.topk(8)),
        scores(),
        right=[by_sorting, lambda scores: by_sorting(scores, flip=True)],
        wrong=[lambda scores: by_sorting(scores[:, :-1]), repeats_an_index],
    )


def test_an_argmax_that_starts_at_zero_or_skips_an_end():
    judge(
        lambda x: x.argmax(-1),
        randn(8, 5000, dtype=torch.bfloat16),
        right=[lambda x: 4999 - x.flip(-1).argmax(-1)],
        wrong=[
            lambda x: x.clamp(min=0).argmax(-1),
            lambda x: x[:, :-1].argmax(-1),
            lambda x: x[:, 1:].argmax(-1) + 1,
        ],
    )


def test_routing_whose_scores_saturate():
    def route(logits, select):
        weights, experts = select(logits.float().sigmoid())
        return weights / weights.sum(-1, keepdim=True), experts

    judge(lambda x: route(x, lambda s: s.topk(8)), randn(64, 256), right=[lambda x: route(x, by_sorting)])


@each_dtype
def test_a_quantiser_to_int8(dtype):
    def quantise(x, rounded=torch.round, levels=127, wide=True):
        x = x.float() if wide else x
        scale = x.abs().amax(1, keepdim=True) / 127
        return rounded(x * (levels / 127 / scale)).clamp(-127, 127).to(torch.int8), scale

    def reference(x):
        scale = x.abs().amax(1, keepdim=True) / 127
        return (x / scale).round().clamp(-127, 127).to(torch.int8), scale

    def away_from_zero(x):
        return (x.abs() + 0.5).floor() * x.sign()

    judge(
        reference,
        randn(64, 512, dtype=dtype),
        right=[quantise, lambda x: quantise(x, away_from_zero), lambda x: quantise(x, wide=False)],
        wrong=[lambda x: quantise(x, torch.trunc), lambda x: quantise(x, levels=122)],
    )


@pytest.mark.parametrize("rounds_itself", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_quantiser_to_float8(dtype, rounds_itself):
    def scaled(x):
        return (x * (440 / x.abs().amax(1, keepdim=True))).clamp(-448, 448)

    def truncates(x):
        return (scaled(x.float()).view(torch.int32) & -(2**20)).view(torch.float32).to(FLOAT8)

    variants = {
        "nearest": lambda x: scaled(x.float()).to(FLOAT8),
        "in_own_type": lambda x: scaled(x).to(FLOAT8),
        "truncates": truncates,
        "too_small": lambda x: (scaled(x.float()) * 0.97).to(FLOAT8),
    }
    reference = (lambda x: scaled(x).to(FLOAT8)) if rounds_itself else scaled
    table = slurmbench.bench(
        variants, randn(32, 256, dtype=dtype), reference=reference, measure={"max_time": 1e-3}
    )
    assert list(table.status) == ["ok", "ok", "incorrect", "incorrect"], list(table.detail)


@each_dtype
def test_a_histogram(dtype):
    def counts(bins):
        return bins.long().clamp(0, 29).bincount(minlength=30)

    judge(
        lambda x: counts((x + 3) * 5),
        randn(20000, dtype=dtype),
        right=[lambda x: counts(x.float() / 0.2 + 15)],
        wrong=[lambda x: counts((x[:-1] + 3) * 5), lambda x: counts((x + 3) * 5 + 0.5)],
    )


@each_dtype
def test_an_answer_that_is_zero(dtype):
    def centred_mean(x):
        return functional.layer_norm(x, x.shape[-1:]).mean(-1)

    judge(
        centred_mean,
        randn(100, 300, dtype=dtype),
        right=[
            lambda x: centred_mean(x.flip(-1)),
            lambda x: (x - x.mean(-1, keepdim=True)).float().mean(-1) * 0,
        ],
        wrong=[lambda x: x.mean(-1) * 3],
    )


@each_dtype
def test_an_activation_that_is_right_only_near_zero(dtype):
    def overflows(x):
        grown = (2 * x.float()).exp()
        return ((grown - 1) / (grown + 1)).to(x.dtype)

    judge(
        torch.tanh,
        (randn(4000) / 30).to(dtype),
        right=[lambda x: (2 * (2 * x.double()).sigmoid() - 1).to(x.dtype)],
        wrong=[lambda x: x - x**3 / 3, overflows],
        said="larger inputs|very positive",
    )


@each_dtype
def test_a_softmax_whose_maximum_starts_at_zero(dtype):
    def softmax(x, floor):
        weights = (x.float() - x.float().amax(-1, keepdim=True).clamp(min=floor)).exp()
        return (weights / (weights.sum(-1, keepdim=True) + 1e-30)).to(x.dtype)

    judge(
        lambda x: x.softmax(-1),
        randn(64, 300, dtype=dtype),
        right=[lambda x: softmax(x, -math.inf)],
        wrong=[lambda x: softmax(x, 0)],
        said="very negative",
    )
    judge(
        lambda q, k, v: (q @ k.mT / 8).softmax(-1) @ v,
        [randn(2, 100, 64, dtype=dtype) for _ in "qkv"],
        right=[functional.scaled_dot_product_attention],
        wrong=[lambda q, k, v: softmax(q.float() @ k.float().mT / 8, 0).to(v.dtype) @ v],
    )


@pytest.mark.parametrize("dtype", SHORT, ids=str)
def test_sums_that_miss_a_part(dtype):
    def scan(x):
        return x.float().cumsum(-1).to(x.dtype)

    for drift in (-0.003, 0.003):  # so that the sums end well below zero, and well above
        x = (randn(100_000) + drift).to(dtype)
        judge(lambda x: x.double().cumsum(-1).to(x.dtype), x, right=[scan], wrong=[lambda x: scan(x) - x])
    for x in torch.rand(100_000), torch.rand(3, 30_000), randn(100_000) + 2:
        judge(
            lambda x: x.mean(-1),
            x.to(dtype),
            right=[lambda x: x.float().sum(-1) / x.shape[-1]],
            wrong=[
                lambda x, part=part: x[..., part].mean(-1)
                for part in (slice(20_000), slice(1, None), slice(-1))
            ],
        )


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_inputs_seed_does_not_widen_the_limit(seed):
    """These are drawn as the steps to nearby inputs are. With one seed for both, the steps would add up."""
    torch.manual_seed(seed)
    x = torch.empty(256, 4096, dtype=torch.float64).uniform_(-0.5, 0.5).float()
    judge(lambda x: x.sum(-1), x, wrong=[lambda x: x.sum(-1) * 1.0005], said=r"over the tolerance 0\.0001;")


def test_a_partial_mean_is_not_blamed_on_rounding():
    table = judge(lambda x: x.mean(-1), torch.rand(8, 20_000), wrong=[lambda x: x[:, :18_000].mean(-1)])
    assert "tolerance:" not in table.detail[1] and "no rounding error" in table.detail[1]


@pytest.mark.parametrize("page", [16, 256])
def test_paged_attention_that_skips_the_newest_token(page):
    def attend(q, keys, values, table, lengths, skipped=0, wide=False):
        rows = []
        for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
            k, v = (each[pages].flatten(0, 1)[: length - skipped] for each in (keys, values))
            query, k, v = (each.float() if wide else each for each in (query, k, v))
            rows.append((query @ k.T / 6).softmax(-1) @ v)
        return torch.stack(rows).to(q.dtype)

    count = 2 * 8192 // page
    pools = [randn(count, page, 32, dtype=torch.bfloat16) for _ in "kv"]
    inputs = (
        randn(2, 2, 32, dtype=torch.bfloat16),
        *pools,
        torch.randperm(count).view(2, -1),
        torch.tensor([7001, 6500]),
    )
    judge(
        attend,
        inputs,
        right=[lambda *inputs: attend(*inputs, wide=True)],
        wrong=[lambda *inputs: attend(*inputs, skipped=1, wide=True)],
        said="index tables end",
    )


def test_a_one_pass_variance_is_fragile():
    def one_pass(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()

    table = judge(lambda x: functional.layer_norm(x, x.shape[-1:]), randn(32, 1024), fragile=[one_pass])
    assert "a mean of 100" in table.detail[1] and table.time_ms[1] > 0


def test_a_norm_in_bfloat16_with_small_faults():
    def norm(x, spread=lambda x: x.square().mean(-1, keepdim=True), centre=True):
        wide = x.float() - x.float().mean(-1, keepdim=True) * centre
        return (wide * (spread(wide) + 1e-5).rsqrt()).to(x.dtype)

    wrong = [
        lambda x: norm(x, centre=False),
        lambda x: norm(x, lambda x: x.square().mean(-1, keepdim=True) - 1e-5),
        lambda x: norm(x, lambda x: x.square().mean(-1, keepdim=True).roll(1, 0)),
        lambda x: norm(x, lambda x: x[:, :-1].square().mean(-1, keepdim=True)),
    ]
    judge(
        lambda x: functional.layer_norm(x, x.shape[-1:]),
        randn(16, 16384, dtype=torch.bfloat16),
        right=[norm],
        wrong=wrong,
    )


def test_inputs_with_a_pattern_keep_it():
    """These kernels rely on doubled rotary tables, on labels that sum to 1, and on statistics of x."""

    def rotate(x, cos):
        return x * cos[:, :32].repeat(1, 2)

    judge(lambda x, cos: x * cos, (randn(50, 64), randn(50, 32).cos().repeat(1, 2)), right=[rotate])
    judge(
        lambda x, labels: -(labels * x.log_softmax(-1)).sum(-1),
        (randn(50, 64), randn(50, 64).softmax(-1)),
        right=[lambda x, labels: x.logsumexp(-1) - (labels * x).sum(-1)],
    )
    x = randn(50, 64)
    judge(lambda x, mean: x - x.mean(-1, keepdim=True), (x, x.mean(-1, keepdim=True)), right=[torch.sub])
    judge(functional.binary_cross_entropy, (torch.rand(500), torch.ones(500)))


def with_backward(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(context, grad):
            return backward(grad.data, *(each.data for each in context.saved_tensors))

    return Product.apply


@pytest.mark.parametrize("direction", ["backward", "both"])
def test_backward_passes_that_reuse_memory_or_assume_strides(direction):
    def into_inputs(grad, a, b):
        of_b = grad * a
        return a.copy_(grad * b), b.copy_(of_b)

    def into_gradient(grad, a, b):
        of_b = grad * a
        return grad.mul_(b), of_b

    def dense(grad, a, b):
        grad = grad.as_strided(a.shape, a.stride())
        return grad * b, grad * a

    def dense_rows(grad, a, b):
        grad = grad.as_strided(a.shape, (grad.stride(0), 1))
        return grad * b, grad * a

    def insists(grad, a, b):
        assert grad.is_contiguous()
        return grad * b, grad * a

    def spoils_its_input(a, b):
        product = with_backward(lambda grad, a, b: (grad * b, grad * a))(a.clone(), b.clone())
        a.data.zero_()
        return product

    table = judge(
        torch.mul,
        (randn(20, 30), randn(20, 30)),
        right=map(with_backward, [into_inputs, into_gradient]),
        wrong=[with_backward(dense), with_backward(dense_rows), spoils_its_input],
        fragile=[with_backward(insists)],
        said="strided one|changed input 0 in its forward pass",
        direction=direction,
    )
    assert ["overwrites" in flags for flags in table["flags"][:3]] == [False, True, True]


def test_messages_name_an_autotuner_a_race_and_a_stray_write():
    calls = itertools.count()

    def tunes_itself(x, step):
        for _ in range(1 if next(calls) else 50):
            x.add_(step)

    pair = randn(100), randn(100)
    judge(torch.Tensor.add_, pair, wrong=[tunes_itself], said="first call.*restore_value", updates=[0])

    def loses_updates(x):
        return x.sum(-1) * (1 + torch.rand(len(x)))

    judge(
        lambda x: x.sum(-1), randn(20, 30), wrong=[loses_updates], said="different answers to the same inputs"
    )

    def writes_astray(x):
        x[0] = 0
        return torch.zeros_like(x)

    table = judge(torch.sin, randn(100), wrong=[writes_astray], said="writes to the wrong place")
    assert "UPDATES" not in table.detail[1]


def test_a_maximum_over_part_of_a_row():
    def softmax(x):
        weights = (x - x[:, :-100].amax(-1, keepdim=True)).exp()
        return weights / weights.sum(-1, keepdim=True)

    judge(lambda x: x.softmax(-1), randn(30, 500), wrong=[softmax], said="spikes")


def test_a_sum_that_outgrows_float16_on_shifted_values_is_fragile():
    judge(lambda x: x.mean(-1), randn(80, 1000, dtype=torch.float16), fragile=[lambda x: x.sum(-1) / 1000])


def test_a_tolerance_applies_to_integers_too():
    variants = {"exact": lambda x: (x * 100).long(), "off_by_one": lambda x: (x * 100).long() + 1}
    for tolerance, expected in (None, "incorrect"), (0.05, "ok"):
        table = slurmbench.bench(variants, randn(500), tolerance=tolerance, measure={"max_time": 0.001})
        assert (table.status[1], table.tolerance[0]) == (expected, tolerance or 0)


def test_a_reference_that_overflows_in_its_own_type_is_not_incorrect():
    def variance(x):
        return (x * x).sum(-1) / x.shape[-1]

    table = slurmbench.bench({"reference": variance}, randn(4, 9000, dtype=torch.float16) * 4)
    assert table.status[0] == "unchecked" and "NaN or infinity in float16" in table.detail[0]


def test_a_step_in_float16_that_errs_too_little_to_show():
    def norm(x, square=torch.square):
        return x * square(x).mean(-1, keepdim=True).rsqrt()

    def off_by_a_little(x):
        return norm(x) * (1 + 5e-5)

    def squares_in_float16(x):
        return norm(x, lambda x: (x * x).half().float())

    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := x.softmax(-1))
            return y

        @staticmethod
        def backward(context, gradient):
            (y,) = context.saved_tensors
            return y * (gradient - (gradient * y).half().float().sum(-1, keepdim=True))

    said = "too large for float16"
    table = judge(norm, randn(256, 16), right=[off_by_a_little], wrong=[squares_in_float16], said=said)
    assert "imprecise" in table["flags"][1]
    judge(lambda x: x.softmax(-1), randn(64, 200), wrong=[Softmax.apply], said=said, direction="both")


def test_the_gaps_of_a_slice_and_the_repeats_of_a_broadcast_are_no_traffic():
    inputs = randn(8, 3, 16)[:, 0], randn(16).expand(8, 16)
    assert judge(torch.add, inputs)["byte_count"][0] == 4 * (8 * 16 + 16 + 8 * 16)


@each_dtype
def test_a_fused_norm_whose_epsilon_is_missing_or_another(dtype):
    def norm(x, residual, root=lambda square: (square + 1e-5).sqrt()):
        both = x.float() + residual.float()
        return (both / root(both.square().mean(-1, keepdim=True))).to(dtype)

    def with_root(root):
        return lambda x, residual: norm(x, residual, root)

    judge(
        lambda x, residual: functional.rms_norm(x + residual, (256,), eps=1e-5),
        (randn(16, 256, dtype=dtype), randn(16, 256, dtype=dtype)),
        right=[norm],
        wrong=[with_root(torch.sqrt)],
        fragile=[
            with_root(lambda square: square.sqrt() + 1e-5),
            with_root(lambda square: (square + 1e-6).sqrt()),
        ],
        said="a row of zeros in input0 and input1",
    )


@each_dtype
def test_a_quantiser_with_a_zero_point(dtype):
    def quantise(x, to_whole=torch.round):
        low, high = x.aminmax(dim=-1, keepdim=True)
        scale = ((high - low) / 255).clamp(min=1e-6)
        zero = (-low / scale).round()
        return (to_whole(x / scale) + zero).clamp(0, 255).to(torch.uint8), scale

    judge(
        quantise,
        randn(128, 256, dtype=dtype),
        right=[lambda x: quantise(x.float()), lambda x: quantise(x, lambda y: (y.float() + 0.5).floor())],
        wrong=[lambda x: quantise(x.float(), torch.floor)],
    )


def test_a_softmax_with_no_maximum_over_a_small_second_input():
    def combine(parts, logits, weights=lambda logits: logits.softmax(-1)):
        return (weights(logits)[..., None] * parts).sum(1)

    def without_maximum(parts, logits):
        return combine(parts, logits, lambda logits: logits.exp() / logits.exp().sum(-1, keepdim=True))

    judge(
        combine, (randn(64, 4, 32), randn(64, 4)), wrong=[without_maximum], said="negative values of input1"
    )
    # A second input that holds no logits keeps its range.
    judge(torch.mul, (randn(64, 32), randn(32)), right=[lambda x, weight: x * weight.clamp(-10, 10)])
