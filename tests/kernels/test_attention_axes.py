"""The attention workload's axes `layout` and `scale`."""

import pytest
import torch
from catalog import CPU, find
from exercise import attention, check, problem, subject
from harness import DEVICES, QUICK, measure, read_sweep, verdicts, write

from slurmbench._model.errors import InputError, Unsupported
from slurmbench._workload.harder import harder_inputs

SIMD = find("cpu/simd")
GROUPED = attention((2, 4, 48, 16), "float16", "causal") | {"kv_heads": 2, "q_len": 40}


def input_sets(point):
    posed = problem(SIMD, point)
    own = [each.make() for each in harder_inputs(posed, short_type=True) if each.own]
    assert len(own) == 3
    return [posed.first, *own]


@pytest.mark.parametrize(
    ("layout", "of_q", "of_k"),
    [
        ("bshd", (40 * 64, 16, 64, 1), (48 * 32, 16, 32, 1)),
        ("packed", (48 * 128, 16, 128, 1), (48 * 128, 16, 128, 1)),
    ],
)
def test_a_layout_changes_only_the_strides(layout, of_q, of_k):
    for laid_out, plain in zip(input_sets(GROUPED | {"layout": layout}), input_sets(GROUPED), strict=True):
        assert [each.stride() for each in laid_out.inputs] == [of_q, of_k, of_k]
        torch.testing.assert_close(laid_out.inputs, plain.inputs, atol=2e-3, rtol=2e-3)
        torch.testing.assert_close(laid_out.expected.outputs, plain.expected.outputs, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("values", ["normal", "peaked", "rising"])
@pytest.mark.parametrize("scale", [2**-10, 4.0])
def test_made_up_logits_are_the_same_under_any_scale(values, scale):
    point = GROUPED | {"values": values}
    pairs = list(zip(input_sets(point | {"scale": scale}), input_sets(point), strict=True))
    for pair in pairs[1:] if values == "normal" else pairs:
        scaled, plain = (each.inputs[0][:, ::2].double() @ each.inputs[1].double().mT for each in pair)
        torch.testing.assert_close(scaled * scale, plain / 4, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("kernel", [each for each in CPU if each.workload == "attention"], ids=str)
def test_the_ladder_takes_a_scale_and_declines_strides(kernel):
    point = attention((2, 3, 33, 17), mask="causal")
    check(kernel, kernel.build(), [point | {"scale": scale} for scale in (0.01, 1.0)])
    with pytest.raises(Unsupported, match="takes only contiguous inputs, and q has the strides"):
        subject(kernel, kernel.build(), problem(kernel, point | {"layout": "bshd"}))


@pytest.mark.parametrize("device", DEVICES)
def test_torchs_kernels_follow_both_axes(tmp_path, device):
    write(tmp_path, "mine.py", "from torch.nn.functional import scaled_dot_product_attention as forward")
    variants = {name: {"kernel": f"torch/{name}", "device": device} for name in ("eager", "sdpa")}
    variants["unscaled"] = {"python": "mine.py:forward", "device": device, "where": "heads == 2"}
    grid = [
        GROUPED | {"layout": ["bshd", "packed"], "scale": 1, "direction": "both"},
        attention((1, 2, 48, 16), "bfloat16") | {"layout": "packed", "scale": 0.05},
    ]
    rows = measure(tmp_path, {"grid": grid, "variants": variants}, QUICK)
    verdicts(rows, {"eager": "ok", "sdpa": "ok", "unscaled": "incorrect"})


@pytest.mark.parametrize(("scale", "said"), [(0, "must be positive"), (-1, "positive"), ("big", "a number")])
def test_a_bad_scale_is_refused(tmp_path, scale, said):
    config = {"grid": GROUPED | {"scale": scale}, "variants": {"sdpa": {"kernel": "torch/sdpa"}}}
    with pytest.raises(InputError, match=said):
        read_sweep(write(tmp_path, "config.yaml", config))
