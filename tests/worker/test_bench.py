"""slurmbench.bench(): live functions and tensors in, a table out, and the caller's process as it was."""

import functools
import gc
import random
import subprocess
import sys
import time

import numpy
import pandas
import pytest
import torch
from harness import DEVICES, ROOT, write
from torch import nn
from torch.nn import functional

import slurmbench
from slurmbench._analysis.load import load_results

each_device = pytest.mark.parametrize("device", DEVICES)


def bench(variants, inputs, **options):
    table = slurmbench.bench(variants, inputs, measure={"max_time": 0.002}, **options)
    return table.set_index("variant")


def statuses(table):
    return dict(table.status)


def norm(x, weight):
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def by_hand(x, weight):
    return x * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().to(x.dtype) * weight


@each_device
def test_a_row_for_each_variant_with_the_columns_of_a_run(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variants = {
        "torch": norm,
        "mine": by_hand,
        "no_weight": lambda x, weight: norm(x, None),
        "raises": lambda x, weight: 1 / 0,
        "declines": lambda x, weight: (_ for _ in ()).throw(slurmbench.Unsupported("not today")),
    }
    table = slurmbench.bench(variants, (torch.randn(32, 256, device=device), torch.ones(256, device=device)))
    assert list(table.variant) == list(variants)
    assert list(table.status) == ["ok", "ok", "incorrect", "crashed", "skipped"]
    assert "not all ones or zeros" in table.detail[2] and "ZeroDivisionError" in table.detail[3]
    assert (
        list(table.speedup[:2]) == [1, table.time_ms[0] / table.time_ms[1]] and table.time_ms[2:].isna().all()
    )
    assert list(table.timer[:2]) == ["cupti" if device == "cuda" else "host"] * 2
    assert 0 < table.rel_error[0] < 1e-6
    stored = pandas.read_parquet(ROOT / "results/example/results.parquet").columns
    axes = set(load_results(ROOT / "results/example").manifest.workload.axes)
    assert set(stored) - axes <= set(table.columns)
    assert list(tmp_path.iterdir()) == []


def test_the_times_are_the_functions_own():
    def sleeps(seconds, x):
        time.sleep(seconds)
        return 2 * x

    table = bench({str(each): functools.partial(sleeps, each) for each in (0.001, 0.004)}, torch.randn(9))
    assert table.time_ms["0.001"] >= 1 and table.time_ms["0.004"] >= 4


@each_device
def test_in_place(device):
    def step(param, grad, lr):
        param.sub_(grad, alpha=lr)

    param, grad = torch.randn(2, 999, device=device)
    kept = param.clone()
    variants = {"step": step, "backwards": lambda p, g, lr: p.add_(g, alpha=lr)}
    assert statuses(bench(variants, (param, grad, 1e-4), updates=[0])) == {
        "step": "ok",
        "backwards": "incorrect",
    }
    assert torch.equal(param, kept)


@each_device
@pytest.mark.parametrize("direction", ["backward", "both"])
def test_modules_and_their_weights_gradients(device, direction):
    layer = nn.Sequential(nn.Linear(24, 24), nn.BatchNorm1d(24), nn.GELU()).to(device)
    before = {name: each.clone() for name, each in layer.state_dict().items()}

    def doubled_gradient(x):
        weight = 2 * layer[0].weight - layer[0].weight.detach()
        return layer[1:](functional.linear(x, weight, layer[0].bias))

    variants = {"module": layer, "closure": lambda x: layer(x), "wrong": doubled_gradient}
    table = bench(variants, torch.randn(40, 24, device=device), direction=direction)
    assert statuses(table) == {"module": "ok", "closure": "ok", "wrong": "incorrect"}
    assert "the gradient of 0.weight" in table.detail["wrong"] and table.rel_error["module"] > 0
    assert all(torch.equal(each, before[name]) for name, each in layer.state_dict().items())
    assert all(each.grad is None for each in layer.parameters())


@each_device
def test_the_callers_state_is_left_alone(device):
    def meddles(x):
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = True
        torch.rand(3), torch.rand(3, device=device), numpy.random.rand(), random.random()
        return x.mul_(2)

    def state():
        generators = torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])
        switches = torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.cudnn.benchmark
        others = torch.get_default_dtype(), gc.isenabled(), random.getstate(), numpy.random.get_state()[1:3]
        return repr([[each.tolist() for each in generators], switches, others])

    x = torch.randn(50, device=device, requires_grad=True)
    values, version, before = x.detach().clone(), x._version, state()
    table = bench({"twice": lambda x: 2 * x, "meddles": meddles}, x)
    assert statuses(table) == {"twice": "ok", "meddles": "incorrect"}
    assert state() == before and torch.equal(x, values) and x._version == version and x.grad is None
    with torch.inference_mode():
        assert statuses(bench({"sine": torch.sin}, torch.randn(50, device=device), direction="both")) == {
            "sine": "ok"
        }
        assert torch.is_inference_mode_enabled()


def test_a_reference_and_a_check():
    x = torch.randn(4000)
    table = bench({"wrong": torch.cos, "right": torch.sin}, x, reference=lambda x: numpy.sin(x.numpy()))
    assert statuses(table) == {"wrong": "incorrect", "right": "ok"} and table.speedup.isna().all()

    def is_a_shuffle(inputs, outputs):
        if not torch.equal(outputs[0].sort()[0], inputs[0].sort()[0]):
            raise slurmbench.Incorrect("not a permutation")

    variants = {
        "shuffle": lambda x: x[torch.randperm(len(x))],
        "draws": lambda x: x[torch.randint(9, x.shape)],
    }
    table = bench(variants, x, check=is_a_shuffle)
    assert (
        statuses(table) == {"shuffle": "ok", "draws": "incorrect"}
        and "not a permutation" in table.detail["draws"]
    )
    assert set(bench(variants, x).status) == {"unchecked"}


def test_a_reference_that_takes_no_float64_or_raises():
    def only_float32(x):
        assert x.dtype == torch.float32
        return x.tanh()

    x = torch.randn(500)
    table = bench({"first": only_float32, "same": torch.tanh, "other": torch.sin}, x)
    assert statuses(table) == {"first": "ok", "same": "ok", "other": "incorrect"}
    assert "does not run in float64" in table.detail["first"]
    table = bench({"raises": lambda x: x.nothing, "sine": torch.sin}, x)
    assert statuses(table) == {"raises": "crashed", "sine": "bad_workload"}


def test_autocast_and_tolerance():
    layer, x = nn.Linear(64, 64), torch.randn(32, 64)
    with torch.autocast("cpu", torch.bfloat16):
        assert statuses(bench({"layer": layer}, x)) == {"layer": "ok"}
    variants = {"exact": layer, "short": lambda x: layer(x.half().float())}
    assert statuses(bench(variants, x)) == {"exact": "ok", "short": "incorrect"}
    assert dict(bench(variants, x, tolerance={"short": 0.002}).tolerance) == {"exact": 1e-4, "short": 0.002}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"variants": [torch.sin]}, "dict of names and functions"),
        ({"variants": {}}, "dict of names and functions"),
        ({"variants": {1: torch.sin}}, "must be a string"),
        ({"variants": {"a": torch.ones(1)}}, "'a' must be a function"),
        ({"variants": {"a": nn.ReLU}}, "is a class"),
        ({"inputs": (torch.ones(1), "x")}, "input 1 is of type str"),
        ({"inputs": (1, 2)}, "at least one tensor"),
        ({"inputs": torch.ones(1, device="meta")}, "on the CPU or on one CUDA device"),
        ({"inputs": torch.ones(1).to_sparse()}, "dense"),
        ({"updates": [1]}, "positions of tensors"),
        ({"updates": ["x"]}, "positions of tensors"),
        ({"direction": "back"}, "unknown direction"),
        ({"reference": "torch"}, "reference must be a function"),
        ({"check": True}, "check must be a function"),
        ({"tolerance": -1}, "over 0"),
        ({"tolerance": {"b": 1}}, "no variant"),
        ({"measure": {"cache": "hot"}}, "cache"),
        ({"measure": {"sustained": 1}}, "cannot take"),
    ],
)
def test_bad_arguments(arguments, said):
    with pytest.raises(slurmbench.InputError, match=said):
        slurmbench.bench(**{"variants": {"a": torch.sin}, "inputs": torch.ones(3)} | arguments)


@pytest.mark.gpu
def test_beside_torchs_profiler_and_on_a_side_stream(tmp_path):
    script = """
        import torch, slurmbench
        x = torch.randn(2**20, device="cuda")
        for _ in range(2):
            with torch.cuda.stream(torch.cuda.Stream()):
                table = slurmbench.bench({"sine": torch.sin}, x)
            assert list(table.status) == ["ok"] and table.launch_count[0] == 1, table.detail[0]
            held = torch.cuda.memory_allocated()
            with torch.profiler.profile() as profile:
                x.cos()
                torch.cuda.synchronize()
            assert any("cos" in each.name and each.device_type.name == "CUDA" for each in profile.events())
        assert held < 2 * x.nbytes, held
    """
    subprocess.run([sys.executable, write(tmp_path, "script.py", script)], check=True)
