"""Scripts of other kinds than the example's, and scripts that go wrong."""

import json

import pytest
import torch
import yaml
from harness import QUICK, cli, measure, read_sweep, write

from slurmbench._capture.samples import CapturedCall
from slurmbench._capture.writing import write_operation
from slurmbench._script import calls
from slurmbench._script.profiling import range_names

INFERENCE = """
    import sys, torch
    from torch import nn
    from layers import Gated

    class Counter(nn.Module):
        def forward(self, x):
            self.seen = x.sum()
            return x * 2

    class Odd(nn.Module):
        def forward(self, x, options):
            return x * options.stop

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.ModuleList([Gated()])])
            self.counter, self.odd = Counter(), Odd()

        def forward(self, x):
            x = self.odd(self.counter(self.blocks[0][0](x[:, ::2], gain=0.5)), range(2))
            return nn.functional.dropout(x, 0.5)

    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        Model()(torch.randn(int(sys.argv[1]), 64))
"""
LAYERS = """
    import torch

    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up = torch.nn.Linear(32, 1024)
            self.register_buffer("shift", torch.randn(1024))

        def forward(self, x, gain):
            return self.up(x).sigmoid() * gain + self.shift.float()
"""


def test_an_operator_that_is_named_after_its_kernel_is_no_range():
    """torch.compile records such an operator for each of its Triton kernels."""
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler,
        torch.profiler.record_function("a range"),
        torch._C._profiler._RecordFunctionFast("triton_poi_fused_add"),
    ):
        torch.ones(1)
    assert range_names(profiler.events()) == {"a range"}


def capture(folder, *words):
    return cli(folder, "capture", "--local", *words)


@pytest.mark.slow
def test_one_call_of_inference_under_autocast(tmp_path):
    write(tmp_path, "infer.py", INFERENCE)
    write(tmp_path, "layers.py", LAYERS)
    done = capture(tmp_path, "--max-size", "0", "--output", "out", "--", "python", "infer.py", "24")
    assert done.returncode == 0, done.stderr
    operations = {each["name"]: each for each in json.loads((tmp_path / "out/operations.json").read_text())}
    assert {name: each["random"] for name, each in operations.items()} == {"Gated": False, "dropout": True}
    reasons = {
        e["name"]: e["reason"] for e in json.loads((tmp_path / "out/step.json").read_text())["not_captured"]
    }
    assert "attribute seen" in reasons["Counter"] and "options is a range" in reasons["Odd"]
    workload = (tmp_path / "out/Gated/workload.py").read_text()
    for fact in (
        "(x, up_weight, up_bias, shift)",
        "'strides': (64, 2)",
        "gain=0.5",
        "torch.bfloat16",
        "'normal'",
    ):
        assert fact in workload
    (tmp_path / "layers.py").unlink()
    for name, status in {"Gated": "ok", "dropout": "unchecked"}.items():
        (row,) = measure(tmp_path, tmp_path / "out" / operations[name]["config"], QUICK)
        assert (row["status"], row["direction"]) == (status, "forward"), row["detail"]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("print('loading'); 1 / 0", ["failed with ZeroDivisionError", "loading"]),
        ("print('all done')", ["without a step", "all done"]),
    ],
)
def test_a_script_that_makes_no_step(tmp_path, script, said):
    write(tmp_path, "train.py", script)
    done = capture(tmp_path, "--", "python", "train.py")
    assert done.returncode == 1 and all(each in done.stderr for each in said), done.stderr
    assert not (tmp_path / "captured").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "torchrun", "train.py"], "must begin with python"),
        (["--", "python", "absent.py"], "no script absent.py"),
        (["--output", ".", "--", "python", "train.py"], "not an empty folder"),
        (["--set", "slurm.tim=3", "--", "python", "train.py"], "time"),
    ],
)
def test_bad_arguments(tmp_path, words, said):
    write(tmp_path, "train.py", "")
    done = capture(tmp_path, *words)
    assert done.returncode == 2 and said in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("keywords", "queries", "ours"),
    [
        ({"is_causal": True}, 8, True),
        ({"scale": 0.25}, 1, True),
        ({"scale": 1.0, "is_causal": True}, 8, True),
        ({"scale": -1.0}, 8, False),
        ({"is_causal": True}, 2, False),
    ],
)
def test_attention_on_a_gpu_gets_our_kernels_where_they_compute_the_same(tmp_path, keywords, queries, ours):
    tensors = [torch.randn(1, n, 2, 16, dtype=torch.bfloat16).transpose(1, 2) for n in (queries, 8, 8)]
    sample = CapturedCall.of(calls.ATTENTION, calls.describe(calls.ATTENTION, tensors, keywords), 10**6)
    sample.note_result(torch.nn.functional.scaled_dot_product_attention(*tensors, **keywords))
    sample.device = "cuda"
    write_operation(tmp_path / "attention", "attention", [sample], "train.py")
    config = tmp_path / "attention/config.yaml"
    variants = yaml.safe_load(config.read_text())["variants"]
    assert "compiled" in variants and ("hopper" in variants) == ours
    if queries == 8 and ours:
        assert {case.problem["mask"] for case in read_sweep(config).cases} == {"causal"}
