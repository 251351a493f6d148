"""`strides: all`: outputs and gradients are laid out like the inputs."""

import random
import re

import pandas as pd
import pytest
import torch
from harness import QUICK, read_sweep, write

import slurmbench
from slurmbench._model.errors import InputError
from slurmbench._workload.tensors import spec_of

WORKLOAD = """
    import torch
    AXES = {"rows": int}
    def inputs(point, device):
        rows = point["rows"]
        return torch.randn(24, 2 * rows, device=device).T[:rows], torch.randn(rows, 48, device=device)[:, ::2]
    def reference(point, x, w):
        return x * w, (x * w).sum(0)
"""
SOURCE = """
    #include <slurmbench.h>
    #define EACH for (int j = 0; j < 24; ++j) for (int i = 0; i < call->inputs[0].shape[0]; ++i)
    #define AT(tensors, strides, n) \\
        ((float*)call->tensors[n].data)[i * call->strides[n][0] + j * call->strides[n][1]]
    #define INPUT(n) AT(inputs, input_strides, n)
    int sb_plan(sb_call* call) {
        const bool by_columns = call->output_strides[0][0] == 1 && call->input_gradient_strides[0][0] == 1;
        return by_columns == BY_COLUMNS ? SB_OK : sb_fail(call, "it was planned with other strides");
    }
    int sb_run(const sb_call* call) {
        float* sums = (float*)call->outputs[1].data;
        memset(sums, 0, 24 * sizeof(float));
        EACH sums[j] += AT(outputs, output_strides, 0) = INPUT(0) * INPUT(1);
        return SB_OK;
    }
    int sb_backward(const sb_call* call) {
        const float* of_sums = (float*)call->output_gradients[1].data;
        for (int n = 0; n < 2; ++n)
            EACH AT(input_gradients, input_gradient_strides, n) =
                (AT(output_gradients, output_strides, 0) + of_sums[j]) * INPUT(1 - n);
        return SB_OK;
    }
"""
LAUNCH = """
    for (int j = 0; j < 24; ++j) output1[j] = 0;
    for (int j = 0; j < 24; ++j) for (int i = 0; i < rows; ++i) output1[j] += @output0 = @x * @w;
"""
BACKWARD = """
    for (int j = 0; j < 24; ++j) for (int i = 0; i < rows; ++i) {
        @grad_x = (@grad_output0 + grad_output1[j]) * @w;
        @grad_w = (@grad_output0 + grad_output1[j]) * @x;
    }
"""


def indexed(lines):
    return re.sub(r"@(\w+)", r"\1[i * \1_strides[0] + j * \1_strides[1]]", lines)


def test_dense_is_the_layout_of_empty_like():
    chance = random.Random(0)
    for _ in range(500):
        sizes = [chance.randint(1, 4) for _ in range(chance.randint(1, 5))]
        tensor = torch.empty(sizes).permute(chance.sample(range(len(sizes)), len(sizes)))
        tensor = tensor[tuple(slice(None, None, chance.choice([1, 1, 2])) for _ in sizes)]
        ours = torch.empty_strided(tensor.shape, spec_of(tensor).dense().all_strides)
        steps = zip(tensor.shape, ours.stride(), torch.empty_like(tensor).stride(), strict=True)
        assert all(size == 1 or mine == theirs for size, mine, theirs in steps), tensor.stride()
    assert spec_of(torch.empty(3, 1, 5).expand(3, 4, 5)).dense().strides is None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strides")
    write(folder, "work.py", WORKLOAD)
    write(folder, "product.cpp", SOURCE)
    contiguous = indexed(LAUNCH.replace("@output0", "output0[i * 24 + j]"))
    variants = {
        "all": {"sources": "product.cpp", "strides": "All", "flags": "-DBY_COLUMNS=true"},
        "inputs": {"sources": "product.cpp", "strides": True, "flags": "-DBY_COLUMNS=false"},
        "lines": {"launch": indexed(LAUNCH), "backward": indexed(BACKWARD), "strides": "all"},
        "careless": {"launch": contiguous, "backward": indexed(BACKWARD), "strides": "all"},
    }
    config = {"workload": "work.py", "grid": {"rows": 10, "direction": "both"}, "variants": variants}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        submitted = slurmbench.submit(write(folder, "config.yaml", config), settings=[QUICK], local=True)
        return slurmbench.collect(submitted, wait=True).absolute()


def test_the_worker_hands_out_the_strides_that_it_announces(run):
    statuses = pd.read_parquet(run / "results.parquet").set_index("variant")["status"].to_dict()
    assert statuses == {"all": "ok", "inputs": "ok", "lines": "ok", "careless": "incorrect"}


@pytest.mark.parametrize("rows", [10, 7], ids=["measured", "new"])
@pytest.mark.parametrize("by_columns", [True, False])
def test_a_loaded_kernel_follows_the_callers_layout(run, rows, by_columns):
    x, w = torch.randn(24, rows).T.requires_grad_(), torch.randn(rows, 24, requires_grad=True)
    incoming = torch.randn(24, rows).T if by_columns else torch.randn(rows, 24), torch.randn(24)
    kernel = slurmbench.load_kernel(run, "all")
    outputs = kernel(x, w)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        gradients = torch.autograd.grad(outputs, (x, w), incoming)
    assert sum(event.name == "aten::copy_" for event in profile.events()) == (0 if by_columns else 1)
    assert [each.stride() for each in (outputs[0], *gradients)] == [x.stride(), x.stride(), w.stride()]
    expected = x * w, (x * w).sum(0)
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, (x, w), incoming))


def test_a_wrong_value_of_the_key_names_the_right_ones(tmp_path):
    config = {"grid": {"seq_len": 8, "head_dim": 8}, "variants": {"a": {"launch": ";", "strides": "any"}}}
    with pytest.raises(InputError, match="strides: expected true, false or all, not 'any'"):
        read_sweep(write(tmp_path, "config.yaml", config))
