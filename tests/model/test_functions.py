"""A model's own free functions, from capture to apply, and the parts that captured workloads are made of."""

import functools
import json
import runpy

import pytest
import torch
from harness import QUICK, cli, write

import slurmbench
from slurmbench import captured

HELPERS = """
    import torch

    GAIN = 0.5

    def swap(x):
        return x.flip(-1)

    def rotate(q, k, angle):
        q = torch.stack([row + swap(row) * angle for row in q])
        return q * GAIN, k * angle

    def penalty(y, weight=2.0):
        return y.square().mean() * weight

    LOSSES = {"square": penalty}
"""
SCRIPT = """
    import torch
    from helpers import LOSSES, rotate as turn

    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("high")
    SHIFT = torch.randn(32, requires_grad=True)

    def shifted(x):
        return x + SHIFT

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)

        def forward(self, x):
            q, k = turn(self.q(x), self.k(x), x[0].cos())
            return shifted(q + k)

    def train_step(x):
        loss = LOSSES["square"](model(x))
        loss.backward()
        optimizer.step()
        return loss

    if __name__ == "__main__":
        model = Model()
        optimizer = torch.optim.SGD([*model.parameters(), SHIFT], lr=0.01)
        while True:
            train_step(torch.randn(200, 32))
"""
FAST = "def forward(q, k, angle): return (q + q.flip(-1) * angle) * 0.5, k * angle"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    for name, text in {"helpers.py": HELPERS, "train.py": SCRIPT, "fast.py": FAST}.items():
        write(folder, name, text)
    done = cli(folder, "capture", "--local", "--", "python", "train.py")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.slow
def test_free_functions_are_operations_however_they_are_reached(folder):
    operations = json.loads((folder / "captured/operations.json").read_text())
    assert {each["name"]: each["calls"] for each in operations} == {"rotate": 1, "linear": 2, "penalty": 1}
    others = json.loads((folder / "captured/step.json").read_text())["not_captured"]
    assert "global SHIFT" in next(each["reason"] for each in others if each["name"] == "shifted")
    workload = runpy.run_path(str(folder / "captured/rotate/workload.py"))
    assert workload["SWITCHES"]["matmul"] == "high"
    assert [call["settings"] for call in workload["CALLS"].values()] == [["GAIN=0.5"]]


@pytest.mark.slow
def test_a_free_function_is_replaced_and_restored(folder, monkeypatch):
    monkeypatch.chdir(folder)
    settings = [QUICK, "variants.mine={python: ../../fast.py:forward, device: cpu}"]
    run = slurmbench.submit("captured/rotate/config.yaml", settings=settings, local=True)
    slurmbench.collect(run, wait=True)
    done = cli(folder, "apply", run, "--local", "--json", "--", "python", "train.py")
    found = json.loads(done.stdout)
    assert [(each["name"], each["calls"]) for each in found["replaced"]] == [("rotate", 1)]
    assert found["agrees"] is True

    namespace = {"__name__": "edited"}
    exec((folder / "helpers.py").read_text(), namespace)
    exec("class Model(torch.nn.Module):\n def forward(self, x): return rotate(x, x + 1, x[0])[0]", namespace)
    model, x, code = namespace["Model"](), torch.randn(200, 32), namespace["rotate"].__code__
    expected = model(x)
    applied = slurmbench.apply(model, run)
    torch.testing.assert_close(model(x), expected)
    namespace["rotate"](x, x + 1, x[0])  # outside the model
    assert (applied.calls, applied.fallbacks) == ({"rotate": 1}, {"rotate": 0})
    namespace["GAIN"] = 1.0  # as a schedule might change it
    torch.testing.assert_close(model(x), 2 * expected)
    assert applied.fallbacks == {"rotate": 1}
    namespace["GAIN"] = 0.5
    applied.undo()
    assert namespace["rotate"].__code__ is code and torch.equal(model(x), expected)


@pytest.mark.parametrize("widest", [torch.float64, torch.float32, torch.bfloat16])
def test_a_reference_runs_in_the_widest_type_that_the_code_takes(widest):
    def third(x, index):
        assert x.itemsize <= widest.itemsize
        return x[index] / 3

    x, layouts = torch.ones(2, dtype=torch.float64), {"x": {"dtype": "bfloat16"}, "index": {"dtype": "int64"}}
    (found,) = captured.reference(third, layouts, x, torch.tensor([1]))
    assert found.dtype == torch.float64 and found.item() == (torch.ones((), dtype=widest) / 3).item()


@pytest.mark.parametrize("keys", [7, 12])
@pytest.mark.parametrize("mask", ["none", "causal", "boolean", "additive", "by key"])
def test_attention_in_chunks_is_that_of_torch(monkeypatch, mask, keys):
    monkeypatch.setattr(captured, "CHUNK_SCORES", 3 * 8 * keys)
    torch.manual_seed(0)
    shapes = (2, 4, 10, 8), (2, 2, keys, 8), (2, 2, keys, 8)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    options = {
        "none": {},
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": torch.rand(2, 1, 10, keys) > 0.2},
        "additive": {"attn_mask": torch.randn(10, keys, dtype=torch.float64)},
        "by key": {"attn_mask": torch.rand(2, 1, 1, keys) > 0.2},
    }[mask] | {"scale": 0.3, "enable_gqa": True}
    if torch.__version__ < "2.5":
        tensors[0], _ = tensors[0][:, :2], options.pop("enable_gqa")
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, **options)
    (own,) = captured.reference(attend, {name: {"dtype": "bfloat16"} for name in "qkv"}, *tensors)
    assert "Cat" in own.grad_fn.name()
    right = attend(*tensors)
    torch.testing.assert_close(own, right)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), tensors) for each in (own, right)))
